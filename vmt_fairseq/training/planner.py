"""Select the architecture, the hyperparameters and the number of updates.

The planner reads neither data nor a clock. It is a function of the measurements that it is given.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

type Settings = Mapping[str, object]  # values of fairseq-train options, by field name

EPOCH_COUNT = 20  # A checkpoint follows each.
FIXED_SETTINGS: Settings = {
    "task": "variational_translation",
    "criterion": "variational_elbo",
    "lr_scheduler": "decay_to_zero",
    "max_tokens_valid": 6000,
    "eval_bleu": True,
    "best_checkpoint_metric": "bleu",
    "keep_last_epochs": 3,
    "log_format": "json",
}
PLANNED_OPTIONS = {
    *FIXED_SETTINGS,
    *("arch", "optimizer", "lr", "max_tokens", "max_update", "steps_per_epoch", "dropout"),
    *("validate_interval", "log_interval", "warmup_updates", "mono_ratio", "mono_scale"),
    *("impute_after", "kl_anneal"),
}

_SUFFICIENT_UPDATES = 2000  # Half of the time beyond these goes into larger batches.
_DEFAULT_CPU_MINUTES = 240  # the budget for choosing a model size without --minutes
# Until the bitext has had this many passes, it teaches more per minute than monolingual text.
_SUFFICIENT_PASSES = 15
_MIN_MONOLINGUAL_SCALE = 0.3
_MIN_GPU_TOKENS = 2000  # A smaller batch would take just as long.


@dataclass(frozen=True)
class SizePreset:
    architecture: str
    min_tokens: int  # of training text; four monolingual tokens count as one
    min_updates: int  # needed to overtake the previous size in the same time
    relative_cost: float  # of a CPU update, against the previous size
    max_tokens: int
    lr: float
    warmup_updates: int


_PRESETS = (
    SizePreset("vae_seq2seq_tiny", 0, 0, 1, 600, 0.02, 30),
    SizePreset("vae_seq2seq_deep", 200_000, 1500, 1.6, 600, 0.02, 30),
    SizePreset("vae_seq2seq_small", 3_000_000, 5000, 3, 700, 0.01, 100),
    SizePreset("vae_seq2seq", 30_000_000, 5000, 30, 4000, 0.005, 500),
)


@dataclass(frozen=True)
class PlanRequest:
    """What is decided before planning. None means that the planner decides."""

    minutes: float | None = None
    max_update: int | None = None
    architecture: str | None = None
    optimizer: str = "muon"
    has_batch_size: bool = False
    has_mono_ratio: bool = False
    uses_gpu: bool = False
    settings: Settings = field(default_factory=dict)  # from --init and from domain relevance


@dataclass(frozen=True)
class CorpusSize:
    sentence_count: int
    token_count: int  # of the longer side, for a bitext
    batch_count: int


@dataclass(frozen=True)
class CorpusStatistics:
    bitext: CorpusSize
    monolingual: Mapping[str, CorpusSize]  # by language, for those in use
    batches_per_update: int
    mono_ratio: float


@dataclass(frozen=True)
class StepTimings:
    """Durations in seconds."""

    denoising: float  # of an update before back-translation starts
    backtranslation: float  # of an update after that
    validation: float


@dataclass(frozen=True)
class Measurement:
    """The result of profiling one set of settings."""

    statistics: CorpusStatistics
    timings: StepTimings
    denoising_fraction: float = 0.0  # of the updates
    has_warmup: bool = True  # whether the scheduler takes --warmup-updates
    elapsed_seconds: float = 0.0  # since the command started


@dataclass(frozen=True)
class Plan:
    settings: Settings
    updates: int
    seconds: float  # expected duration
    statistics: CorpusStatistics
    messages: list[str]  # explain any reduction of the monolingual text


@dataclass(frozen=True)
class PlanCandidate:
    preset: SizePreset
    overrides: Settings


@dataclass(frozen=True)
class _RunLength:
    updates: int
    validation_count: int
    seconds: float


def get_initial_settings(request: PlanRequest) -> Settings:
    """Return the settings that `create_plan` measures first."""
    return _get_settings(request, _get_initial_candidate(request))


def create_plan(request: PlanRequest, measure: Callable[[Settings], Measurement]) -> Plan:
    """Refine the settings step by step, calling `measure` after each change."""
    candidate = _get_initial_candidate(request)
    measurement = measure(_get_settings(request, candidate))
    for preset in () if request.architecture else _PRESETS[1:]:
        if not _is_preset_affordable(preset, request, measurement):
            break
        candidate = replace(candidate, preset=preset)
        measurement = measure(_get_settings(request, candidate))

    if max_tokens := _get_larger_batch_size(request, candidate.preset, measurement):
        candidate = replace(candidate, overrides={**candidate.overrides, "max_tokens": max_tokens})
        measurement = measure(_get_settings(request, candidate))

    messages = []
    passes = _count_passes(measurement.statistics, _get_run_length(request, measurement).updates)
    scale = max(_MIN_MONOLINGUAL_SCALE, passes / _SUFFICIENT_PASSES)
    is_ratio_open = measurement.statistics.monolingual and not request.has_mono_ratio
    if request.minutes and is_ratio_open and scale < 0.9:
        previous_ratio = measurement.statistics.mono_ratio
        ratio = round(scale * previous_ratio, 2)
        messages.append(
            f"--minutes {request.minutes:g} would allow only {passes:.1f} passes over the bitext: "
            f"using --mono-ratio {ratio:g}, not {previous_ratio:g}. Give more time, or that flag, "
            "to use more monolingual text."
        )
        candidate = replace(candidate, overrides={**candidate.overrides, "mono_ratio": ratio})
        measurement = measure(_get_settings(request, candidate))

    length = _get_run_length(request, measurement)
    schedule = _get_schedule(candidate.preset, measurement, length)
    settings = {**_get_settings(request, candidate), **schedule}
    return Plan(settings, length.updates, length.seconds, measurement.statistics, messages)


def _get_initial_candidate(request: PlanRequest) -> PlanCandidate:
    presets = {preset.architecture: preset for preset in _PRESETS}
    return PlanCandidate(presets.get(request.architecture or "", _PRESETS[0]), request.settings)


def _get_settings(request: PlanRequest, candidate: PlanCandidate) -> Settings:
    preset = candidate.preset
    return {
        "arch": request.architecture or preset.architecture,
        **FIXED_SETTINGS,
        "optimizer": request.optimizer,
        "lr": preset.lr if request.optimizer == "muon" else preset.lr / 10,
        "max_tokens": max(preset.max_tokens, _MIN_GPU_TOKENS * request.uses_gpu),
        **candidate.overrides,
    }


def _is_preset_affordable(preset: SizePreset, request: PlanRequest, current: Measurement) -> bool:
    """Whether there is enough text and time for `preset`, the size after the `current` one."""
    statistics = current.statistics
    monolingual_tokens = sum(corpus.token_count for corpus in statistics.monolingual.values())
    token_count = 2 * statistics.bitext.token_count + monolingual_tokens / 4
    minutes = request.minutes or (math.inf if request.uses_gpu else _DEFAULT_CPU_MINUTES)
    cost = 2 if request.uses_gpu else preset.relative_cost
    updates = min(
        60 * minutes / (cost * current.timings.backtranslation), request.max_update or math.inf
    )
    return token_count >= preset.min_tokens and updates >= preset.min_updates


def _get_larger_batch_size(
    request: PlanRequest, preset: SizePreset, measurement: Measurement
) -> int | None:
    """A larger batch has less gradient noise, and amortizes the optimizer over more tokens."""
    # GPU batches are large already, and memory may allow no more.
    if not request.minutes or request.has_batch_size or request.uses_gpu:
        return None
    factor = min(4, math.sqrt(_get_run_length(request, measurement).updates / _SUFFICIENT_UPDATES))
    return int(round(factor * preset.max_tokens, -2)) if factor >= 1.2 else None


def _get_run_length(request: PlanRequest, measurement: Measurement) -> _RunLength:
    timings, statistics = measurement.timings, measurement.statistics
    fraction = measurement.denoising_fraction
    update_seconds = fraction * timings.denoising + (1 - fraction) * timings.backtranslation
    final_seconds = 3 * timings.validation + 2  # to select and export the weights

    def count_validations(total_seconds: float) -> int:
        """Return the largest divisor of EPOCH_COUNT that takes under 2.5% of the time."""
        counts = (n for n in (2, 4, 5, 10) if n * timings.validation < total_seconds / 40)
        return max(counts, default=1)

    if not (updates := request.max_update):
        if request.minutes:
            seconds = 60 * request.minutes - measurement.elapsed_seconds
            seconds -= final_seconds + count_validations(seconds) * timings.validation
            target = 0.97 * seconds / update_seconds
        else:
            monolingual = (10 * corpus.batch_count for corpus in statistics.monolingual.values())
            batch_count = max([40 * statistics.bitext.batch_count, *monolingual])
            target = min(100_000, max(400, batch_count / statistics.batches_per_update))
        updates = EPOCH_COUNT * max(1, int(target / EPOCH_COUNT))
    validation_count = count_validations(updates * update_seconds)
    seconds = updates * update_seconds + validation_count * timings.validation + final_seconds
    return _RunLength(updates, validation_count, seconds)


def _count_passes(statistics: CorpusStatistics, updates: int) -> float:
    return updates * statistics.batches_per_update / statistics.bitext.batch_count


def _get_schedule(preset: SizePreset, measurement: Measurement, length: _RunLength) -> Settings:
    statistics, updates_per_epoch = measurement.statistics, math.ceil(length.updates / EPOCH_COUNT)
    # The bitext is overfitted sooner with more passes, and without monolingual text.
    passes = _count_passes(statistics, length.updates) * (1 if statistics.monolingual else 4)
    settings: dict[str, object] = {
        "max_update": length.updates,
        "steps_per_epoch": updates_per_epoch * statistics.batches_per_update,
        "validate_interval": EPOCH_COUNT // length.validation_count,
        "log_interval": max(1, min(50, updates_per_epoch // 2)),
        "dropout": round(min(0.3, max(0.05, 0.1 * math.sqrt(passes / 25))), 2),
    }
    if measurement.has_warmup:
        settings["warmup_updates"] = min(preset.warmup_updates, length.updates // 5)
    return settings
