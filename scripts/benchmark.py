"""Train one system on one corpus, and add its scores to the results file.

The same command resumes an interrupted run. CORPORA is a directory with copies of the upstream
data in `multi30k/`, `sorbian/` and `tatoeba/`; docs/results.md lists their sources.
"""

import argparse
import json
import math
import os
import platform
import re
import shlex
from collections import Counter
from itertools import permutations
from pathlib import Path

import baselines
import torch
from corpora import CORPORA, ROOT, PreparedCorpus, prepare_corpus
from run_records import (
    Record,
    load_records,
    record_time,
    run_command,
    save_record,
    sum_minutes,
    write_lines,
)

from vmt_fairseq.modules.device_utils import has_fast_bfloat16
from vmt_fairseq.text.tokenizer import SubwordTokenizer
from vmt_fairseq.training_log import parse_log

# The flags of `vmt train` for each system.
SYSTEMS = {
    "vmt": "",
    "no-latent": "--latent none",
    "no-tr": "--tr-weight 0 --consistency-weight 0",
    "no-ae": "--ae-share 0",
    "no-mono-elbo": "--mono-weight 0",
    "no-prior-kl": "--kl-weight 0",
    "no-agreement-kl": "--agreement-weight 0",
    "no-noise": "--mono-mask 0 --mono-drop 0 --mono-shuffle 0 --pair-mask 0",
    "no-imputed": "--imputed-weight 0",
    "sentence": "--arch vae_seq2seq_sentence",
    "lstm": "--arch vae_lstm",
    "exact": "--objective exact --latent sentence --latent-vectors 1 --separate-encoders "
    "--separate-decoders",
}
# Upstream Fairseq. Each adds a round of back-translation to the previous one.
BASELINES = ("stock", "stock-one-round", "stock-two-rounds")


def describe_processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    match = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    cpu = match[1] if match else platform.processor()
    cpu += f", {'with' if has_fast_bfloat16(torch.device('cpu')) else 'no'} bfloat16"
    return f"{cpu}, {torch.cuda.get_device_name()}" if torch.cuda.is_available() else cpu


def summarize_log(model_directory: Path) -> dict[str, float]:
    """Return the update count, the back-translation time, and the last validation's KL and ELBO."""
    log = (model_directory / "train.log").read_text("utf-8")
    epochs, validation = parse_log(log, "train"), parse_log(log, "valid")[-1]
    latent_metrics = {name: validation.get(f"valid_{name}") for name in ("kl_prior", "elbo_mono")}
    seconds = sum(epoch.get("train_draw_wall", 0) for epoch in epochs)
    return {
        "updates": int(epochs[-1]["train_num_updates"]),
        "drawing_minutes": round(seconds / 60, 1),
        **{name: value for name, value in latent_metrics.items() if value is not None},
    }


def compute_unigram_log_likelihood(corpus: PreparedCorpus) -> float:
    """Return nats per validation token under add-one unigram models: a baseline for `elbo_mono`."""
    tokenizer = SubwordTokenizer.load(corpus.data_directory)

    def count_tokens(language: str, *splits: str) -> Counter[str]:
        existing = [split for split in splits if corpus.get_path(split, language).exists()]
        lines = [line for split in existing for line in corpus.read_split(split, language)]
        sentences = tokenizer.encode(lines, language)
        return Counter(token for sentence in sentences for token in [*sentence, "</s>"])

    log_likelihood, token_count = 0.0, 0
    for language in corpus.languages:
        train, valid = count_tokens(language, "train", "mono"), count_tokens(language, "valid")
        normalizer = train.total() + len(tokenizer.get_symbols())
        log_likelihood += sum(
            count * math.log((train[token] + 1) / normalizer) for token, count in valid.items()
        )
        token_count += valid.total()
    return round(log_likelihood / token_count, 2)


def get_run_name(args: argparse.Namespace, system: str) -> str:
    flag_suffix = "".join(re.findall(r"[\w.=-]", args.flags.replace(" ", "=")))
    system = "search-" * args.search + system + flag_suffix
    budget = f"{args.updates}updates" if args.updates else f"{args.minutes:g}min"
    machine = "gpu" if torch.cuda.is_available() else f"{os.process_cpu_count()}cores"
    return f"{args.corpus}/{system}-{budget}-{machine}-seed{args.seed}"


