"""Detect monolingual text that was binarized with another dictionary than the bitext."""

import numpy as np
from fairseq.data import Dictionary, FairseqDataset

from .token_statistics import sample_evenly

_SAMPLE_SIZE = 5000  # sentences
_MIN_MATCH_COUNT = 50
_MIN_REFERENCE_LIFT = 0.4  # Below this, as with a character vocabulary, nearly all bigrams occur.
# Text of any domain has over 0.7 of the bitext's own lift, and foreign token IDs under 0.4.
_MIN_RELATIVE_LIFT = 0.45


def fits_dictionary_counts(dataset: FairseqDataset, dictionary: Dictionary) -> bool:
    """Whether `dictionary` can have counted `dataset`, as it has if `vmt prepare` wrote both."""
    counts = np.bincount(_sample_tokens(dataset), minlength=len(dictionary))
    return bool((counts <= dictionary.count)[dictionary.nspecial :].all())


def has_foreign_token_ids(
    dataset: FairseqDataset, bitext_side: FairseqDataset, eos_id: int
) -> bool:
    """Whether the token order of `dataset` is unrelated to that of `bitext_side`.

    Text in the same language has several times more of the bitext's bigrams than it has after
    shuffling, whatever its domain. Token IDs from another dictionary have about as many.
    """
    sentences = sample_evenly(bitext_side, _SAMPLE_SIZE)
    if len(sentences) < 2:
        return False
    known = _get_bigrams(np.concatenate(sentences[::2]), eos_id)

    def compute_lift(tokens: np.ndarray) -> float | None:
        orders = tokens, np.random.default_rng(0).permutation(tokens)
        ordered, shuffled = (np.isin(_get_bigrams(each, eos_id), known).sum() for each in orders)
        return (
            np.log((ordered + 1) / (shuffled + 1))
            if ordered + shuffled >= _MIN_MATCH_COUNT
            else None
        )

    lift, reference = (
        compute_lift(_sample_tokens(dataset)),
        compute_lift(np.concatenate(sentences[1::2])),
    )
    if lift is None or reference is None or reference < _MIN_REFERENCE_LIFT:
        return False
    return lift < _MIN_RELATIVE_LIFT * min(reference, 1.5)


def _sample_tokens(dataset: FairseqDataset) -> np.ndarray:
    return np.concatenate(sample_evenly(dataset, _SAMPLE_SIZE))


def _get_bigrams(tokens: np.ndarray, eos_id: int) -> np.ndarray:
    """</s> has the same ID in every dictionary, so bigrams that include it show nothing."""
    first, second = tokens[:-1], tokens[1:]
    return (first << 32 | second)[(first != eos_id) & (second != eos_id)]
