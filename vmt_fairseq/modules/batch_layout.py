"""Pack batches of different shapes into one sequence of tokens.

Every operation but attention treats each token separately, so all batches of a step pass through
a layer in one call. Shapes: B sentences, T tokens, M packed tokens, C channels.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from .device_utils import round_up_row_count


@dataclass(frozen=True)
class BatchLayout:
    shapes: tuple[tuple[int, int], ...]  # (B, T) of each batch
    token_counts: tuple[int, ...]  # B * T of each batch
    padding_count: int  # zero rows after the last batch

    @classmethod
    def from_batches(cls, batches: Iterable[Tensor]) -> BatchLayout:
        """Return the layout of `batches`, each of shape (B, T, ...)."""
        shapes = tuple((batch.size(0), batch.size(1)) for batch in batches)
        token_counts = tuple(row_count * length for row_count, length in shapes)
        return cls(shapes, token_counts, round_up_row_count(sum(token_counts)) - sum(token_counts))

    def pack(self, batches: Sequence[Tensor]) -> Tensor:
        """Concatenate `batches`, each (B, T, C), into (M, 1, C)."""
        rows = [batch.flatten(0, 1) for batch in batches]
        rows.append(rows[0].new_zeros(self.padding_count, rows[0].size(1)))
        return torch.cat(rows)[:, None]

    def unpack(self, packed: Tensor) -> list[Tensor]:
        """Split `packed` (M, 1, C) into batches, each (B, T, C)."""
        parts = packed.squeeze(1).split([*self.token_counts, self.padding_count])
        return [part.unflatten(0, shape) for part, shape in zip(parts, self.shapes, strict=False)]
