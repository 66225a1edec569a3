"""Build a step's `TrainingBatch`: select rows, add noise, and add back-translated pairs."""

import math
import time
from dataclasses import replace

from fairseq.logging import metrics
from torch import Tensor

from vmt_fairseq.criterions.config import LossWeights
from vmt_fairseq.data.batch import (
    BackTranslatedBatch,
    MonolingualBatch,
    ParallelBatch,
    TrainingBatch,
)
from vmt_fairseq.data.language_set import LanguageSet
from vmt_fairseq.data.noising import InputNoise
from vmt_fairseq.data.round_robin_dataset import RoundRobinDataset, StepSample
from vmt_fairseq.models.variational import VariationalModel
from vmt_fairseq.modules.device_utils import get_device

from .backtranslation import BackTranslationSource, OnlineBackTranslator, create_sources
from .config import DENOISING_FRACTION, VariationalTaskConfig


class BatchBuilder:
    def __init__(
        self, cfg: VariationalTaskConfig, languages: LanguageSet, total_updates: int
    ) -> None:
        self._languages, self._seed, self._denoised_fraction = languages, cfg.seed, cfg.mono_share
        self._pair_noise = InputNoise(
            languages.pad_id, languages.eos_id, languages.unk_id, cfg.pair_mask
        )
        self._monolingual_noise = replace(
            self._pair_noise,
            mask_probability=cfg.mono_mask,
            drop_probability=cfg.mono_drop,
            max_shuffle_distance=cfg.mono_shuffle,
        )
        default_start = int(DENOISING_FRACTION * total_updates)
        self._backtranslation_start = (
            default_start if cfg.impute_after is None else cfg.impute_after
        )
        self.back_translator = OnlineBackTranslator(cfg)
        # Each shard is another dataset. Its sources are costly, so they are created at first use.
        self._sources_dataset: RoundRobinDataset | None = None
        self._sources: list[BackTranslationSource] = []

    def build_batch(
        self,
        sample: StepSample,
        dataset: RoundRobinDataset,
        model: VariationalModel,
        weights: LossWeights,
    ) -> TrainingBatch:
        """Convert `sample`, an item of `dataset`, into the inputs that `weights` require."""
        is_back_translating = (
            bool(weights.imputed_weight) and model.num_updates >= self._backtranslation_start
        )
        sides = [
            MonolingualBatch(
                language, tokens, tokens if weights.is_exact else self._pair_noise(tokens)
            )
            for language, tokens in zip(
                self._languages.bitext_direction, sample["parallel"], strict=True
            )
        ]
        monolingual = []
        for code, tokens in sample["monolingual"].items():
            row_count = math.ceil(
                len(tokens) * (self._denoised_fraction if is_back_translating else 1)
            )
            if row_count and weights.mono_weight:
                tokens = tokens[:row_count]
                encoder_input = (
                    tokens
                    if weights.is_exact
                    else self._tag_synthetic(self._monolingual_noise(tokens))
                )
                monolingual.append(MonolingualBatch(self._languages[code], tokens, encoder_input))
        back_translated = []
        if is_back_translating and dataset.monolingual:
            back_translated = self._back_translate(dataset, model, bool(weights.contrastive_weight))
        return TrainingBatch((ParallelBatch(*sides),), tuple(monolingual), tuple(back_translated))

    def _back_translate(
        self, dataset: RoundRobinDataset, model: VariationalModel, encodes_target: bool
    ) -> list[BackTranslatedBatch]:
        if dataset is not self._sources_dataset:
            self._sources_dataset, self._sources = (
                dataset,
                create_sources(dataset, self._languages, self._seed),
            )
        start_time = time.perf_counter()
        step = self.back_translator.take_step(model, self._sources)
        metrics.log_scalar_sum("draw_wall", time.perf_counter() - start_time, priority=801, round=1)
        directions = {direction.target.index: direction for direction in self._languages.directions}
        device = get_device(model)
        return [
            BackTranslatedBatch(
                directions[language_index],
                self._tag_synthetic(self._pair_noise(generated.to(device))),
                real.to(device),
                encodes_target,
            )
            for language_index, (generated, real) in step.items()
        ]

    def _tag_synthetic(self, tokens: Tensor) -> Tensor:
        """End noised and generated inputs in <s>, to distinguish them from real sources."""
        return tokens.masked_fill(tokens.eq(self._languages.eos_id), self._languages.bos_id)
