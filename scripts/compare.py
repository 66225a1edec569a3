"""Compare the test BLEU of benchmark runs by a paired bootstrap, and store the result.

Each group's score is the mean over both directions and over its runs, such as the seeds of one
system. The confidence interval covers the sampling of test sentences, but not of seeds.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from corpora import ROOT, open_corpus
from run_records import save_record
from sacrebleu.metrics import BLEU

from vmt_fairseq.scoring import compute_bleu, compute_bleu_statistics, create_bleu
from vmt_fairseq.text.readers import read_lines

RESAMPLE_COUNT = 1000


def bootstrap_bleu(bleu: BLEU, hypotheses: Sequence[str], references: Sequence[str]) -> list[float]:
    """Return the corpus's BLEU, then that of resamples, which depend only on the corpus's size."""
    size, pairs = len(references), zip(hypotheses, references, strict=True)
    statistics = np.array([compute_bleu_statistics(bleu, [hyp], [ref]) for hyp, ref in pairs])
    weights = np.random.default_rng(0).multinomial(size, [1 / size] * size, RESAMPLE_COUNT)
    return list(map(compute_bleu, np.vstack([statistics.sum(0), weights @ statistics]).tolist()))


def bootstrap_runs(names: Sequence[str], work_directory: Path) -> np.ndarray:
    """Return the mean of `bootstrap_bleu` over the runs `names` and both directions."""
    scores = []
    for name in names:
        corpus = open_corpus(name.partition("/")[0], work_directory)
        for language in corpus.languages:
            hypotheses = list(read_lines(work_directory / name / f"test.{language}"))
            references = corpus.read_split("test", language)
            bleu = create_bleu(references, language, corpus.is_tokenized)
            scores.append(bootstrap_bleu(bleu, hypotheses, references))
    return np.mean(scores, axis=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("runs", nargs="+", metavar="RUN", help="a name in the results file")
    parser.add_argument("--against", nargs="+", metavar="RUN", required=True)
    parser.add_argument("--work", type=Path, default=ROOT / "runs", help="directory of the runs")
    parser.add_argument("--comparisons", type=Path, default=ROOT / "docs/comparisons.json")
    args = parser.parse_args()
    differences = bootstrap_runs(args.runs, args.work) - bootstrap_runs(args.against, args.work)
    record = {
        "runs": args.runs,
        "against": args.against,
        "gain": round(differences[0], 2),
        "interval": np.percentile(differences[1:], [2.5, 97.5]).round(2).tolist(),
    }
    save_record(args.comparisons, f"{args.runs[0]} against {args.against[0]}", record, args.work)


if __name__ == "__main__":
    main()
