"""Corrupt encoder inputs, so that auto-encoding cannot be solved by copying."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class InputNoise:
    pad_id: int
    eos_id: int
    mask_id: int
    mask_probability: float = 0.0
    drop_probability: float = 0.0
    max_shuffle_distance: int = 0

    def __call__(self, tokens: Tensor) -> Tensor:
        """Return a noised copy of `tokens` (B, T), padded on the right. </s> stays last."""
        is_word = tokens.ne(self.pad_id) & tokens.ne(self.eos_id)

        def sample_uniform() -> Tensor:
            return torch.rand(tokens.shape, device=tokens.device)

        if self.mask_probability:
            is_masked = is_word & (sample_uniform() < self.mask_probability)
            tokens = tokens.masked_fill(is_masked, self.mask_id)
        if self.drop_probability:
            is_dropped = is_word & (sample_uniform() < self.drop_probability)
            tokens = tokens.masked_fill(is_dropped, self.pad_id)
        if self.drop_probability or self.max_shuffle_distance:
            length, window = tokens.size(1), self.max_shuffle_distance + 1
            sort_keys = torch.arange(length, device=tokens.device) + sample_uniform() * window
            sort_keys = sort_keys.masked_fill(tokens.eq(self.eos_id), length + window)
            sort_keys = sort_keys.masked_fill(tokens.eq(self.pad_id), length + window + 1)
            tokens = tokens.gather(1, sort_keys.argsort(1))
        return tokens
