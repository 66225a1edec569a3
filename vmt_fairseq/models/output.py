"""The distributions of one training step, in the structure of its `TrainingBatch`."""

from collections.abc import Iterator
from dataclasses import dataclass

from torch import Tensor

from vmt_fairseq.data.language_set import Direction, Language
from vmt_fairseq.modules.gaussian import DiagonalGaussian


@dataclass(frozen=True, eq=False)
class Prediction:
    """p(targets | z) = softmax(features @ embedding_weight.T), for one sample of z."""

    language: Language
    targets: Tensor  # (B, T), padded on the right
    features: Tensor  # (B, T, C)


@dataclass(frozen=True)
class DirectionOutput:
    """One direction of a `ParallelBatch`."""

    direction: Direction
    posterior: DiagonalGaussian  # q(z | source)
    translation: Prediction
    second_translation: Prediction | None  # from another sample of z, for the consistency term
    reconstruction: Prediction | None  # of the first rows of the source


@dataclass(frozen=True)
class ParallelOutput:
    forward: DirectionOutput
    backward: DirectionOutput

    def __iter__(self) -> Iterator[DirectionOutput]:
        return iter((self.forward, self.backward))


@dataclass(frozen=True)
class MonolingualOutput:
    posterior: DiagonalGaussian
    reconstruction: Prediction


@dataclass(frozen=True)
class BackTranslatedOutput:
    posterior: DiagonalGaussian  # q(z | generated source)
    target_posterior: DiagonalGaussian | None  # q(z | real target)
    translation: Prediction


@dataclass(frozen=True)
class ModelOutput:
    parallel: tuple[ParallelOutput, ...]
    monolingual: tuple[MonolingualOutput, ...]
    back_translated: tuple[BackTranslatedOutput, ...]

    @property
    def directions(self) -> list[DirectionOutput]:
        """Both directions of every parallel batch."""
        return [direction for pair in self.parallel for direction in pair]

    @property
    def posteriors(self) -> list[DiagonalGaussian]:
        """The posterior of every encoder input."""
        posteriors = [each.posterior for each in self.directions]
        posteriors += [each.posterior for each in self.monolingual]
        for each in self.back_translated:
            posteriors += filter(None, (each.posterior, each.target_posterior))
        return posteriors
