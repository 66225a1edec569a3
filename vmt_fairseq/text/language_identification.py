"""Tell the two languages of a bitext apart, to detect files that are given in the wrong order."""

from collections.abc import Sequence

import numpy as np

from .ngrams import count_occurrences, hash_ngrams

_NGRAM_ORDERS = (1, 2, 3)
_MAX_TRAINING_SENTENCES, _MAX_TESTED_SENTENCES = 2000, 200
_DECISIVE_LOG_RATIO = 8.0  # nats for one sentence
_MIN_DECISIVE_FRACTION = 0.6


class LanguageIdentifier:
    """A naive Bayes classifier over character n-grams, trained on the two sides of a bitext."""

    def __init__(self, pairs: Sequence[Sequence[str]]) -> None:
        sides = list(zip(*_subsample(pairs, _MAX_TRAINING_SENTENCES), strict=True))
        self._ngrams = [np.sort(_hash_all_orders(side)) for side in sides]

    def is_other_language(self, sentences: Sequence[str], language_index: int) -> bool:
        """Whether most `sentences` are clearly not in `language_index`, but in the other one."""
        sign = 1 if language_index else -1
        log_ratios = [
            sign * self._compute_log_ratio(sentence)
            for sentence in _subsample(sentences, _MAX_TESTED_SENTENCES)
        ]
        decisive_count = sum(ratio > _DECISIVE_LOG_RATIO for ratio in log_ratios)
        return decisive_count > max(1, _MIN_DECISIVE_FRACTION * len(log_ratios))

    def _compute_log_ratio(self, sentence: str) -> float:
        """Return log p(sentence | first language) - log p(sentence | second language)."""
        queries = _hash_all_orders([sentence])
        # Smoothing by one common frequency makes an n-gram that neither side has neutral.
        smoothing = 1 / min(map(len, self._ngrams))
        first, second = (
            count_occurrences(queries, ngrams) / len(ngrams) + smoothing for ngrams in self._ngrams
        )
        return float(np.log(first / second).sum())


def _hash_all_orders(sentences: Sequence[str]) -> np.ndarray:
    return np.concatenate([hash_ngrams(sentences, order) for order in _NGRAM_ORDERS])


def _subsample[Item](items: Sequence[Item], max_count: int) -> Sequence[Item]:
    return items[:: max(1, len(items) // max_count)][:max_count]
