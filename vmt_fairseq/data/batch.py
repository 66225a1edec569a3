"""The input of one training step. All tokens are (B, T), padded on the right, and end in </s>."""

from dataclasses import dataclass
from typing import TypedDict

from torch import Tensor

from .language_set import Direction, Language


class PairSample(TypedDict):
    """The entries that are used of a batch from Fairseq's `LanguagePairDataset`."""

    id: Tensor
    net_input: dict[str, Tensor]
    target: Tensor


def get_tokens_by_language(sample: PairSample, direction: Direction) -> dict[Language, Tensor]:
    """Return both sides of `sample`, which is from a dataset in `direction`."""
    return {direction.source: sample["net_input"]["src_tokens"], direction.target: sample["target"]}


@dataclass(frozen=True)
class MonolingualBatch:
    language: Language
    tokens: Tensor  # what the decoder predicts
    encoder_input: Tensor  # the same sentences, possibly with noise


@dataclass(frozen=True)
class ParallelBatch:
    """Aligned sentences, which are translated in both directions."""

    source: MonolingualBatch
    target: MonolingualBatch


@dataclass(frozen=True)
class BackTranslatedBatch:
    """Real target sentences with sources that the model generated."""

    direction: Direction
    source_input: Tensor
    target_tokens: Tensor
    encodes_target: bool  # for the contrastive term


@dataclass(frozen=True)
class TrainingBatch:
    parallel: tuple[ParallelBatch, ...]
    monolingual: tuple[MonolingualBatch, ...] = ()
    back_translated: tuple[BackTranslatedBatch, ...] = ()

    @classmethod
    def from_pairs(cls, tokens: dict[Language, Tensor]) -> TrainingBatch:
        """Return one parallel batch without noise, from the aligned `tokens` of two languages."""
        ordered = sorted(tokens, key=lambda language: language.index)
        return cls(
            (ParallelBatch(*(MonolingualBatch(key, tokens[key], tokens[key]) for key in ordered)),)
        )
