"""An infinite, deterministic stream of length-bucketed batches."""

import copy
from collections.abc import Sequence

import numpy as np
from fairseq.data import FairseqDataset, data_utils
from torch import Tensor

from .collation import pad_sentences


class BucketBatchSampler:
    """Batch number n is a pure function of `seed` and n.

    Every pass holds each usable sentence once, in a new order and among other sentences of about
    its length.

    Args:
        datasets: One dataset for monolingual text, or two aligned ones for a bitext.
        max_length: Longer sentences are skipped.
        max_tokens: The budget of a batch, for each dataset. A longer sentence is a batch by itself.
    """

    def __init__(
        self,
        datasets: Sequence[FairseqDataset],
        pad_id: int,
        max_length: int,
        max_tokens: int | None,
        max_sentences: int | None,
        seed: Sequence[int],
    ) -> None:
        self.datasets, self.pad_id, self._seed = datasets, pad_id, seed
        lengths = np.max([dataset.sizes for dataset in datasets], axis=0)
        self.usable_indices = np.flatnonzero(lengths <= max_length).astype(np.uint32)
        self._skipped_count = len(lengths) - len(self.usable_indices)
        self.lengths = lengths[self.usable_indices].astype(np.min_scalar_type(max_length))
        # The sorted lengths, and therefore the batch boundaries, are the same in every pass.
        costs = np.sort(self.lengths).astype(np.int64).clip(max=max_tokens or max_length)
        batches = data_utils.batch_by_size(
            np.arange(len(costs)), None, costs, max_tokens, max_sentences
        )
        self._boundaries = np.cumsum([0, *map(len, batches)])
        # The order of the pass that was used last.
        self._pass_index = -1
        self._sentence_order = self._batch_order = np.empty(0, np.int64)

    def __len__(self) -> int:
        """Return the number of batches in one pass."""
        return len(self._boundaries) - 1

    def __str__(self) -> str:
        skipped = (
            f"; skipped {self._skipped_count} that are too long" if self._skipped_count else ""
        )
        return f"{len(self.usable_indices)} sentences in {len(self)} batches{skipped}"

    def copy_with_seed(self, seed: Sequence[int]) -> BucketBatchSampler:
        """Return an independent stream of the same sentences."""
        sampler = copy.copy(self)
        sampler._seed, sampler._pass_index = seed, -1
        return sampler

    def get_indices(self, batch_number: int) -> np.ndarray:
        """Return the dataset indices of a batch, shuffled so that any prefix is a random sample."""
        pass_index, position = divmod(batch_number, len(self))
        if pass_index != self._pass_index:
            rng = np.random.default_rng([*self._seed, pass_index])
            shuffled = rng.permutation(len(self.usable_indices))
            by_length = shuffled[self.lengths[shuffled].argsort(kind="stable")]
            self._sentence_order = self.usable_indices[by_length]
            self._batch_order, self._pass_index = rng.permutation(len(self)), pass_index
        batch = self._batch_order[position]
        indices = self._sentence_order[self._boundaries[batch] : self._boundaries[batch + 1]]
        return np.random.default_rng([*self._seed, pass_index, position]).permutation(indices)

    def get_sentences(self, batch_number: int) -> list[list[Tensor]]:
        """Return the unpadded sentences of a batch, for each dataset."""
        indices = self.get_indices(batch_number).tolist()
        return [[dataset[index] for index in indices] for dataset in self.datasets]

    def get_batch(self, batch_number: int) -> list[Tensor]:
        """Return (B, T) tokens, padded on the right, for each dataset."""
        return [pad_sentences(side, self.pad_id) for side in self.get_sentences(batch_number)]
