"""Time the plugin and upstream Fairseq side by side, and print the table of docs/speed.md.

Run it on an idle machine, after `scripts/benchmark.py` has trained `vmt` and `stock` on one
corpus. If there is a GPU, training and Fairseq's decoding use it, in half precision.
"""

import argparse
import json
import logging
import os
import random
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch
from baselines import BASELINE_FLAGS, TUNED_ENVIRONMENT, parse_hypotheses
from run_records import write_lines
from torch.utils.flop_counter import FlopCounterMode

from vmt_fairseq.modules.device_utils import has_fast_bfloat16, retain_freed_memory
from vmt_fairseq.options import parse_training_flags
from vmt_fairseq.scoring import compute_scores
from vmt_fairseq.text.readers import read_lines
from vmt_fairseq.text.tokenizer import SENTENCEPIECE_FILE
from vmt_fairseq.training.profiler import TrainingSetup
from vmt_fairseq.training_log import parse_log

HAS_GPU = torch.cuda.is_available()
HAS_BFLOAT16 = has_fast_bfloat16(torch.device("cpu"))
DEVICE_FLAGS = "--fp16 --distributed-world-size 1" if HAS_GPU else ""
TASK_FLAGS = "--user-dir vmt_fairseq --task variational_translation"
PLUGIN_FLAGS = (
    f"{TASK_FLAGS} --criterion variational_elbo --optimizer muon --lr-scheduler decay_to_zero"
)
# Each bitext token is decoded once per direction, as in two upstream runs.
BITEXT_FLAGS = f"{PLUGIN_FLAGS} --arch vae_seq2seq_tiny --mono-ratio 0 --consistency-weight 0"
BASE_SIZE_FLAGS = (
    "--encoder-layers 6 --decoder-layers 6 --encoder-embed-dim 512 --encoder-ffn-embed-dim 2048 "
    "--encoder-attention-heads 8 --decoder-attention-heads 8"
)
# The upstream equivalent of `vmt prepare` starts with spm_train and spm_encode.
SENTENCEPIECE_SCRIPT = """
import sys, sentencepiece as spm
prefix, *files = sys.argv[1:]
spm.SentencePieceTrainer.train(
    input=files, model_prefix=prefix, model_type="bpe", vocab_size=3960, character_coverage=1.0,
    input_sentence_size=60000, minloglevel=2,
)
model = spm.SentencePieceProcessor(prefix + ".model")
for name in files:
    with open(name, encoding="utf-8") as text, open(name + ".sp", "w", encoding="utf-8") as out:
        while lines := text.readlines(1 << 20):
            out.writelines(" ".join(tokens) + "\\n" for tokens in model.encode(lines, out_type=str))
"""

type Row = tuple[str, str, str, str]


class ProcessResult(NamedTuple):
    seconds: float
    peak_megabytes: float
    output: str


