"""Diagonal Gaussians over sequences of vectors, and measures on them.

Shapes: B sentences, N vectors per sentence, D dimensions per vector.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from .device_utils import disable_autocast


@dataclass(frozen=True)
class DiagonalGaussian:
    mean: Tensor  # (B, N, D), float32 or wider
    log_variance: Tensor  # (B, N, D)
    token_mask: Tensor  # (B, N), false at padding

    def sample(self) -> Tensor:
        """Return the reparameterized sample z = mean + sigma * noise, of shape (B, N, D)."""
        standard_deviation = (0.5 * self.log_variance).exp()
        return torch.addcmul(self.mean, standard_deviation, torch.randn_like(self.mean))

    def count_vectors(self) -> Tensor:
        """Return the number of vectors of each sentence, of shape (B,)."""
        return self.token_mask.sum(1)

    def compute_prior_kl_by_dimension(self) -> Tensor:
        """Return KL(self || N(0, I)) = (mean^2 + variance - log variance - 1) / 2, (B, N, D)."""
        return 0.5 * (self.mean.square() + self.log_variance.exp() - self.log_variance - 1)

    def compute_prior_kl(self) -> Tensor:
        """Return KL(self || N(0, I)), of shape (B,)."""
        return self._sum_by_sentence(self.compute_prior_kl_by_dimension())

    def compute_kl(self, other: DiagonalGaussian) -> Tensor:
        """Return KL(self || other), of shape (B,). Both must have the same shape."""
        log_ratio = self.log_variance - other.log_variance
        distance = (self.mean - other.mean).square() * (-other.log_variance).exp()
        return self._sum_by_sentence(0.5 * (log_ratio.exp() + distance - log_ratio - 1))

    def compute_log_density(self, z: Tensor) -> Tensor:
        """Return the log density at `z` (B, N, D), of shape (B,)."""
        distance = (z - self.mean).square() * (-self.log_variance).exp()
        return self._sum_by_sentence(-0.5 * (distance + self.log_variance + math.log(2 * math.pi)))

    def get_prior(self) -> DiagonalGaussian:
        """Return N(0, I) in the same shape."""
        zeros = torch.zeros_like(self.mean)
        return DiagonalGaussian(zeros, zeros, self.token_mask)

    def pool_vectors(self) -> DiagonalGaussian:
        """Return one vector per sentence, with the average mean and the average variance."""
        weights = (self.token_mask.to(self.mean.dtype) / self.count_vectors()[:, None])[:, :, None]
        mean = (self.mean * weights).sum(1, keepdim=True)
        variance = (self.log_variance.exp() * weights).sum(1, keepdim=True)
        return DiagonalGaussian(mean, variance.log(), self.token_mask.any(1, keepdim=True))

    def _sum_by_sentence(self, values: Tensor) -> Tensor:
        return (values.sum(2) * self.token_mask).sum(1)


def count_active_units(gaussian: DiagonalGaussian, threshold: float = 0.01) -> Tensor:
    """Count the dimensions whose mean has a variance above `threshold` (Burda et al. 2016)."""
    return (gaussian.mean.var(0, correction=0) > threshold).sum()


def compute_contrastive_loss(
    first: Tensor, second: Tensor, margin: float = 0.2, temperature: float = 0.05
) -> Tensor:
    """Return the summed InfoNCE loss on cosines, in both directions, of aligned rows (B, D).

    The positive's cosine is reduced by `margin`, because a batch holds few hard negatives.
    """
    first, second = (torch.nn.functional.normalize(rows, dim=1) for rows in (first, second))
    with disable_autocast(first):
        cosines = first @ second.T
    positives = torch.eye(len(first), dtype=cosines.dtype, device=cosines.device)
    logits = (cosines - margin * positives) / temperature
    return -(logits.log_softmax(0) + logits.log_softmax(1)).diagonal().sum()
