"""Margin-based matching of two sets of unit vectors (Artetxe and Schwenk 2019)."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

type ProgressWrapper = Callable[[range], Iterable[int]]

_BLOCK_SIZE = 2048  # Only a square block of the similarity matrix exists at a time.
_NEIGHBOR_COUNT = 4


class Neighbors(NamedTuple):
    cosines: Tensor  # (N, K), descending
    indices: Tensor  # (N, K), into the other set


def find_candidate_pairs(
    vector_sets: Sequence[Iterable[np.ndarray]],
    dimension: int,
    device: str | torch.device,
    progress: ProgressWrapper = iter,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices (P, 2) of all pairs of nearest neighbors, and their ratio margins (P,)."""
    vectors, original_indices = [], []
    for vector_set in vector_sets:
        rows = np.fromiter(vector_set, np.dtype((np.float32, dimension)))
        # Duplicates would fill the neighborhood of their translation, and zeros are empty lines.
        unique = np.sort(np.unique(rows.round(4).view(f"V{4 * dimension}"), return_index=True)[1])
        original_indices.append(unique[rows[unique].any(1)])
        vectors.append(torch.from_numpy(rows[original_indices[-1]]).to(device))
    if not all(map(len, vectors)):
        return np.zeros((0, 2), dtype=np.int64), np.zeros(0)
    pairs, margins = _compute_margins(
        *find_neighbors(vectors[0], vectors[1], _NEIGHBOR_COUNT, progress)
    )
    columns = [indices[column] for indices, column in zip(original_indices, pairs.T, strict=True)]
    return np.stack(columns, 1), margins


def find_neighbors(
    first: Tensor, second: Tensor, count: int, progress: ProgressWrapper = iter
) -> tuple[Neighbors, Neighbors]:
    """Return the `count` nearest rows of `second` (M, D) for `first` (N, D), and the reverse."""

    def create_neighbors(queries: Tensor, keys: Tensor) -> Neighbors:
        shape = len(queries), min(count, len(keys))
        return Neighbors(queries.new_full(shape, -2.0), queries.new_zeros(shape, dtype=torch.long))

    def merge_block(neighbors: Neighbors, row_start: int, column_start: int, block: Tensor) -> None:
        cosines, indices = (part[row_start : row_start + len(block)] for part in neighbors)
        # Few rows have a new neighbor in a block, and a maximum is much cheaper than a top-k.
        rows = (block.amax(1) > cosines[:, -1]).nonzero()[:, 0]
        top_cosines, top_columns = block[rows].topk(min(count, block.size(1)), dim=1)
        cosines[rows], order = torch.cat([cosines[rows], top_cosines], 1).topk(
            cosines.size(1), dim=1
        )
        indices[rows] = torch.cat([indices[rows], top_columns + column_start], 1).gather(1, order)

    forward, backward = create_neighbors(first, second), create_neighbors(second, first)
    for row in progress(range(0, len(first), _BLOCK_SIZE)):
        for column in range(0, len(second), _BLOCK_SIZE):
            block = first[row : row + _BLOCK_SIZE] @ second[column : column + _BLOCK_SIZE].T
            merge_block(forward, row, column, block)
            merge_block(backward, column, row, block.T)
    return forward, backward


def match_greedily(pairs: np.ndarray, scores: np.ndarray) -> list[tuple[float, int, int]]:
    """Return (score, index, index), best first, for the `pairs` that overlap no better one."""
    used_first, used_second, matches = set(), set(), []
    for index in np.argsort(-scores, kind="stable").tolist():
        first, second = pairs[index].tolist()
        if first not in used_first and second not in used_second:
            used_first.add(first)
            used_second.add(second)
            matches.append((float(scores[index]), first, second))
    return matches


def _compute_margins(forward: Neighbors, backward: Neighbors) -> tuple[np.ndarray, np.ndarray]:
    """Return each pair once, with its cosine divided by the mean of its two neighborhoods."""

    def get_query_indices(neighbors: Neighbors) -> Tensor:
        row_count, column_count = neighbors.indices.shape
        return torch.arange(row_count, device=neighbors.indices.device).repeat_interleave(
            column_count
        )

    first = torch.cat([get_query_indices(forward), backward.indices.flatten()])
    second = torch.cat([forward.indices.flatten(), get_query_indices(backward)])
    cosines = torch.cat([forward.cosines.flatten(), backward.cosines.flatten()])
    neighborhood_sums = forward.cosines.mean(1)[first] + backward.cosines.mean(1)[second]
    margins = 2 * cosines / neighborhood_sums.clamp(min=1e-6)
    pairs, indices = np.unique(
        torch.stack([first, second], 1).cpu().numpy(), axis=0, return_index=True
    )
    return pairs, margins.cpu().numpy()[indices]
