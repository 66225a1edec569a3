"""Online back-translation: pair monolingual sentences with the model's translations of them."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypedDict

import numpy as np
import torch
from torch import Tensor, distributed

from vmt_fairseq.data.batch_sampler import BucketBatchSampler
from vmt_fairseq.data.collation import group_by_length, pad_sentences
from vmt_fairseq.data.corpus_loader import compute_length_ratio
from vmt_fairseq.data.language_set import Direction, Language, LanguageSet
from vmt_fairseq.data.round_robin_dataset import RoundRobinDataset
from vmt_fairseq.data.token_statistics import compute_token_frequencies, select_language_tokens
from vmt_fairseq.generation.sampling import LengthLimit, translate_tokens
from vmt_fairseq.models.variational import VariationalModel
from vmt_fairseq.modules.device_utils import get_device

from .config import VariationalTaskConfig
from .out_of_memory import create_out_of_memory_error, is_out_of_memory

logger = logging.getLogger(__name__)

# By the index of the real sentences' language: the generated and the real tokens, each (B, T).
# Checkpoints store these, so they are builtin containers.
type PendingStep = dict[int, list[Tensor]]

_MAX_DECODING_TOKENS = 12_000
_DECODING_TOKENS_PER_TRAINING_TOKEN = 20  # Decoding stores no activations for a backward pass.
_LENGTH_OFFSET = 3


class BackTranslatorState(TypedDict):
    drawn: int  # batches taken from each corpus so far, by all ranks together
    pending: list[list[PendingStep]]  # by rank


@dataclass(frozen=True)
class BackTranslationSource:
    """Monolingual text in the source language of `direction`."""

    direction: Direction
    sampler: BucketBatchSampler
    length_ratio: float  # expected output tokens per input token
    allowed_token_ids: Tensor | None  # for the output; None allows all


def create_sources(
    dataset: RoundRobinDataset, languages: LanguageSet, seed: int
) -> list[BackTranslationSource]:
    """Return a source for each monolingual corpus of `dataset`, with its own random stream."""
    frequencies: dict[Language, Tensor] = {}
    if dataset.monolingual and languages.has_joined_dictionary:
        for language, side in zip(languages.bitext_direction, dataset.bitext.datasets, strict=True):
            monolingual = (
                dataset.monolingual[language].datasets if language in dataset.monolingual else ()
            )
            frequencies[language] = compute_token_frequencies(
                [side, *monolingual], len(language.dictionary)
            )
    sources = []
    for direction in languages.directions:
        source, target = direction
        if source not in dataset.monolingual:
            continue
        # With the whole vocabulary, the model copies difficult words and then trains on the copies.
        allowed_token_ids = None
        if frequencies:
            symbols = target.dictionary.symbols
            allowed_token_ids = select_language_tokens(
                frequencies[target], frequencies[source], symbols
            )
        # The streams of `CorpusLoader` come first.
        sampler = dataset.monolingual[source].copy_with_seed(
            (seed, 1 + len(languages) + source.index)
        )
        length_ratio = compute_length_ratio(dataset.bitext, languages, direction)
        sources.append(BackTranslationSource(direction, sampler, length_ratio, allowed_token_ids))
    return sources


class OnlineBackTranslator:
    """Generates the pairs of many steps at once, as decoding is efficient only in large batches.

    Every rank consumes one step's pairs in every step, so all ranks run out together. Each keeps a
    copy of the other ranks' pending pairs, because only rank 0 writes checkpoints.
    """

    def __init__(self, cfg: VariationalTaskConfig) -> None:
        self._step_count = cfg.impute_interval * cfg.update_freq[0]
        self._temperature, self._max_length_ratio = cfg.impute_temperature, cfg.impute_length_ratio
        self.max_tokens = _MAX_DECODING_TOKENS  # of a decoding batch
        if cfg.max_tokens:
            self.max_tokens = min(
                self.max_tokens, _DECODING_TOKENS_PER_TRAINING_TOKEN * cfg.max_tokens
            )
        self._consumed_count = 0
        self._pending: list[list[PendingStep]] = [[]]

    def state_dict(self) -> BackTranslatorState:
        return BackTranslatorState(drawn=self._consumed_count, pending=self._pending)

    def load_state_dict(self, state: BackTranslatorState) -> None:
        self._consumed_count, self._pending = state["drawn"], state["pending"]

    def take_step(
        self, model: VariationalModel, sources: Sequence[BackTranslationSource]
    ) -> PendingStep:
        """Return this rank's pairs for the next step, and generate more if none are pending."""
        is_distributed = distributed.is_initialized()
        rank, world_size = (
            (distributed.get_rank(), distributed.get_world_size()) if is_distributed else (0, 1)
        )
        if len(self._pending) != world_size or not self._pending[rank]:
            start, self._consumed_count = (
                self._consumed_count,
                self._consumed_count + self._step_count * world_size,
            )
            batch_numbers = range(start + rank, self._consumed_count, world_size)
            model.eval()
            batches = {
                source.direction.source.index: self._generate_batches(model, source, batch_numbers)
                for source in sources
            }
            model.train()
            steps = [{key: batches[key][i] for key in batches} for i in range(self._step_count)]
            self._pending = [steps] * world_size
            if is_distributed:
                distributed.all_gather_object(self._pending, steps)
        return [steps.pop() for steps in self._pending][rank]

    def _generate_batches(
        self, model: VariationalModel, source: BackTranslationSource, batch_numbers: range
    ) -> list[list[Tensor]]:
        sentences = [
            row for number in batch_numbers for row in source.sampler.get_sentences(number)[0]
        ]
        while (pairs := self._translate_sentences(model, source, sentences)) is None:
            self.max_tokens //= 2
            if self.max_tokens < max(map(len, sentences)):
                raise create_out_of_memory_error("back-translating")
            logger.warning(f"out of memory: back-translating {self.max_tokens} tokens at a time")
        # Batch again, now that both lengths are known.
        pairs.sort(key=lambda pair: max(len(pair[0]) / source.length_ratio, len(pair[1])))
        boundaries = _partition_evenly([len(real) for _, real in pairs], self._step_count)
        return [
            [
                pad_sentences(side, source.sampler.pad_id)
                for side in zip(*pairs[boundaries[index] : boundaries[index + 1]], strict=True)
            ]
            for index in torch.randperm(self._step_count).tolist()
        ]

    def _translate_sentences(
        self, model: VariationalModel, source: BackTranslationSource, sentences: Sequence[Tensor]
    ) -> list[tuple[Tensor, Tensor]] | None:
        """Return (translation, sentence) pairs, or None if a batch does not fit in memory."""
        translator = model.bind_direction(source.direction)
        length_limit = LengthLimit(self._max_length_ratio * source.length_ratio, _LENGTH_OFFSET)
        pairs: list[tuple[Tensor, Tensor]] = []
        for indices in group_by_length(list(map(len, sentences)), self.max_tokens):
            batch = [sentences[index] for index in indices]
            try:
                tokens = pad_sentences(batch, source.sampler.pad_id).to(get_device(model))
                translations = translate_tokens(
                    translator, tokens, length_limit, self._temperature, source.allowed_token_ids
                )
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
                return None
            pairs += zip(translations, batch, strict=True)
        return pairs


def _partition_evenly(lengths: Sequence[int], part_count: int) -> list[int]:
    """Return the boundaries of `part_count` non-empty runs of `lengths` with about equal sums."""
    cumulative, part_numbers = np.cumsum(lengths), np.arange(1, part_count)
    ideal = np.searchsorted(cumulative, cumulative[-1] * part_numbers / part_count)
    # A boundary's excess over its part number never decreases, so each part has at least one item.
    excess = np.maximum.accumulate(ideal - part_numbers).clip(0, len(lengths) - part_count)
    return [0, *(part_numbers + excess), len(lengths)]
