"""Evaluate embed, mine, score and sample on a benchmark corpus, for docs/latent-tools.md.

`--beside` needs sentence-transformers, and downloads the model that it names.
"""

import argparse
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import islice, permutations
from pathlib import Path

import numpy as np
import torch

from vmt_fairseq import Translator
from vmt_fairseq.inference.backends import CTranslate2Backend
from vmt_fairseq.inference.nearest_neighbors import find_candidate_pairs, match_greedily
from vmt_fairseq.modules.device_utils import has_fast_bfloat16
from vmt_fairseq.scoring import compute_scores
from vmt_fairseq.text.readers import read_lines

type Texts = Sequence[list[str]]  # the lines of each language
type Matches = Sequence[tuple[float, int, int]]  # (score, index, index), best first
type Row = Sequence[str]

SAMPLE_COUNT = 5


def format_retrieval_accuracy(first: np.ndarray, second: np.ndarray) -> str:
    """Return how often the nearest neighbor is the translation, in each direction."""
    cosines, expected = first @ second.T, np.arange(len(first))
    return ", ".join(f"{np.mean(cosines.argmax(axis) == expected):.1%}" for axis in (1, 0))


def compute_f1_curve(matches: Matches, gold: Texts) -> tuple[np.ndarray, np.ndarray]:
    """Return each match's score and the F1 at that threshold. Both texts start with `gold`."""
    gold_pairs, gold_count = set(zip(*gold, strict=True)), len(gold[0])
    true_positives = np.cumsum(
        [max(i, j) < gold_count and (gold[0][i], gold[1][j]) in gold_pairs for _, i, j in matches]
    )
    f1 = 2 * true_positives / (np.arange(len(matches)) + 1 + len(gold_pairs))
    return np.array([match[0] for match in matches]), f1


def evaluate_mining(mine_pairs: Callable[[Texts], Matches], valid: Texts, test: Texts) -> Row:
    """Return the test F1 at the best validation threshold, and that threshold."""
    thresholds, f1 = compute_f1_curve(mine_pairs(valid), valid)
    threshold = thresholds[f1.argmax()]
    thresholds, f1 = compute_f1_curve(mine_pairs(test), test)
    return f"{f1[thresholds >= threshold][-1]:.2f}", f"{threshold:.2f}"


def evaluate_retrieval(
    translator: Translator, valid: Texts, test: Texts, distractors: Texts, baseline: str | None
) -> Iterator[Row]:
    languages, mining_seconds = translator.languages, []
    yield "Model", "Nearest is the translation", "Embedding", "Mining F1", "Threshold", "Mining"

    def mine_pairs(gold: Texts) -> Matches:
        start = time.perf_counter()
        first, second = (lines + others for lines, others in zip(gold, distractors, strict=True))
        matches = translator.mine(first, second, languages[0], languages[1], threshold=1.06)
        mining_seconds.append(time.perf_counter() - start)
        return matches

    def embed_texts(texts: Texts) -> list[np.ndarray]:
        return [np.array(list(row)) for row in map(translator.embed, texts, languages, strict=True)]

    accuracy, start = format_retrieval_accuracy(*embed_texts(test)), time.perf_counter()
    rate = sum(map(len, embed_texts(distractors))) / (time.perf_counter() - start)
    mining = evaluate_mining(mine_pairs, valid, test)
    yield "Ours", accuracy, f"{rate:,.0f} lines/s", *mining, f"{mining_seconds[-1]:.0f} s"
    if baseline:
        yield evaluate_sentence_transformer(baseline, valid, test, distractors)


def evaluate_sentence_transformer(name: str, valid: Texts, test: Texts, distractors: Texts) -> Row:
    from sentence_transformers import SentenceTransformer

    encoder, mining_seconds = SentenceTransformer(name, device="cpu"), []
    if has_fast_bfloat16(torch.device("cpu")):
        encoder.bfloat16()

    def embed_texts(texts: Texts) -> list[np.ndarray]:
        return [encoder.encode(lines, batch_size=128, normalize_embeddings=True) for lines in texts]

    accuracy, start = format_retrieval_accuracy(*embed_texts(test)), time.perf_counter()
    distractor_vectors = embed_texts(distractors)
    distractor_seconds = time.perf_counter() - start

    def mine_pairs(gold: Texts) -> Matches:
        start = time.perf_counter()
        vectors = list(map(np.concatenate, zip(embed_texts(gold), distractor_vectors, strict=True)))
        matches = match_greedily(*find_candidate_pairs(vectors, vectors[0].shape[1], "cpu"))
        mining_seconds.append(distractor_seconds + time.perf_counter() - start)
        return matches

    rate = sum(map(len, distractor_vectors)) / distractor_seconds
    mining = evaluate_mining(mine_pairs, valid, test)
    return name, accuracy, f"{rate:,.0f} lines/s", *mining, f"{mining_seconds[-1]:.0f} s"


