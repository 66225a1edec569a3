"""Character n-gram statistics, which need no tokenizer and work for every script."""

from collections.abc import Iterable

import numpy as np

_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def hash_ngrams(sentences: Iterable[str], order: int) -> np.ndarray:
    """Return a uint64 hash of the n-gram at each character of the space-joined `sentences`."""
    text = f" {' '.join(sentences)} ".lower().ljust(order)
    characters = np.frombuffer(text.encode("utf-32-le"), np.uint32).astype(np.uint64)
    ngram_count = len(characters) - order + 1
    hashes = np.zeros(ngram_count, np.uint64)
    for offset in range(order):
        hashes = (hashes + characters[offset : offset + ngram_count]) * _HASH_MULTIPLIER
    return hashes


def count_occurrences(queries: np.ndarray, sorted_items: np.ndarray) -> np.ndarray:
    """Return how often each of `queries` occurs in `sorted_items`."""
    return np.searchsorted(sorted_items, queries, "right") - np.searchsorted(sorted_items, queries)
