"""Two real processes over gloo."""

import os
import shutil
import socket
import subprocess

import pytest
import torch
from fairseq.distributed import ModuleProxyWrapper
from helpers import (
    ROOT,
    SMALL,
    TINY,
    TRAIN,
    assert_same_weights,
    read_metrics,
    run_command,
    run_fairseq_train,
    split_arguments,
)

from vmt_fairseq.testing import build_components, create_random_tokens

GLOO = "--cpu --distributed-backend gloo --ddp-backend legacy_ddp"
# A --user-dir plugin that saves each rank's final weights and its first latent noise.
RECORDING_PLUGIN = """
import atexit, os, torch
from vmt_fairseq.modules.gaussian import DiagonalGaussian
from vmt_fairseq.tasks.variational_translation import VariationalTranslation

recorded, build_model, sample = {}, VariationalTranslation.build_model, DiagonalGaussian.sample

def build_and_record(self, cfg, from_checkpoint=False):
    recorded["model"] = build_model(self, cfg, from_checkpoint)
    return recorded["model"]

def sample_and_record(self):
    z = sample(self)
    recorded.setdefault("noise", ((z - self.mean) / (self.log_variance / 2).exp()).detach()[0, 0])
    return z

VariationalTranslation.build_model, DiagonalGaussian.sample = build_and_record, sample_and_record
path = os.path.join(os.path.dirname(__file__), os.environ["RANK"] + ".pt")
atexit.register(lambda: torch.save({**recorded, "model": recorded["model"].state_dict()}, path))
"""


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


def train_on_two_ranks(data, directory, *flags):
    launch = f"torchrun --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {find_free_port()}"
    return run_command(
        launch, "--no-python fairseq-train", data, TRAIN, GLOO, "--save-dir", directory, *flags
    )


def test_ranks_stay_equal_through_uneven_epochs_back_translation_and_resume(data, tmp_path):
    (plugin := tmp_path / "recording_plugin").mkdir()
    (plugin / "__init__.py").write_text(RECORDING_PLUGIN)
    flags = (
        f"{TINY} --max-update 10 --steps-per-epoch 7 --save-interval-updates 3 --eval-bleu "
        "--impute-after 2 --impute-interval 3 --ae-weight 0 --precision fp32"
    )
    output = train_on_two_ranks(data, tmp_path / "whole", flags, "--user-dir", plugin).stdout
    assert (
        read_metrics(output)[-1]["imputed"] > 0
        and read_metrics(output, "valid")[0]["valid_num_updates"] == 3
    )
    assert_same_weights(plugin / "0.pt", plugin / "1.pt")
    assert not torch.allclose(*(torch.load(plugin / f"{r}.pt")["noise"] for r in (0, 1)), atol=0.1)

    (tmp_path / "resumed").mkdir()
    last = shutil.copy(
        tmp_path / "whole/checkpoint_2_6.pt", tmp_path / "resumed/checkpoint_last.pt"
    )
    train_on_two_ranks(data, last.parent, flags)
    assert_same_weights(last, tmp_path / "whole/checkpoint_last.pt")


def test_two_nodes_match_one_rank_with_update_freq_2(data, tmp_path):
    flags = f"{TINY} --max-update 4 --steps-per-epoch 8 --imputed-weight 0 --precision fp32"
    flags += " --optimizer sgd --lr 0.1"  # Unlike Muon, SGD exposes a wrong gradient scale.
    run_fairseq_train(data, tmp_path / "one", flags, "--update-freq 2 --cpu")
    launch = [ROOT / "examples/distributed/torchrun.sh", data]
    command = split_arguments([launch, TRAIN, GLOO, flags, "--save-dir", tmp_path / "two"])
    environment = {
        **os.environ,
        "NODES": "2",
        "PER_NODE": "1",
        "MASTER": "127.0.0.1",
        "PORT": find_free_port(),
    }
    nodes = [subprocess.Popen(command, env={**environment, "NODE_RANK": rank}) for rank in "01"]
    assert [node.wait(300) for node in nodes] == [0, 0]
    assert_same_weights(*(tmp_path / name / "checkpoint_last.pt" for name in ("one", "two")), 1e-5)


@pytest.mark.parametrize(
    "flags",
    [
        "--ae-weight 0 --kl-weight 0 --agreement-weight 0",
        "--latent sentence --separate-encoders --separate-decoders",
        "--latent none --ae-share 0",
    ],
)
def test_pytorch_ddp_finds_no_unused_parameter(tmp_path, flags):
    _, model, criterion = build_components(
        "vae_seq2seq_tiny", *SMALL.split(), *flags.split(), word_counts=(20, 25)
    )
    torch.distributed.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        wrapped = ModuleProxyWrapper(torch.nn.parallel.DistributedDataParallel(model))
        for _ in range(3):  # DDP raises in the step after one that left a parameter unused.
            sources, targets = create_random_tokens([3, 5]), create_random_tokens([4, 2])
            model.zero_grad()
            criterion(wrapped, {"net_input": {"src_tokens": sources}, "target": targets})[
                0
            ].backward()
            assert all(parameter.grad is not None for parameter in model.parameters())
    finally:
        torch.distributed.destroy_process_group()
