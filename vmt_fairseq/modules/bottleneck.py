"""Map encoder states to a posterior, and z to the decoder's memory.

Shapes: B sentences, T tokens, C channels, N vectors of z, D dimensions per vector.
"""

import math

import torch
from torch import Tensor, nn

from .device_utils import promote_to_float32
from .gaussian import DiagonalGaussian

LOG_VARIANCE_LIMIT = 15.0
# With the prior's variance, noise would dominate z before the decoder has learned to use it.
_INITIAL_LOG_VARIANCE = -4.0
_LENGTH_STOP_PROBABILITY = 1 / 32


def exclude_from_muon(parameter: Tensor) -> None:
    """Have the optimizer `muon` update the matrix `parameter` with Adam, like an embedding."""
    parameter.param_group = "embedding"  # type: ignore[attr-defined]


class Bottleneck(nn.Module):
    """No latent variable: z is the encoder's states. Subclasses add the Gaussian."""

    is_stochastic = False

    def compute_posterior(self, states: Tensor, token_mask: Tensor) -> DiagonalGaussian:
        """Return q(z|x) for `states` (B, T, C). `token_mask` (B, T) is false at padding."""
        mean = promote_to_float32(states)
        return DiagonalGaussian(mean, torch.zeros_like(mean), token_mask)

    def project_latent(self, z: Tensor) -> Tensor:
        """Map `z` (B, N, D) to memory states (B, N, C)."""
        return z

    def get_sentence_posterior(self, posterior: DiagonalGaussian) -> DiagonalGaussian:
        """Return `posterior` in a shape that is independent of the sentence length."""
        return posterior.pool_vectors()

    def compute_length_log_prior(self, posterior: DiagonalGaussian) -> Tensor:
        """Return log p(N), of shape (B,).

        A variable N is part of z. Any fixed distribution keeps the bound; this one is geometric.
        """
        stop, continuations = _LENGTH_STOP_PROBABILITY, posterior.count_vectors() - 1
        return math.log(stop) + continuations.to(posterior.mean) * math.log(1 - stop)


class TokenBottleneck(Bottleneck):
    """One vector per token, whose mean is the encoder's state: at the mean it is the identity."""

    is_stochastic = True

    def __init__(self, embed_dim: int) -> None:
        super().__init__()
        self.log_variance = _LogVarianceProjection(embed_dim, embed_dim)

    def compute_posterior(self, states: Tensor, token_mask: Tensor) -> DiagonalGaussian:
        return DiagonalGaussian(promote_to_float32(states), self.log_variance(states), token_mask)


class SentenceBottleneck(Bottleneck):
    """`vector_count` vectors of `latent_dim` dimensions, each pooled by a learned query."""

    is_stochastic = True

    def __init__(self, embed_dim: int, vector_count: int, latent_dim: int) -> None:
        super().__init__()
        self.queries = nn.Parameter(torch.randn(vector_count, embed_dim))
        self.gather = nn.MultiheadAttention(embed_dim, math.gcd(embed_dim, 4), batch_first=True)
        self.norm = nn.LayerNorm(embed_dim)
        self.mean = nn.Linear(embed_dim, latent_dim)
        self.log_variance = _LogVarianceProjection(embed_dim, latent_dim)
        self.expand = nn.Linear(latent_dim, embed_dim)
        self.slots = nn.Parameter(torch.randn(vector_count, embed_dim))  # position embeddings
        exclude_from_muon(self.queries)
        exclude_from_muon(self.slots)

    def compute_posterior(self, states: Tensor, token_mask: Tensor) -> DiagonalGaussian:
        queries = self.queries.expand(len(states), -1, -1)
        pooled = self.norm(self.gather(queries, states, states, key_padding_mask=~token_mask)[0])
        mean = promote_to_float32(self.mean(pooled))
        return DiagonalGaussian(
            mean, self.log_variance(pooled), token_mask.new_ones(mean.shape[:2])
        )

    def project_latent(self, z: Tensor) -> Tensor:
        return self.expand(z) + self.slots

    def get_sentence_posterior(self, posterior: DiagonalGaussian) -> DiagonalGaussian:
        return posterior

    def compute_length_log_prior(self, posterior: DiagonalGaussian) -> Tensor:
        return posterior.mean.new_zeros(len(posterior.mean))


class _LogVarianceProjection(nn.Linear):
    def reset_parameters(self) -> None:
        nn.init.zeros_(self.weight)
        nn.init.constant_(self.bias, _INITIAL_LOG_VARIANCE)
        # Muon's updates have a fixed norm, which would perturb the variance at any gradient size.
        exclude_from_muon(self.weight)

    def forward(self, input: Tensor) -> Tensor:
        log_variance = promote_to_float32(super().forward(input))
        return log_variance.clamp(-LOG_VARIANCE_LIMIT, LOG_VARIANCE_LIMIT)