def evaluate_scoring(translator: Translator, test: Texts) -> Iterator[Row]:
    sources, targets = test

    def score_targets(lines: list[str]) -> np.ndarray:
        rows = translator.score(zip(sources, lines, strict=True), *translator.languages[:2])
        return np.array([row["score"] for row in rows])

    corrupted_targets = {
        "Shifted by a line": targets[1:] + targets[:1],
        "A copy of the source": sources,
        "Truncated by half": [" ".join(line.split()[: len(line.split()) // 2]) for line in targets],
    }
    clean_scores = score_targets(targets)
    yield "Target", "AUC"
    for name, lines in corrupted_targets.items():
        yield name, f"{np.mean(clean_scores[:, None] > score_targets(lines)):.3f}"


def evaluate_sampling(translator: Translator, test: Texts) -> Iterator[Row]:
    """Quality is BLEU against the reference, and diversity is 100 minus pairwise BLEU."""
    import ctranslate2

    (source, target), (sources, references) = translator.languages, test
    backend, tokenizer = translator.backend, translator.directory.tokenizer
    assert isinstance(backend, CTranslate2Backend)
    torch.manual_seed(1)
    ctranslate2.set_random_seed(1)

    def create_row(name: str, groups: Sequence[Sequence[str]]) -> Row:
        hypotheses = [line for group in groups for line in group]
        repeated_references = [line for line in references for _ in range(SAMPLE_COUNT)]
        quality = compute_scores(hypotheses, repeated_references, target)["bleu"]
        pairs = (pair for group in groups for pair in permutations(group, 2))
        pairwise_bleu = compute_scores(*zip(*pairs, strict=True), target)["bleu"]
        return name, f"{quality:.1f}", f"{100 - pairwise_bleu:.1f}"

    def generate_groups(**options: float) -> list[list[str]]:
        results = backend.translator.translate_batch(
            tokenizer.encode(sources, source),
            [[backend.start_symbols[target]]] * len(sources),
            num_hypotheses=SAMPLE_COUNT,
            max_batch_size=32,
            **options,
        )
        return [[tokenizer.decode(hyp, target) for hyp in result.hypotheses] for result in results]

    yield f"{SAMPLE_COUNT} translations by", "Quality", "Diversity"
    yield create_row("Beam search, the best five", generate_groups(beam_size=SAMPLE_COUNT))
    for temperature in (0.3, 0.5, 0.7):
        groups = generate_groups(beam_size=1, sampling_topk=0, sampling_temperature=temperature)
        yield create_row(f"Token sampling, temperature {temperature}", groups)
    for spread in (1, 2, 3, 5):
        groups = list(translator.sample(sources, source, target, SAMPLE_COUNT, spread))
        yield create_row(f"`sample --spread {spread}`", groups)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("text", type=Path, help="such as runs/multi30k-5k/text")
    parser.add_argument("--others", type=int, default=20_000, help="distractors per language")
    parser.add_argument("--beside", help="a sentence-transformers model, as a baseline")
    parser.add_argument("--only", nargs="+", choices=("retrieval", "scoring", "sampling"))
    args = parser.parse_args()
    translator = Translator(args.model)

    def read_split(split: str, max_lines: int | None = None) -> Texts:
        paths = [args.text / f"{split}.{language}" for language in translator.languages]
        return [list(islice(read_lines(path), max_lines)) for path in paths]

    valid, test, distractors = (
        read_split("valid"),
        read_split("test"),
        read_split("mono", args.others),
    )
    tables = {
        "retrieval": evaluate_retrieval(translator, valid, test, distractors, args.beside),
        "scoring": evaluate_scoring(translator, test),
        "sampling": evaluate_sampling(translator, test),
    }
    for name in args.only or tables:
        for index, row in enumerate(tables[name]):
            print(f"| {' | '.join(row)} |" + f"\n{'|---' * len(row)}|" * (index == 0), flush=True)
        print()


if __name__ == "__main__":
    main()
