"""Plan a run and create its model directory, before any training."""

from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from pathlib import Path

from omegaconf import DictConfig

from vmt_fairseq.errors import Refusal
from vmt_fairseq.file_io import create_directory
from vmt_fairseq.inference.model_directory import (
    CHECKPOINT_DIRECTORY,
    WEIGHTS_FILE,
    ModelDirectory,
    copy_vocabulary,
)
from vmt_fairseq.text.manifest import DataManifest, ModelManifest, TrainingRequest
from vmt_fairseq.text.validation_split import TrainingFilter

from .flags import UserFlags, build_config, format_flags
from .initial_model import get_inherited_settings, validate_held_out_pairs
from .model_writer import describe_data
from .monolingual_budget import estimate_binarized_relevance, get_monolingual_settings
from .planner import Plan, PlanRequest, Settings, create_plan, get_initial_settings
from .profiler import TrainingProfiler, TrainingSetup


def create_run(
    data: str,
    directory: Path,
    request: TrainingRequest,
    user_flags: UserFlags,
    init: ModelDirectory | None,
    start_time: float,
    log_message: Callable[[str], None],
) -> ModelManifest:
    """Write `directory` with the vocabulary and the manifest of the planned run."""

    def build_profiling_config(settings: Settings) -> DictConfig:
        starting_weights = init and init.path / WEIGHTS_FILE
        additions = {"max_update": 1000, "finetune_from_model": starting_weights}
        return build_config(data, format_flags({**settings, **additions}), user_flags)

    minutes = request["minutes"]
    plan_request = _create_plan_request(minutes, user_flags, init)
    setup = TrainingSetup(build_profiling_config(get_initial_settings(plan_request)))
    data_directory = setup.task.data_directory
    data_manifest = DataManifest.load(data_directory)
    filters = [TrainingFilter.load(data_directory)]
    if init:
        filters.append(_load_initial_filter(init, setup, log_message))
    if user_flags.mono_ratio is None and user_flags.mono_scale is None:
        relevance = data_manifest.relevance if data_manifest else {}
        # Corpora that were binarized in another way have no stored estimate.
        if relevance.keys() != setup.get_statistics().monolingual.keys():
            relevance = estimate_binarized_relevance(setup)
        settings, messages = get_monolingual_settings(relevance)
        plan_request = replace(plan_request, settings={**plan_request.settings, **settings})
        for message in messages:
            log_message(message)
    base_manifest, length_ratio = describe_data(setup.task, setup.dataset.bitext)
    del setup

    profiler = TrainingProfiler(min(3 * minutes, 6 + minutes / 4, 20) if minutes else 2, start_time)
    plan = create_plan(
        plan_request, lambda settings: profiler.measure(build_profiling_config(settings))
    )
    architecture = user_flags.arch or str(plan.settings["arch"])
    _log_plan(plan, architecture, sorted(base_manifest.languages), log_message)
    manifest = base_manifest.convert(
        ModelManifest,
        request=request,
        flags=[*format_flags(plan.settings), *request["flags"]],
        architecture=architecture,
        updates=plan.updates,
        seconds=plan.seconds,
        length_ratio=length_ratio,
    )
    with create_directory(directory) as staging_directory:
        copy_vocabulary(data_directory, staging_directory, manifest.languages)
        (staging_directory / CHECKPOINT_DIRECTORY).mkdir()
        if known_filters := list(filter(None, filters)):
            reduce(TrainingFilter.union, known_filters).save(staging_directory)
        manifest.save(staging_directory)
    return manifest


def _create_plan_request(
    minutes: float | None, user_flags: UserFlags, init: ModelDirectory | None
) -> PlanRequest:
    if minutes and user_flags.max_update:
        raise Refusal("--minutes and --max-update both set the length of the run. Give one.")
    inherited = get_inherited_settings(init) if init else {}
    return PlanRequest(
        minutes=minutes,
        max_update=user_flags.max_update,
        architecture=user_flags.arch or (str(inherited["arch"]) if init else None),
        optimizer=user_flags.optimizer,
        has_batch_size=user_flags.batch_size is not None,
        has_mono_ratio=user_flags.mono_ratio is not None,
        uses_gpu=user_flags.uses_gpu,
        settings=inherited,
    )


def _load_initial_filter(
    init: ModelDirectory, setup: TrainingSetup, log_message: Callable[[str], None]
) -> TrainingFilter | None:
    if training_filter := TrainingFilter.load(init.path):
        validate_held_out_pairs(setup, init.path, training_filter)
    else:
        log_message(
            f"{init.path} has no record of its training pairs. The scores before and after are "
            "comparable only if it was not trained on the validation pairs."
        )
    return training_filter


def _log_plan(
    plan: Plan, architecture: str, languages: list[str], log_message: Callable[[str], None]
) -> None:
    statistics = plan.statistics
    counts = [f"{statistics.bitext.sentence_count} pairs"]
    for language in languages:
        corpus = statistics.monolingual.get(language)
        counts.append(f"{corpus.sentence_count if corpus else 'no'} monolingual {language} lines")
    log_message(f"using {', '.join(counts)}")
    for message in plan.messages:
        log_message(message)
    log_message(
        f"training {architecture} for {plan.updates} updates, about {plan.seconds / 60:.1f} minutes"
    )
