import ctypes

import pytest
import torch
from helpers import (
    SMALL,
    TINY,
    TRAIN,
    read_details,
    read_metrics,
    read_text_lines,
    run_command,
    run_fairseq_train,
    run_vmt,
    split_arguments,
)

from vmt_fairseq import Refusal, Translator
from vmt_fairseq.inference.model_directory import ModelDirectory
from vmt_fairseq.options import parse_training_flags
from vmt_fairseq.training.profiler import TrainingSetup

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
SHORT_RUN = (
    f"{TINY} --max-update 300 --max-tokens 600 --steps-per-epoch 300 --log-interval 50 "
    "--eval-bleu --distributed-world-size 1"
)


@pytest.fixture
def cpu_log(build_once, data):
    def train_on_cpu(directory):
        log = run_fairseq_train(
            data, directory, SHORT_RUN, "--cpu --precision fp32 --softmax-share 1"
        )
        (directory / "log").write_text(log, encoding="utf-8")

    return build_once("cpu_log", train_on_cpu) / "log"


@pytest.mark.parametrize("precision", ["--precision fp32", "", "--fp16", "--amp", "--bf16"])
def test_each_precision_learns_as_well_as_the_cpu(data, tmp_path, cpu_log, precision):
    output = run_fairseq_train(data, tmp_path, SHORT_RUN, precision)
    assert read_metrics(output)[-1]["imputed"] > 0
    gpu, cpu = (read_metrics(log, "valid")[-1] for log in (output, cpu_log.read_text("utf-8")))
    assert gpu["valid_bleu"] > max(20, cpu["valid_bleu"] - 4)


def test_gpu_translates_and_embeds_like_the_cpu(model, text):
    cpu, gpu = (Translator(model, device=device) for device in ("cpu", "cuda"))
    source = read_text_lines(text / "test.en")
    results = [list(each.translate(source, "en", "hi")) for each in (cpu, gpu)]
    assert sum(a == b for a, b in zip(*results, strict=True)) >= 198
    vectors = [list(each.embed(source, "en")) for each in (cpu, gpu)]
    torch.testing.assert_close(*vectors, atol=1e-3, rtol=0)


def test_attention_does_not_use_cudnn(model):
    encoder = ModelDirectory(model).load_model("cuda")[0].encoder.half()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        encoder(torch.randint(4, 100, (8, 16), device="cuda"))
    kernels = {event.name for event in profile.events() if "attention" in event.name}
    assert kernels and not any("cudnn" in name for name in kernels)


def has_cublas_12():
    try:
        ctypes.CDLL("libcublas.so.12")
    except OSError:
        return False
    return True


@pytest.fixture
def export(model, tmp_path):
    run_vmt("export", model, "--destdir", tmp_path / "export")
    return tmp_path / "export"


@pytest.mark.skipif(not has_cublas_12(), reason="CTranslate2 needs the cuBLAS of CUDA 12")
def test_export_translates_on_a_gpu_like_on_the_cpu(export, text):
    sources = read_text_lines(text / "test.en")[:20]
    cpu, gpu = (Translator(export, device=device) for device in ("cpu", "cuda"))
    assert list(gpu.translate(sources, "en", "hi")) == list(cpu.translate(sources, "en", "hi"))


@pytest.mark.skipif(has_cublas_12(), reason="the cuBLAS of CUDA 12 is installed")
def test_export_on_a_gpu_names_the_missing_library(export):
    with pytest.raises(Refusal, match=r"libcublas.*Give the model directory"):
        Translator(export, device="cuda").translate(["The boy."], "en", "hi")


def test_latent_tools_run_on_a_gpu_like_on_the_cpu(model, sentence_model, text):
    sides = [read_text_lines(text / f"test.{code}")[:30] for code in ("en", "hi")]
    cpu, gpu = (Translator(model, device=device) for device in ("cpu", "cuda"))
    scores = [list(each.score(zip(*sides, strict=True), "en", "hi")) for each in (cpu, gpu)]
    torch.testing.assert_close(*scores, atol=1e-2, rtol=0)
    mined = [{pair[1:] for pair in each.mine(*sides, "en", "hi")} for each in (cpu, gpu)]
    assert mined[0] == mined[1] and len(mined[0]) > 20
    translator = Translator(sentence_model, device="cuda")
    assert all(text.isascii() and text for text in translator.sample_prior("en", spread=0.1))


def test_cpu_flag_selects_the_cpu_batch_size(data, tmp_path):
    run_command("vmt train", data, "--save-dir", tmp_path, SMALL, "--cpu --max-update 2")
    flags = read_details(tmp_path)["flags"]
    assert flags[flags.index("--max-tokens") + 1] == "600"


def test_back_translation_recovers_from_a_real_memory_limit(data, tmp_path):
    flags = data, TRAIN, "--arch vae_seq2seq --max-update 9 --impute-after 1 --impute-interval 200"
    setup = TrainingSetup(parse_training_flags(split_arguments([*flags, "--max-tokens 600"])))
    setup.time_update(0)
    limit = torch.cuda.max_memory_reserved() * 1.15
    torch.cuda.set_per_process_memory_fraction(limit / torch.cuda.mem_get_info()[1])
    try:
        assert setup.trainer.train_step([setup.dataset[1]])["imputed"] > 0
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert setup.task.batch_builder.back_translator.max_tokens < 12_000
