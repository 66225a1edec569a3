"""Load the training corpora of one epoch."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from fairseq.data import Dictionary, FairseqDataset

from vmt_fairseq.errors import Refusal
from vmt_fairseq.text.manifest import DataManifest

from .batch_sampler import BucketBatchSampler
from .data_directory import load_bitext, load_dataset, validate_dictionary
from .dictionary_check import fits_dictionary_counts, has_foreign_token_ids
from .language_set import Direction, Language, LanguageSet
from .round_robin_dataset import RoundRobinDataset

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class CorpusConfig:
    shards: Sequence[Path]  # The bitext is in the first; monolingual text rotates through all.
    dataset_impl: str | None
    max_length: int
    max_tokens: int | None  # of a bitext batch
    max_sentences: int | None
    monolingual_ratios: Mapping[str, float]  # each language's budget, relative to the bitext's
    steps_per_epoch: int  # 0 for one pass over the bitext
    seed: int


class CorpusLoader:
    """Stream 0 is the bitext's, and stream 1 + i the monolingual text's of the language i."""

    def __init__(self, config: CorpusConfig, languages: LanguageSet) -> None:
        self._config, self._languages = config, languages

    def load_bitext(self, split: str) -> BucketBatchSampler:
        """Return the batches of the bitext, in the order of `LanguageSet.bitext_direction`."""
        config, direction = self._config, self._languages.bitext_direction
        sides = load_bitext(config.shards[0], split, direction, config.dataset_impl)
        if not (sampler := self._create_sampler(list(sides.values()), 1, stream_index=0)):
            raise Refusal(
                f"every pair has more than {config.max_length} tokens. "
                "Raise --max-source-positions and --max-target-positions."
            )
        return sampler

    def load_training_dataset(self, split: str, epoch: int) -> RoundRobinDataset:
        """Return the bitext with the monolingual text of the shard of `epoch`."""
        config = self._config
        shard = config.shards[(epoch - 1) % len(config.shards)]
        bitext, monolingual = self.load_bitext(split), {}
        logger.info(f"bitext: {bitext}")
        for language, bitext_side in zip(
            self._languages.bitext_direction, bitext.datasets, strict=True
        ):
            validate_dictionary(shard, language)
            prefix = shard / f"{split}.{language.code}-None.{language.code}"
            ratio = config.monolingual_ratios[language.code]
            dataset = (
                load_dataset(prefix, language.dictionary, config.dataset_impl) if ratio else None
            )
            if dataset and (sampler := self._create_sampler([dataset], ratio, 1 + language.index)):
                _validate_token_ids(dataset, bitext_side, language, prefix)
                monolingual[language] = sampler
            logger.info(f"monolingual {language.code}: {monolingual.get(language, 'none')}")
        step_count = config.steps_per_epoch or len(bitext)
        return RoundRobinDataset(bitext, monolingual, step_count, len(config.shards))

    def _create_sampler(
        self, datasets: Sequence[FairseqDataset], ratio: float, stream_index: int
    ) -> BucketBatchSampler:
        config = self._config
        max_tokens, max_sentences = (
            limit and math.ceil(limit * ratio)
            for limit in (config.max_tokens, config.max_sentences)
        )
        seed = config.seed, stream_index
        return BucketBatchSampler(
            datasets, self._languages.pad_id, config.max_length, max_tokens, max_sentences, seed
        )


def compute_length_ratio(
    bitext: BucketBatchSampler, languages: LanguageSet, direction: Direction
) -> float:
    """Return the target tokens per source token of `direction` in `bitext`."""
    sides = dict(zip(languages.bitext_direction, bitext.datasets, strict=True))
    source_count, target_count = (np.sum(sides[each].sizes, dtype=np.int64) for each in direction)
    return float(target_count / source_count)


def _validate_token_ids(
    dataset: FairseqDataset, bitext_side: FairseqDataset, language: Language, prefix: Path
) -> None:
    manifest, dictionary_path = (
        DataManifest.load(prefix.parent),
        prefix.with_name(f"dict.{language.code}.txt"),
    )
    # Each shard's dictionary has its own counts.
    is_listed = manifest and f"mono {language.code}" in manifest.corpora
    if is_listed and fits_dictionary_counts(dataset, Dictionary.load(str(dictionary_path))):
        return
    if has_foreign_token_ids(dataset, bitext_side, language.dictionary.eos()):
        raise Refusal(
            f"{prefix} was binarized with another dictionary, or is not {language.code} text: its "
            "token sequences are unrelated to the bitext's. Binarize it with --srcdict and the "
            "bitext's dictionary."
        )
