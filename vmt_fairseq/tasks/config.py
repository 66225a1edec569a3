"""The options of `variational_translation`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, List

from fairseq.dataclass import ChoiceEnum
from fairseq.tasks.translation import TranslationConfig
from omegaconf import II

from vmt_fairseq.data.corpus_loader import CorpusConfig
from vmt_fairseq.data.data_directory import get_shards
from vmt_fairseq.errors import Refusal
from vmt_fairseq.options import define_option, get_flag, validate_range
from vmt_fairseq.text.languages import resolve_language

Precision: Any = ChoiceEnum(["auto", "fp32"])

DENOISING_FRACTION = 0.4  # of the updates, before back-translation starts
_UNSUPPORTED_OPTIONS = (
    "left_pad_source",
    "left_pad_target",
    "load_alignments",
    "truncate_source",
    "num_batch_buckets",
)


@dataclass
class VariationalTaskConfig(TranslationConfig):
    left_pad_source: bool = define_option(False, "unsupported: each sentence is also a target")
    mono_ratio: float = define_option(
        1.6, "token budget of each monolingual corpus, relative to --max-tokens"
    )
    mono_scale: str = define_option("", "factors on that budget by language, as in de=0.5,en=1")
    steps_per_epoch: int = define_option(0, "batches per epoch; 0 is one pass over the bitext")

    mono_mask: float = define_option(0.25, "probability of masking a monolingual input token")
    mono_drop: float = define_option(0.1, "probability of dropping a monolingual input token")
    mono_shuffle: int = define_option(2, "maximum distance that a monolingual input token is moved")
    pair_mask: float = define_option(0.05, "probability of masking an input token of a pair")

    impute_after: int | None = define_option(
        None, "updates before back-translation starts (default: 0.4 of --max-update)"
    )
    impute_interval: int = define_option(
        32, "number of updates whose text is back-translated together"
    )
    impute_temperature: float = define_option(
        0.0, "sampling temperature of back-translation; 0 is greedy"
    )
    impute_length_ratio: float = define_option(
        1.3, "maximum length of a back-translation, relative to the expected length"
    )
    mono_share: float = define_option(
        0.1, "fraction of the monolingual budget that is still denoised during back-translation"
    )

    precision: Precision = define_option(
        "auto", "auto multiplies matrices in bfloat16 where the hardware supports it"
    )

    max_tokens: int | None = II("dataset.max_tokens")
    batch_size: int | None = II("dataset.batch_size")
    max_update: int = II("optimization.max_update")
    update_freq: List[int] = II("optimization.update_freq")
    seed: int = II("common.seed")
    amp: bool = II("common.amp")
    ddp_backend: str = II("distributed_training.ddp_backend")
    post_process: str | None = II("common_eval.post_process")
    best_checkpoint_metric: str = II("checkpoint.best_checkpoint_metric")


def validate_task_config(cfg: VariationalTaskConfig) -> None:
    validate_range(cfg, ["mono_mask", "mono_drop", "pair_mask", "mono_share"], 0, 1)
    counts = ["steps_per_epoch", "mono_shuffle", "impute_after", "seed"]
    validate_range(cfg, [*counts, "mono_ratio", "impute_temperature", "impute_length_ratio"], 0)
    validate_range(cfg, ["impute_interval", "max_tokens", "batch_size"], 1)
    if given := [get_flag(name) for name in _UNSUPPORTED_OPTIONS if getattr(cfg, name)]:
        raise Refusal(f"--task variational_translation does not support {', '.join(given)}.")
    if str(cfg.ddp_backend) == "fully_sharded":
        raise Refusal(
            "--ddp-backend must be pytorch_ddp or legacy_ddp, but is fully_sharded: "
            "back-translation, validation BLEU and Muon need whole weights on every rank."
        )
    if cfg.upsample_primary > 1:
        raise Refusal("--upsample-primary is unsupported. Balance the corpora with --mono-ratio.")


def create_corpus_config(cfg: VariationalTaskConfig, languages: Sequence[str]) -> CorpusConfig:
    scales = _parse_monolingual_scales(cfg.mono_scale, languages)
    return CorpusConfig(
        shards=get_shards(cfg.data),
        dataset_impl=cfg.dataset_impl,
        max_length=min(cfg.max_source_positions, cfg.max_target_positions),
        max_tokens=cfg.max_tokens,
        max_sentences=cfg.batch_size,
        monolingual_ratios={code: cfg.mono_ratio * scale for code, scale in scales.items()},
        steps_per_epoch=cfg.steps_per_epoch,
        seed=cfg.seed,
    )


def _parse_monolingual_scales(text: str, languages: Sequence[str]) -> dict[str, float]:
    scales = dict.fromkeys(languages, 1.0)
    for item in filter(None, text.split(",")):
        label, _, value = item.partition("=")
        language = resolve_language(label, languages)
        if not language or not re.fullmatch(r"\d*\.?\d+", value):
            raise Refusal(
                f"--mono-scale must list LANG=FACTOR for any of {', '.join(languages)}, "
                f"but is {text!r}."
            )
        scales[language] = float(value)
    return scales