def format_arguments(args: argparse.Namespace, system: str) -> str:
    """Return the command-line arguments that reproduce a run, without CORPORA."""
    budget = f"--updates {args.updates}" if args.updates else f"--minutes {args.minutes:g}"
    arguments = [system, args.corpus, budget]
    arguments += [f"--flags={shlex.quote(args.flags)}"] * bool(args.flags)
    arguments += [f"--seed {args.seed}"] * (args.seed != 1)
    return " ".join(arguments + ["--search"] * args.search)


def run_system(args: argparse.Namespace, system: str, previous_runs: list[str]) -> None:
    """Train and score `system`. It continues `previous_runs`, whose times are added to its own."""
    corpus, name = prepare_corpus(args.corpus, args.corpora, args.work), get_run_name(args, system)
    directory = args.work / name
    time_logs = [args.work / f"{run_name}.times" for run_name in (*previous_runs, name)]
    # A later round needs the reverse direction of this one for back-translation.
    is_one_direction = args.search and system == args.system
    directions = list(permutations(corpus.languages, 2))[: 1 if is_one_direction else 2]
    flags = ["--seed", str(args.seed), *args.flags.split()]
    record: Record = {
        "arguments": format_arguments(args, system),
        "cores": os.process_cpu_count(),
        "processor": describe_processor(),
    }
    if system in BASELINES:
        previous = args.work / previous_runs[-1] if previous_runs else None
        with record_time(time_logs[-1]):
            for direction in directions:
                baselines.train_baseline(
                    corpus, directory, direction, args.minutes, previous, flags
                )
        round_flags = [baselines.BACKTRANSLATION_FLAGS] if previous else []
        settings = [baselines.BASELINE_FLAGS, *round_flags, *flags]
    else:
        budget = ("--max-update", args.updates) if args.updates else ("--minutes", args.minutes)
        flags = ["--save-dir", directory, *budget, *SYSTEMS[system].split(), *flags]
        with record_time(time_logs[-1]):
            run_command("vmt", "train", corpus.data_directory, *flags)
        settings = json.loads((directory / "vmt.json").read_text("utf-8"))["details"]["flags"]
        record |= {**summarize_log(directory), "unigram": compute_unigram_log_likelihood(corpus)}

    record |= sum_minutes(*time_logs)
    for split in ("valid",) if args.search else ("valid", "test"):
        for source, target in directions:
            if system in BASELINES:
                model = baselines.get_model_path(directory, target)
                hypotheses = baselines.translate_split(
                    corpus.data_directory, model, source, target, split
                )
            else:
                arguments = directory, "-s", source, "-t", target, corpus.get_path(split, source)
                hypotheses = run_command("vmt", "translate", *arguments).split("\n")[:-1]
            write_lines(directory / f"{split}.{target}", hypotheses)
            record[f"{split} {source}-{target}"] = corpus.compute_scores(hypotheses, split, target)
    save_record(args.results, name, {**record, "settings": " ".join(settings)}, args.work)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("system", choices=[*SYSTEMS, *BASELINES])
    parser.add_argument("corpus", choices=list(CORPORA))
    parser.add_argument("corpora", type=Path, metavar="CORPORA")
    budget = parser.add_mutually_exclusive_group()
    budget.add_argument(
        "--minutes", type=float, default=15, help="for a baseline, per direction and round"
    )
    budget.add_argument("--updates", type=int, help="number of updates; not for a baseline")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--flags", default="", help="extra training flags: --flags='--lr 0.003'")
    parser.add_argument(
        "--search", action="store_true", help="score only the first direction's validation set"
    )
    parser.add_argument("--work", type=Path, default=ROOT / "runs", help="directory of the runs")
    parser.add_argument("--results", type=Path, default=ROOT / "docs/results.json")
    args = parser.parse_args()
    systems: tuple[str, ...] = (args.system,)
    if args.system in BASELINES:
        if args.updates:
            parser.error(f"the system {args.system} takes --minutes, not --updates")
        systems = BASELINES[: BASELINES.index(args.system) + 1]
    names = [get_run_name(args, system) for system in systems]
    for index, (system, name) in enumerate(zip(systems, names, strict=True)):
        is_scored = name in load_records(args.results) and (args.work / name).exists()
        if system == args.system or args.search or not is_scored:
            run_system(args, system, names[:index])


if __name__ == "__main__":
    main()
