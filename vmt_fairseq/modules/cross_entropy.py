"""The output projection fused with its cross-entropy, so that the logits exist only in chunks.

Shapes: M tokens, C channels, V vocabulary entries, P consistency pairs.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from .device_utils import disable_autocast, get_matmul_dtype, promote_to_float32
from .sampled_softmax import VocabularySample

# Logits per chunk: as many as fit a CPU's cache, or saturate a GPU.
_CPU_CHUNK_SIZE, _GPU_CHUNK_SIZE = 1 << 21, 1 << 26
_ROW_MULTIPLE = 128  # limits the number of distinct matrix shapes


class CrossEntropyOutput(NamedTuple):
    loss: Tensor  # scalar
    nll: Tensor  # (M,), without label smoothing or gradient
    consistency_kl: Tensor  # (P,), the sum of each pair's two KLs, without gradient


def compute_cross_entropy(
    features: Tensor,
    embedding_weight: Tensor,
    targets: Tensor,
    weights: Tensor,
    label_smoothing: float = 0.0,
    consistency_pair_count: int = 0,
    consistency_weight: float = 0.0,
    vocabulary_sample: VocabularySample | None = None,
) -> CrossEntropyOutput:
    """Score `targets` under softmax(`features` @ `embedding_weight`.T).

    Args:
        features: (M, C).
        embedding_weight: (V, C).
        targets: (M,) token IDs.
        weights: (M,) factors on the label-smoothed losses, which are then summed.
        consistency_pair_count: The first 2P rows are P pairs of adjacent rows with the same target
            and weight. Each row adds `consistency_weight` * KL(other || own), the other detached.
        vocabulary_sample: Estimate the softmax from these IDs only.
    """
    if vocabulary_sample:
        token_ids, logit_offsets = vocabulary_sample
        targets = torch.searchsorted(token_ids, targets)
        embedding_weight = embedding_weight.index_select(0, token_ids)
        # Smoothing toward IDs outside the sample would let Adam raise their logits without bound.
        mean_embedding = (logit_offsets.softmax(0)[:, None] * embedding_weight).sum(0)
    else:
        mean_embedding, logit_offsets = promote_to_float32(embedding_weight).mean(0), None
    dtype, token_count = get_matmul_dtype(features), len(targets)
    padding = (0, -token_count % _ROW_MULTIPLE)
    features = pad(features, (0, 0, *padding))
    with disable_autocast(features):
        loss, nll, consistency_kl = _FusedCrossEntropy.apply(
            features, embedding_weight, mean_embedding, logit_offsets, pad(targets, padding),
            pad(weights, padding), label_smoothing, consistency_pair_count, consistency_weight,
            dtype, torch.is_grad_enabled(),
        )  # fmt: skip
    return CrossEntropyOutput(loss, nll[:token_count], consistency_kl)


class _FusedCrossEntropy(torch.autograd.Function):
    """Computes the gradient of each chunk in the forward pass, while its logits exist.

    With p = softmax(logits) and smoothing e, the loss is -log p[t] + e (logits[t] - mean logits),
    and its gradient in the logits is p - (1 - e) onehot(t) - e / V. That of a consistency KL is
    p - p', and a pair's two KLs sum to (p - p') . (logits - logits'). The mean of the logits is
    the product with `mean_embedding`.
    """

    @staticmethod
    def forward(
        ctx: Any,
        features: Tensor,
        embedding_weight: Tensor,
        mean_embedding: Tensor,
        logit_offsets: Tensor | None,
        targets: Tensor,
        weights: Tensor,
        smoothing: float,
        pair_count: int,
        consistency_weight: float,
        dtype: torch.dtype,
        needs_gradient: bool,
    ) -> tuple[Tensor, Tensor, Tensor]:
        full_features = promote_to_float32(features)
        weights = weights.to(full_features.dtype)
        weighted_features = full_features * weights[:, None]
        features, embedding_weight = features.to(dtype), embedding_weight.to(dtype)
        nll, target_logits = torch.empty_like(weights), torch.empty_like(weights)
        consistency_kl = weights.new_empty(pair_count)
        if needs_gradient:
            features_grad = torch.empty_like(full_features)
            embedding_grad = full_features.new_zeros(embedding_weight.shape)
        chunk_size = _CPU_CHUNK_SIZE if features.is_cpu else _GPU_CHUNK_SIZE
        row_count = _ROW_MULTIPLE * max(2, chunk_size // (_ROW_MULTIPLE * len(embedding_weight)))
        buffer = features.new_empty(min(row_count, len(features)), len(embedding_weight))
        for start in range(0, len(features), row_count):
            chunk = slice(start, start + row_count)
            logits = torch.mm(
                features[chunk], embedding_weight.T, out=buffer[: len(features) - start]
            )
            if logit_offsets is not None:
                logits += logit_offsets.to(dtype)
            # On a CPU, gather and scatter copy a whole bfloat16 tensor; plain indexing does not.
            target_indices = torch.arange(len(logits), device=logits.device), targets[chunk]
            target_logits[chunk] = logits[target_indices]
            paired_count = min(len(logits), max(0, 2 * pair_count - start))
            first, second = slice(0, paired_count, 2), slice(1, paired_count, 2)
            logit_difference = logits[first] - logits[second]
            # bfloat16 has the range of float32, but float16 would flush small probabilities to 0.
            p = logits if needs_gradient and dtype != torch.float16 else promote_to_float32(logits)
            torch.softmax(p, 1, out=p)
            target_probability = p[target_indices].to(weights.dtype)
            nll[chunk] = -target_probability.clamp(min=torch.finfo(weights.dtype).tiny).log()
            p_difference = p[first] - p[second]
            pairs = slice(start // 2, (start + paired_count) // 2)
            consistency_kl[pairs] = logit_difference.mul_(p_difference).sum(1)
            if not needs_gradient:
                continue
            p[target_indices] = (target_probability - (1 - smoothing)).to(p.dtype)
            p[first].add_(p_difference, alpha=consistency_weight)
            p[second].sub_(p_difference, alpha=consistency_weight)
            logits_grad = p.to(dtype)
            features_grad[chunk] = logits_grad @ embedding_weight
            embedding_grad += logits_grad.T @ weighted_features[chunk].to(dtype)
        mean_embedding_grad = -smoothing * weighted_features.sum(0)
        if needs_gradient:
            features_grad.sub_(smoothing * mean_embedding).mul_(weights[:, None])
            ctx.save_for_backward(features_grad, embedding_grad, mean_embedding_grad)
        loss = (weights * (nll + smoothing * target_logits)).sum()
        loss = loss + mean_embedding_grad @ mean_embedding
        loss = loss + consistency_weight * weights[: 2 * pair_count : 2] @ consistency_kl
        ctx.mark_non_differentiable(nll, consistency_kl)
        return loss, nll, consistency_kl

    @staticmethod
    def backward(ctx: Any, *output_grads: Tensor) -> tuple[Tensor | None, ...]:
        return *(grad * output_grads[0] for grad in ctx.saved_tensors), *[None] * 8
