"""Estimate whether monolingual text is of the same domain as the validation text."""

from collections.abc import Sequence

import numpy as np

from .ngrams import count_occurrences, hash_ngrams

_NGRAM_ORDER = 8
_EM_ITERATIONS = 30
_PRIOR_COUNT = 40  # pseudo-observations at 0.5, so that a few matches cannot reject a corpus
# Text of the validation text's domain scores 0.35 to 0.55, and unrelated text 0.05.
_UNRELATED, _RELATED = 0.12, 0.28


def estimate_relevance(
    monolingual: Sequence[str], bitext_side: Sequence[str], validation: Sequence[str]
) -> float:
    """Return the weight of `monolingual` in its best mixture with `bitext_side` for `validation`.

    Each text is a distribution of character n-grams, and EM finds the weight. A larger sample
    covers more n-grams whatever its domain, so both are reduced to the same number of characters.
    """
    texts = [monolingual, bitext_side]
    lengths = [sum(map(len, text)) for text in texts]
    queries, probabilities = hash_ngrams(validation, _NGRAM_ORDER), []
    for text, length in zip(texts, lengths, strict=True):
        sentence_count = max(1, round(len(text) * min(lengths) / length))
        indices = np.linspace(0, len(text) - 1, sentence_count, dtype=int)
        ngrams = np.sort(hash_ngrams((text[index] for index in indices), _NGRAM_ORDER))
        probabilities.append(count_occurrences(queries, ngrams) / len(ngrams))
    own, other = np.array(probabilities)[:, sum(probabilities) > 0]
    weight = 0.5
    for _ in range(_EM_ITERATIONS):
        responsibility = np.sum(weight * own / (weight * own + (1 - weight) * other))
        weight = (responsibility + _PRIOR_COUNT / 2) / (len(own) + _PRIOR_COUNT)
    return round(float(weight), 3)


def get_monolingual_scale(relevance: float) -> float:
    """Return the fraction, from 0 to 1, of the usual token budget that text of `relevance` gets."""
    return round(min(1.0, max(0.0, (relevance - _UNRELATED) / (_RELATED - _UNRELATED))), 1)
