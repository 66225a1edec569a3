"""Relative positions as a fixed bias on self-attention.

A Transformer must otherwise learn that adjacent tokens matter, which needs more than a small
bitext. Shapes: H heads, T queries, S keys.
"""

import torch
from torch import Tensor

MAX_DISTANCE = 16  # More distant keys get the same bias.
# For each head, cyclically: its preferred offset, the penalty per position away from that offset,
# and the penalty for a key on the other side of the query.
_ENCODER_HEADS = ((-1, 2.0, 0), (1, 2.0, 0), (-2, 0.3, 3), (2, 0.3, 3))
_DECODER_HEADS = ((-1, 2.0, 0), (-2, 1.0, 0), (0, 0.4, 0), (0, 0.0, 0))


def create_distance_table(head_count: int, is_causal: bool) -> Tensor:
    """Return the bias (H, 2 MAX_DISTANCE + 1) for key offsets from -MAX_DISTANCE upward."""
    heads = torch.tensor(_DECODER_HEADS if is_causal else _ENCODER_HEADS)
    preferred, slope, side_penalty = heads[torch.arange(head_count) % len(heads)].T[:, :, None]
    offsets = torch.arange(-MAX_DISTANCE, MAX_DISTANCE + 1)
    return -slope * (offsets - preferred).abs() - side_penalty * (offsets * preferred < 0)


def get_distance_bias(table: Tensor, query_count: int, key_count: int) -> Tensor:
    """Return the bias (H, T, S) for queries that are the last T of the keys."""
    max_distance, positions = table.size(1) // 2, torch.arange(key_count, device=table.device)
    offsets = positions - positions[key_count - query_count :, None]
    return table[:, offsets.clamp_(-max_distance, max_distance) + max_distance]
