"""Sample the vocabulary for a softmax. Shapes: M tokens, V vocabulary entries, K sampled ones."""

from typing import NamedTuple

import torch
from torch import Tensor

_MIN_NEGATIVE_COUNT = 1024
_SIZE_MULTIPLE = 256  # limits the number of distinct matrix shapes


class VocabularySample(NamedTuple):
    token_ids: Tensor  # (K,), ascending
    logit_offsets: Tensor  # (K,): added to the logits, they make the partition function unbiased


def sample_vocabulary(
    targets: Tensor, importance: Tensor, fraction: float
) -> VocabularySample | None:
    """Return all `targets` (M,) and `fraction` of the other IDs, or None if that is nearly all.

    This is priority sampling (Duffield, Lund and Thorup 2007), with inclusion probabilities
    proportional to `importance` (V,). Each ID is weighted by the inverse of its probability.
    """
    importance = importance.index_fill(0, targets, torch.inf)
    target_count = int(importance.isinf().sum())
    size = target_count + max(
        _MIN_NEGATIVE_COUNT, round(fraction * (len(importance) - target_count))
    )
    size += -size % _SIZE_MULTIPLE
    if size > 0.8 * len(importance):
        return None
    priorities, order = (importance / (1 - torch.rand_like(importance))).topk(size + 1)
    token_ids = order[:-1].sort().values
    return VocabularySample(token_ids, (priorities[-1] / importance[token_ids]).clamp(min=1).log())
