"""Group sentences into padded batches."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from fairseq.data import Dictionary, data_utils
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence


def pad_sentences(sentences: Sequence[Tensor], pad_id: int) -> Tensor:
    """Stack 1-dimensional `sentences` into (B, T), padded on the right."""
    return pad_sequence(list(sentences), batch_first=True, padding_value=pad_id)


def group_by_length(lengths: Sequence[int], max_tokens: int) -> list[list[int]]:
    """Group the indices of `lengths` into batches of similar length. Every index is in one."""
    max_tokens = max(1, max_tokens)
    order = np.argsort(lengths, kind="stable")
    costs = np.asarray(lengths, dtype=np.int64)[order].clip(max=max_tokens)
    return [
        rows.tolist() for rows in data_utils.batch_by_size(order, None, costs, max_tokens, None, 32)
    ]


def collate_subwords(
    sentences: Sequence[Sequence[str]], dictionary: Dictionary, device: torch.device
) -> Tensor:
    """Return the token IDs (B, T) of `sentences`, each followed by </s>."""
    rows = [torch.tensor([*map(dictionary.index, row), dictionary.eos()]) for row in sentences]
    return pad_sentences(rows, dictionary.pad()).to(device)


def batch_subwords(
    sentences: Sequence[Sequence[str]],
    dictionary: Dictionary,
    device: torch.device,
    max_tokens: int,
) -> Iterator[tuple[list[int], Tensor]]:
    """Yield the indices and the token IDs of batches of sentences with similar lengths."""
    for indices in group_by_length([len(row) + 1 for row in sentences], max_tokens):
        yield indices, collate_subwords([sentences[index] for index in indices], dictionary, device)
