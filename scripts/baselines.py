"""Upstream Fairseq baselines: one model per direction, with optional offline back-translation."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from corpora import PreparedCorpus
from run_records import run_command, write_lines

from vmt_fairseq.text.tokenizer import SubwordTokenizer

# The dimensions are those of vae_seq2seq_tiny.
BASELINE_FLAGS = (
    "--arch transformer --share-all-embeddings --encoder-layers 2 --decoder-layers 2 "
    "--encoder-embed-dim 128 --encoder-ffn-embed-dim 512 --encoder-attention-heads 4 "
    "--decoder-attention-heads 4 --encoder-normalize-before --decoder-normalize-before "
    "--dropout 0.2 --optimizer adam --adam-betas (0.9,0.98) --lr 0.005 "
    "--lr-scheduler inverse_sqrt --warmup-updates 400 --max-tokens 1000 --num-workers 0 "
    "--criterion label_smoothed_cross_entropy --label-smoothing 0.1 --log-format json"
)
BACKTRANSLATION_FLAGS = "--dropout 0.1 --warmup-updates 100 --lr 0.003"
_CHECKPOINT_FLAGS = (
    "--save-interval-updates 40 --keep-interval-updates 8 --no-epoch-checkpoints "
    "--disable-validation"
)
_BITEXT_FRACTION = 0.3  # of the pairs in a round of back-translation
# The plugin makes glibc retain freed memory and disables cuDNN attention. The baselines get both.
TUNED_ENVIRONMENT = {
    **dict.fromkeys(("MALLOC_TRIM_THRESHOLD_", "MALLOC_MMAP_THRESHOLD_"), str(1 << 30)),
    "TORCH_CUDNN_SDPA_DEPRIORITIZED": "1",
}


def get_model_path(run_directory: Path, target: str) -> Path:
    return run_directory / target / "average.pt"


def train_baseline(
    corpus: PreparedCorpus,
    run_directory: Path,
    direction: tuple[str, str],
    minutes: float,
    previous_run: Path | None,
    extra_flags: Sequence[object],
) -> None:
    """Train on the bitext, or fine-tune `previous_run` with one round of back-translation."""
    source, target = direction
    if (model_path := get_model_path(run_directory, target)).exists():
        return
    data, flags = corpus.data_directory, [*BASELINE_FLAGS.split(), *_CHECKPOINT_FLAGS.split()]
    if previous_run:
        reverse_model = get_model_path(previous_run, source)
        data = _prepare_backtranslations(corpus, reverse_model, model_path.parent, source, target)
        flags += ["--finetune-from-model", str(get_model_path(previous_run, target))]
        flags += BACKTRANSLATION_FLAGS.split()
    log = run_command(
        "fairseq-train", data, *flags, "-s", source, "-t", target,
        "--stop-time-hours", minutes / 60, "--save-dir", model_path.parent, *extra_flags,
        env=os.environ | TUNED_ENVIRONMENT,
    )  # fmt: skip
    model_path.with_name("train.log").write_text(log, encoding="utf-8")
    _average_checkpoints(model_path)


def _average_checkpoints(output_path: Path) -> None:
    import torch
    from fairseq.checkpoint_utils import checkpoint_paths

    from vmt_fairseq.training.checkpoint_selection import average_state_dicts

    paths = checkpoint_paths(str(output_path.parent), r"checkpoint_\d+_(\d+)\.pt")
    last_path = output_path.with_name("checkpoint_last.pt")
    checkpoints = [torch.load(path) for path in [last_path, *paths[:7]]]
    # Otherwise this run's time would count toward the --stop-time-hours of the next round.
    checkpoints[0]["extra_state"]["previous_training_time"] = 0
    average = average_state_dicts([checkpoint["model"] for checkpoint in checkpoints])
    torch.save({**checkpoints[0], "model": average}, output_path)


def _prepare_backtranslations(
    corpus: PreparedCorpus, reverse_model: Path, output_directory: Path, source: str, target: str
) -> Path:
    """Return a data directory of the bitext and greedy back-translations of the target's text."""
    import ctranslate2

    if (data := output_directory / "data").exists():
        return data
    converter = ctranslate2.converters.FairseqConverter(
        str(reverse_model), str(corpus.data_directory), target, source
    )
    export = converter.convert(str(output_directory / "reverse"), force=True)
    tokenizer = SubwordTokenizer.load(corpus.data_directory)
    targets = corpus.read_split("mono", target)
    results = ctranslate2.Translator(
        export, inter_threads=os.process_cpu_count(), intra_threads=1
    ).translate_batch(
        tokenizer.encode(targets, target), beam_size=1, max_batch_size=128, max_decoding_length=100
    )
    sources = [tokenizer.decode(result.hypotheses[0], source) for result in results]
    for language, lines in ((source, sources), (target, targets)):
        bitext = corpus.read_split("train", language)
        upsampling = _BITEXT_FRACTION / (1 - _BITEXT_FRACTION) * len(lines) / len(bitext)
        write_lines(output_directory / language, bitext * max(1, round(upsampling)) + lines)
    run_command(
        "vmt", "prepare", "-s", source, "-t", target,
        "--train", output_directory / source, output_directory / target,
        "--valid", corpus.get_path("valid", source), corpus.get_path("valid", target),
        "--vocab-from", corpus.data_directory, "--destdir", data,
    )  # fmt: skip
    return data


def parse_hypotheses(log: str, prefix: str) -> list[str]:
    """Return the "H" or "D" lines of a `fairseq-generate` log, in the order of the corpus."""
    rows = re.findall(rf"^{prefix}-(\d+)\t.*\t(.*)$", log, re.MULTILINE)
    return [text for _, text in sorted(rows, key=lambda row: int(row[0]))]


def translate_split(data: Path, model: Path, source: str, target: str, split: str) -> list[str]:
    flags = "-s", source, "-t", target, "--gen-subset", split, "--path", model
    hypotheses = parse_hypotheses(run_command("fairseq-generate", data, *flags), "H")
    tokenizer = SubwordTokenizer.load(data)
    return [tokenizer.decode(hypothesis.split(), target) for hypothesis in hypotheses]
