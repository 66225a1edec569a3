"""Determine which tokens of a joined dictionary each language uses."""

import math
from collections.abc import Iterable, Sequence

import torch
from fairseq.data import FairseqDataset
from torch import Tensor

_SAMPLE_SIZE = 40_000  # sentences of each dataset
# A lower frequency, relative to the other language's, is due to quotations and mislabeled lines.
_MIN_RELATIVE_FREQUENCY = 0.01


def sample_evenly(dataset: FairseqDataset, max_count: int) -> list[Tensor]:
    """Return at most `max_count` evenly spaced sentences of `dataset`."""
    return [dataset[index] for index in range(0, len(dataset), math.ceil(len(dataset) / max_count))]


def compute_token_frequencies(datasets: Iterable[FairseqDataset], vocabulary_size: int) -> Tensor:
    """Return the relative frequency of each token ID in `datasets`, of shape (V,)."""
    tokens = torch.cat(
        [row for dataset in datasets for row in sample_evenly(dataset, _SAMPLE_SIZE)]
    )
    return tokens.bincount(minlength=vocabulary_size) / len(tokens)


def select_language_tokens(
    frequencies: Tensor, other_frequencies: Tensor, symbols: Sequence[str]
) -> Tensor:
    """Return the IDs that a language uses, from its `frequencies` (V,) and the other language's.

    Numbers and punctuation belong to every language.
    """
    has_letters = torch.tensor([any(map(str.isalpha, symbol)) for symbol in symbols])
    is_used = frequencies > _MIN_RELATIVE_FREQUENCY * other_frequencies
    return (~has_letters | is_used).nonzero()[:, 0]
