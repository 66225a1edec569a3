"""`fairseq-train` with interruptions, exhausted resources and diverging options."""

import resource
import shutil
import signal
import subprocess
import sys

import pytest
import torch
from helpers import (
    TINY,
    TRAIN,
    assert_same_weights,
    read_metrics,
    run_command,
    run_fairseq_train,
    run_rejected,
    run_vmt,
    split_arguments,
    wait_until_logged,
    write_text,
)

from vmt_fairseq import Refusal
from vmt_fairseq.options import parse_training_flags
from vmt_fairseq.training.profiler import TrainingSetup

SHORT_RUN = f"{TINY} --max-update 14 --steps-per-epoch 5 --impute-after 2 --impute-interval 4"


def test_full_disk_preserves_the_checkpoint_and_the_resumed_run_is_bit_exact(data, tmp_path):
    flags = SHORT_RUN, "--precision fp32 --save-interval-updates 3 --impute-temperature 1"
    run_fairseq_train(data, tmp_path / "whole", *flags)
    # In mid-epoch, with back-translated pairs pending.
    (stopped := tmp_path / "stopped").mkdir()
    last = shutil.copy(tmp_path / "whole/checkpoint_1_3.pt", stopped / "checkpoint_last.pt")
    before = last.read_bytes()

    def fill_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) // 2,) * 2)

    error = run_rejected(
        "fairseq-train", data, TRAIN, "--save-dir", stopped, *flags, preexec_fn=fill_disk
    )
    assert "cannot write" in error
    assert list(stopped.iterdir()) == [last] and last.read_bytes() == before
    assert read_metrics(run_fairseq_train(data, stopped, *flags))[0]["num_updates"] == 4
    assert_same_weights(last, tmp_path / "whole/checkpoint_last.pt")


def test_failed_copy_leaves_the_last_checkpoint_intact(tmp_path):
    new, last = write_text(tmp_path / "new.pt", "n" * 9000), write_text(tmp_path / "last.pt", "old")
    code = (
        "import resource, sys\nfrom fairseq.file_io import PathManager\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))\n"
        "PathManager.copy(*sys.argv[1:], overwrite=True)"
    )
    assert "cannot write" in run_command([sys.executable, "-c", code, new, last], ok=False).stderr
    assert last.read_text() == "old"


def test_collapse_and_divergence_name_the_option_to_change(data, tmp_path):
    collapsing = "--latent sentence --latent-size 2 --free-bits 0 --kl-weight 1000 --kl-anneal none"
    flags = "--max-update 201 --max-tokens 40 --mono-ratio 0 --steps-per-epoch 999 --no-save"
    output = run_fairseq_train(data, tmp_path, TINY, collapsing, flags, "--contrastive-weight 0")
    assert "latent has collapsed" in output and "--free-bits" in output
    error = run_rejected(
        "fairseq-train", data, TRAIN, TINY, flags, "--lr 1e20 --save-dir", tmp_path
    )
    assert "lower --lr" in error


def test_non_finite_gradient_of_a_finite_loss_ends_the_run(setup):
    next(setup.trainer.model.parameters()).register_hook(lambda gradient: gradient / 0)
    with pytest.raises(Refusal, match="lower --lr"):
        setup.trainer.train_step([setup.dataset[0]])


def test_shards_rotate_and_a_long_validation_line_does_not_end_the_run(data, text, tmp_path):
    overlong = [write_text(tmp_path / f"long.{code}", ["boy " * 600, "x"]) for code in ("en", "hi")]
    mono = write_text(tmp_path / "mono", ["The boy."] * 7)
    run_vmt(
        "prepare -s en -t hi --vocab-from", data, "--train", text / "train.en", text / "train.hi",
        "--valid", *overlong, "--mono-source", mono, "--destdir", tmp_path / "first",
    )  # fmt: skip
    shards = [f"{tmp_path / 'first'}:{data}"]
    output = run_fairseq_train(shards, tmp_path, SHORT_RUN, "--max-tokens-valid 100")
    sizes = [line.split()[-5] for line in output.splitlines() if "monolingual en:" in line]
    assert sizes == ["7", "5000", "7"]
    assert len(read_metrics(output, "valid")) == 3


def test_sigterm_saves_a_checkpoint_that_resumes_with_larger_batches(data, tmp_path):
    flags = TINY, "--max-update 9000 --mono-ratio 0 --max-tokens 20 --save-dir", tmp_path
    with (tmp_path / "log").open("w") as log:
        command = split_arguments(["fairseq-train", data, TRAIN, *flags])
        with subprocess.Popen(command, stdout=log) as process:
            wait_until_logged(process, tmp_path / "log", 12)
            process.terminate()
    assert process.returncode == 128 + signal.SIGTERM
    update = int(read_metrics((tmp_path / "log").read_text())[-1]["num_updates"])
    # An epoch now has fewer steps than the checkpoint has consumed.
    more = f"--max-tokens 1000 --max-update {update + 1}"
    [step] = read_metrics(run_command("fairseq-train", data, TRAIN, *flags, more).stdout)
    assert (step["epoch"], step["num_updates"]) == (2, update + 1)


def limit_batch_tokens(setup, max_tokens, training):
    """Make the encoder fail as a GPU does, on larger batches in one of its two modes."""

    def raise_if_too_large(module, inputs):
        if module.training == training and inputs[0].numel() > max_tokens:
            raise torch.OutOfMemoryError("CUDA out of memory.")

    setup.model.encoder.networks[0].embed_tokens.register_forward_pre_hook(raise_if_too_large)


@pytest.fixture
def setup(data, tmp_path):
    flags = data, TRAIN, TINY, "--max-update 99 --impute-after 0 --save-dir", tmp_path
    return TrainingSetup(parse_training_flags(split_arguments(flags)))


def test_back_translation_halves_its_batch_until_it_fits(setup):
    limit_batch_tokens(setup, 800, training=False)
    assert setup.trainer.train_step([setup.dataset[0]])["imputed"] > 0
    assert setup.task.batch_builder.back_translator.max_tokens == 20 * 150 // 4


@pytest.mark.parametrize("training", [False, True])
def test_persistent_out_of_memory_ends_the_run(setup, training):
    limit_batch_tokens(setup, 0, training)
    with pytest.raises(Refusal, match="Lower --max-tokens"):
        for index in range(5):
            setup.trainer.train_step([setup.dataset[index]])