def measure_command(*parts: str | Path, **environment: str) -> ProcessResult:
    """Run the command `parts`, in which strings are split at spaces and paths are not."""
    command = [
        a for part in parts for a in (part.split() if isinstance(part, str) else [str(part)])
    ]
    start = time.perf_counter()
    with tempfile.TemporaryFile("w+", encoding="utf-8") as log:
        process = subprocess.Popen(
            command, stdout=log, stderr=subprocess.STDOUT, env=os.environ | environment
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        log.seek(0)
        if status:
            sys.exit(f"{log.read()}\nfailed: {' '.join(command)}")
        return ProcessResult(seconds, usage.ru_maxrss / 1024, log.read())


def format_comparison(label: str, ours: float, upstream: float, unit: str) -> Row:
    """Higher is better if `unit` is a rate per second, and lower is better otherwise."""
    ratio = ours / upstream if unit.endswith("/s") else upstream / ours
    return label, f"{ours:,.1f} {unit}", f"{upstream:,.1f} {unit}", f"{ratio:.1f}x"


def measure_training(data: Path, scratch: Path) -> Iterator[Row]:
    """Compare decoded tokens per second at similar batch sizes, in the second half of a run."""
    max_tokens = 8000 if HAS_GPU else 2400
    variants = [""] if HAS_GPU else ["", "--softmax-share 1"] + ["--precision fp32"] * HAS_BFLOAT16
    for name, size_flags, updates in (
        ("tiny", "", 60),
        ("base", BASE_SIZE_FLAGS, 60 if HAS_GPU else 6),
    ):
        common_flags = (
            f"--max-update {updates} --log-interval {updates // 2} --log-format json "
            f"{DEVICE_FLAGS} --disable-validation --no-save {size_flags} --save-dir"
        )
        systems = [f"{BASELINE_FLAGS} -s en -t de --max-tokens {max_tokens}"]
        systems += [f"{BITEXT_FLAGS} --max-tokens {max_tokens * 2 // 5} {v}" for v in variants]
        results = [
            measure_command(
                "fairseq-train", data, flags, common_flags, scratch, **TUNED_ENVIRONMENT
            )
            for flags in systems
        ]
        upstream, *rates = (parse_log(each.output, "train_inner")[-1]["wps"] for each in results)
        for variant, rate in zip(variants, rates, strict=True):
            label = f"Training, {name}" + f", `{variant}`" * bool(variant)
            yield format_comparison(label, rate, upstream, "tokens/s")


def measure_flops(data: Path, scratch: Path) -> Iterator[Row]:
    """Compare the matrix FLOP/s of a default update with those of one large matrix product."""
    if HAS_GPU:
        return

    def time_call(function: Callable[[], object], repeat_count: int) -> float:
        return statistics.median(timeit.repeat(function, number=1, repeat=repeat_count))

    logging.disable(logging.INFO)
    retain_freed_memory()
    matrix = torch.randn(2048, 2048, dtype=torch.bfloat16 if HAS_BFLOAT16 else torch.float32)
    peak = 2 * len(matrix) ** 3 / time_call(lambda: matrix @ matrix, 9) / 1e9
    flags = f"{PLUGIN_FLAGS} --arch vae_seq2seq_tiny --max-tokens 600 --max-update 1000"
    for name, size_flags, repeat_count in (("tiny", "", 15), ("base", BASE_SIZE_FLAGS, 1)):
        setup = TrainingSetup(parse_training_flags([str(data), *f"{flags} {size_flags}".split()]))
        run_update = partial(setup.trainer.train_step, [setup.dataset[0]])
        with FlopCounterMode(display=False) as counter:
            run_update()
        rate = counter.get_total_flops() / time_call(run_update, repeat_count) / 1e9
        yield f"Matrix rate, {name}", f"{rate:.0f} GFLOP/s", "", f"{rate / peak:.0%} of {peak:.0f}"


def measure_memory(data: Path, scratch: Path) -> Iterator[Row]:
    """Compare the growth of peak memory with the batch size, for a vocabulary of 32,000."""
    if HAS_GPU:
        return
    data = shutil.copytree(data, scratch / "data", ignore=shutil.ignore_patterns("vmt.json"))
    for path in data.glob("dict.*.txt"):
        padding_count = 32_000 - 4 - path.read_bytes().count(b"\n")
        with path.open("a", encoding="utf-8") as file:
            file.writelines(f"unused{index} 0\n" for index in range(padding_count))
    common_flags = (
        "--max-update 4 --log-interval 1 -s en -t de --log-format json --disable-validation "
        "--no-save --save-dir"
    )
    slopes = []
    for flags, direction_count in ((BITEXT_FLAGS, 2), (BASELINE_FLAGS, 1)):
        token_counts, kilobytes = [], []
        for max_tokens in (1000, 8000):
            size_flag = f"--max-tokens {max_tokens // direction_count}"
            result = measure_command("fairseq-train", data, flags, size_flag, common_flags, scratch)
            token_counts.append(max(row["wpb"] for row in parse_log(result.output, "train_inner")))
            kilobytes.append(1024 * result.peak_megabytes)
        slopes.append(statistics.linear_regression(token_counts, kilobytes).slope)
    yield format_comparison("Peak memory of an update, 32k vocabulary", *slopes, "KB/token")


def measure_decoding(
    data: Path, text: Path, model: Path, baseline: Path, scratch: Path
) -> Iterator[Row]:
    logs = [
        measure_command(
            "fairseq-generate", data, flags, DEVICE_FLAGS, "-s en -t de --path", path,
            **TUNED_ENVIRONMENT,
        ).output
        for flags, path in ((TASK_FLAGS, model / "model.pt"), ("", baseline))
    ]  # fmt: skip
    rates = [float(re.findall(r"([\d.]+) sentences/s", log)[-1]) for log in logs]
    yield format_comparison("`fairseq-generate`, beam 5", *rates, "sentences/s")

    lines, source = (
        random.Random(0).sample(list(read_lines(text / "mono.en")), 5000),
        scratch / "en",
    )
    for line_count in (5000, 1):
        write_lines(source, lines[:line_count])
        ours = measure_command("vmt translate", model, "-s en -t de", source).seconds
        upstream = measure_command(
            "fairseq-interactive", data, DEVICE_FLAGS, "-s en -t de --buffer-size 5000",
            "--max-tokens 2000 --path", baseline, "--input", source, "--bpe sentencepiece",
            "--sentencepiece-model", data / SENTENCEPIECE_FILE, **TUNED_ENVIRONMENT,
        ).seconds  # fmt: skip
        label = f"`vmt translate`, {line_count:,} raw line{'s' * (line_count > 1)}, whole process"
        yield format_comparison(label, ours, upstream, "s")
        if HAS_GPU:
            ours = measure_command(
                "vmt translate", model, "-s en -t de --device cuda", source
            ).seconds
            yield format_comparison("The same, `--device cuda`", ours, upstream, "s")
        elif line_count > 1:
            measure_command("vmt export", model, "--int8 --destdir", scratch / "int8")
            ours = measure_command("vmt translate", scratch / "int8", "-s en -t de", source).seconds
            yield format_comparison("The same, `--int8`", ours, upstream, "s")

    files = text / "test.en", text / "test.de"
    generate_scores = compute_scores(
        parse_hypotheses(logs[0], "D"), list(read_lines(files[1])), "de"
    )
    report = measure_command("vmt evaluate", model, "-s en -t de --json", *files).output
    bleu = json.loads(report[report.index("{") :])["bleu"]
    yield "BLEU: `vmt translate`, `fairseq-generate`", str(bleu), str(generate_scores["bleu"]), ""


def write_synthetic_lines(text: Path, path: Path, line_count: int) -> Path:
    """Write lines that join the first half of one caption to the second half of another."""
    captions, rng = [line.split() for line in read_lines(text / "mono.en")], random.Random(0)
    with path.open("w", encoding="utf-8") as file:
        for _ in range(line_count):
            first, second = rng.choices(captions, k=2)
            print(*first[: len(first) // 2], *second[len(second) // 2 :], file=file)
    return path


def run_prepare(text: Path, monolingual: Path, output_directory: Path) -> ProcessResult:
    return measure_command(
        "vmt prepare -s en -t de --train", text / "train.en", text / "train.de",
        "--mono-source", monolingual, "--destdir", output_directory,
    )  # fmt: skip


def measure_preparation(text: Path, scratch: Path) -> Iterator[Row]:
    monolingual = write_synthetic_lines(text, scratch / "mono.en", 1_000_000)
    ours = run_prepare(text, monolingual, scratch / "ours").seconds
    bitext = [Path(shutil.copy(text / f"train.{language}", scratch)) for language in ("en", "de")]
    files, script = [monolingual, *bitext], scratch / "spm.py"
    script.write_text(SENTENCEPIECE_SCRIPT)
    upstream = measure_command(Path(sys.executable), script, scratch / "spm", *files).seconds
    for path in files:
        Path(f"{path}.sp").replace(path)
    data = scratch / "upstream"
    command = f"fairseq-preprocess -s en --workers {os.process_cpu_count()} --destdir", data
    for flags in (
        ("-t de --joined-dictionary --trainpref", scratch / "train"),
        ("--only-source --trainpref", scratch / "mono", "--srcdict", data / "dict.en.txt"),
    ):
        upstream += measure_command(*command, *flags).seconds
    yield format_comparison("`vmt prepare`, a million lines", ours, upstream, "s")
    help_seconds = min(measure_command("vmt --help").seconds for _ in range(3))
    yield "`vmt --help`", f"{help_seconds:.2f} s", "", ""


def measure_scaling(text: Path, scratch: Path) -> Iterator[Row]:
    """Time only the plugin. Training runs two updates, the second with back-translation."""
    flags = (
        f"{PLUGIN_FLAGS} --arch vae_seq2seq_tiny --max-tokens 500 --max-update 2 --impute-after 1 "
        "--disable-validation --no-save --save-dir"
    )
    for line_count in (100_000, 1_000_000, 10_000_000):
        data = scratch / f"data{line_count}"
        monolingual = write_synthetic_lines(text, scratch / "lines", line_count)
        results = {
            "`vmt prepare`": run_prepare(text, monolingual, data),
            "Start of training": measure_command("fairseq-train", data, flags, scratch),
        }
        for label, result in results.items():
            cost = f"{result.seconds:.1f} s, {result.peak_megabytes:,.0f} MB"
            yield f"{label}, {line_count:,} monolingual lines", cost, "", ""


def main() -> None:
    names = "training", "memory", "decoding", "preparation", "scaling", "flops"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="such as runs/multi30k-5k, with text and data")
    parser.add_argument("--model", type=Path, required=True, help="a tiny model of the benchmark")
    parser.add_argument("--stock", type=Path, required=True, help="its en-de baseline checkpoint")
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    args = parser.parse_args()
    data, text = args.corpus / "data", args.corpus / "text"
    benchmarks = (
        partial(measure_training, data),
        partial(measure_memory, data),
        partial(measure_decoding, args.model.parent / "data", text, args.model, args.stock),
        partial(measure_preparation, text),
        partial(measure_scaling, text),
        partial(measure_flops, data),  # last, because child processes inherit its peak memory
    )
    print("| Operation | Ours | Upstream | Gain |\n|---|---|---|---|")
    for name, run_benchmark in zip(names, benchmarks, strict=True):
        if name in args.only:
            with tempfile.TemporaryDirectory() as scratch:
                for row in run_benchmark(Path(scratch)):
                    print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
