"""The cross-entropy of all predictions of a step, with one fused call for each embedding matrix."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from vmt_fairseq.data.language_set import Language, LanguageSet
from vmt_fairseq.models.encoder_decoder import LatentDecoder
from vmt_fairseq.models.output import ModelOutput, Prediction
from vmt_fairseq.modules.cross_entropy import compute_cross_entropy
from vmt_fairseq.modules.sampled_softmax import sample_vocabulary

from .config import LossWeights


class SentenceScores(NamedTuple):
    nll: Tensor  # (B,), without label smoothing or gradient
    token_counts: Tensor  # (B,)


@dataclass(frozen=True)
class ReconstructionOutput:
    loss: Tensor | float  # weighted and smoothed, including the consistency term
    scores: Mapping[Prediction, SentenceScores]  # for all but second translations
    consistency_kl: Tensor | float


class _PredictionGroup(NamedTuple):
    """One prediction, or two of the same targets that the consistency term compares."""

    predictions: Sequence[Prediction]
    weight: float


class ReconstructionLoss:
    def __init__(self, languages: LanguageSet) -> None:
        self._pad_id = languages.pad_id
        # The proposal of the sampled softmax: the square root of each token's add-one count.
        self._importance: dict[Language, Tensor] = {
            language: (torch.tensor(language.dictionary.count) + 1.0).sqrt()
            for language in languages
        }

    def __call__(
        self, decoder: LatentDecoder, output: ModelOutput, weights: LossWeights, is_training: bool
    ) -> ReconstructionOutput:
        loss: Tensor | float = 0.0
        consistency_kl: Tensor | float = 0.0
        scores: dict[Prediction, SentenceScores] = {}
        for embedding_weight, groups in _group_by_embedding(decoder, output, weights).items():
            result = self._score_groups(groups, embedding_weight, weights, is_training)
            loss, consistency_kl = loss + result.loss, consistency_kl + result.consistency_kl
            scores |= result.scores
        return ReconstructionOutput(loss, scores, consistency_kl)

    def _score_groups(
        self,
        groups: Sequence[_PredictionGroup],
        embedding_weight: Tensor,
        weights: LossWeights,
        is_training: bool,
    ) -> ReconstructionOutput:
        features, targets, token_weights = [], [], []
        dtype = torch.promote_types(embedding_weight.dtype, torch.float32)
        for predictions, weight in groups:
            # The K predictions of a token are adjacent rows: (B, T, K, C) and (B, T, K).
            features.append(torch.stack([each.features for each in predictions], 2).flatten(0, 2))
            targets.append(predictions[0].targets[:, :, None].expand(-1, -1, len(predictions)))
            token_mask = targets[-1].ne(self._pad_id).flatten()
            token_weights.append(weight / len(predictions) * token_mask.to(dtype))
        pair_count = sum(part.numel() // 2 for part in targets if part.size(2) == 2)
        flat_targets = torch.cat([part.flatten() for part in targets])
        vocabulary_sample = None
        # Sample the softmax only on a CPU: its data-dependent size forces a CUDA synchronization.
        if is_training and embedding_weight.is_cpu:
            importance = self._importance[groups[0].predictions[0].language]
            vocabulary_sample = sample_vocabulary(flat_targets, importance, weights.softmax_share)
        result = compute_cross_entropy(
            torch.cat(features), embedding_weight, flat_targets, torch.cat(token_weights),
            weights.label_smoothing, pair_count, weights.consistency_weight, vocabulary_sample,
        )  # fmt: skip
        token_mask = flat_targets.ne(self._pad_id)
        nlls = (result.nll * token_mask).split([part.numel() for part in targets])
        scores = {
            group.predictions[0]: SentenceScores(
                nll.view_as(part)[:, :, 0].sum(1), part[:, :, 0].ne(self._pad_id).sum(1)
            )
            for group, part, nll in zip(groups, targets, nlls, strict=True)
        }
        consistency_kl = (result.consistency_kl * token_mask[: 2 * pair_count : 2]).sum()
        return ReconstructionOutput(result.loss, scores, consistency_kl)


def _group_by_embedding(
    decoder: LatentDecoder, output: ModelOutput, weights: LossWeights
) -> dict[Tensor, list[_PredictionGroup]]:
    """Consistency pairs come first in each list, as `compute_cross_entropy` requires."""
    groups: dict[Tensor, list[_PredictionGroup]] = defaultdict(list)

    def add_group(weight: float, *optional_predictions: Prediction | None) -> None:
        if predictions := list(filter(None, optional_predictions)):
            members = groups[decoder.get_embedding_weight(predictions[0].language)]
            members.insert(
                0 if len(predictions) == 2 else len(members), _PredictionGroup(predictions, weight)
            )

    for direction in output.directions:
        add_group(weights.tr_weight, direction.translation, direction.second_translation)
        add_group(weights.ae_weight, direction.reconstruction)
    for monolingual in output.monolingual:
        add_group(weights.mono_weight, monolingual.reconstruction)
    for back_translated in output.back_translated:
        add_group(weights.imputed_weight, back_translated.translation)
    return groups
