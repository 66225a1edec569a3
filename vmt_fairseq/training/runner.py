"""Start or resume a `vmt train` run, and leave a model directory."""

import copy
import os
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import filelock
from omegaconf import DictConfig

from vmt_fairseq.data.data_directory import get_shards, hash_data_files
from vmt_fairseq.errors import Refusal
from vmt_fairseq.file_io import hash_file, validate_output_directory, write_atomically
from vmt_fairseq.inference.model_directory import (
    CHECKPOINT_DIRECTORY,
    LOG_FILE,
    WEIGHTS_FILE,
    ModelDirectory,
    import_user_directory,
)
from vmt_fairseq.text.manifest import Manifest, ModelManifest, TrainingRequest
from vmt_fairseq.training_log import format_bleu_scores

from .checkpoint_selection import (
    INITIAL_CANDIDATE,
    Selection,
    get_completed_updates,
    redact_checkpoints,
    save_final_model,
)
from .flags import UserFlags, build_config, get_planned_flags
from .launcher import LogConfig, defer_signals, run_training
from .new_run import create_run
from .redaction import PATH_PLACEHOLDER, get_flag_value, redact_flags

_INITIAL_WEIGHTS = "initial.pt"  # a copy of those of --init, among the checkpoints


@dataclass(frozen=True)
class TrainingCommand:
    data: str  # one directory, or several separated by colons
    output_directory: Path
    minutes: float | None
    init: Path | None
    flags: Sequence[str]  # for fairseq-train


def train_model(
    command: TrainingCommand, log_message: Callable[[str], None], start_time: float
) -> int:
    """Start the run, or resume it if the output directory holds the same one unfinished.

    `--minutes` counts from `start_time`, a value of `time.monotonic`. Returns the number of the
    signal that interrupted the run, or else 0.
    """
    directory, user_flags = command.output_directory, UserFlags.parse(command.flags)
    if user_flags.user_dir:
        import_user_directory(user_flags.user_dir)
    shards = [Path(os.path.abspath(shard)) for shard in get_shards(command.data)]
    data = os.pathsep.join(map(str, shards))
    request = TrainingRequest(
        minutes=command.minutes,
        init=_identify_initial_model(command.init),
        flags=redact_flags(command.flags),
        data=[dict(hash_data_files(shard)) for shard in shards],
    )
    if manifest := ModelManifest.load(directory):
        _validate_same_run(manifest, request, command, shards, log_message)
        if manifest.finished and (directory / WEIGHTS_FILE).exists():
            log_message(f"{directory} is already trained")
            _log_result(directory, manifest, log_message)
            return 0
        log_message(f"resuming the run in {directory}")
    else:
        validate_output_directory(directory)
        init = ModelDirectory(command.init) if command.init else None
        manifest = create_run(data, directory, request, user_flags, init, start_time, log_message)

    planned_flags = get_planned_flags(manifest, directory)
    manifest.flags = [*planned_flags, *request["flags"]]
    manifest.request = {**request, "init": request["init"] or manifest.request["init"]}
    checkpoint_directory = Path(os.path.abspath(directory), CHECKPOINT_DIRECTORY)
    try:
        with filelock.FileLock(checkpoint_directory / "lock", blocking=False):
            completed_updates = get_completed_updates(directory)
            cfg = build_config(data, planned_flags, user_flags)
            cfg.checkpoint.save_dir = str(checkpoint_directory)
            if initial_path := _copy_initial_weights(
                command, checkpoint_directory, completed_updates
            ):
                cfg.checkpoint.finetune_from_model = str(initial_path)
            if completed_updates:
                _ignore_starting_options(cfg.checkpoint)
            log = LogConfig(directory / LOG_FILE, _get_placeholders(command, shards))
            with defer_signals() as interrupts:
                signal_number = 0
                # Fairseq would make one more update in a run that is complete.
                if completed_updates < manifest.updates:
                    signal_number = run_training(copy.deepcopy(cfg), log, interrupts)
                if completed_updates := get_completed_updates(directory):
                    manifest.finished = not signal_number or completed_updates >= manifest.updates
                    _record_selection(save_final_model(directory, cfg), manifest, log_message)
                    redact_checkpoints(directory, manifest.finished)
                    manifest.save(directory)
    except filelock.Timeout:
        raise Refusal(f"another vmt train is running in {directory}.") from None
    _log_result(directory, manifest, log_message)
    return 0 if manifest.finished else signal_number


def _identify_initial_model(init: Path | None) -> str | None:
    """Return the hash of the initial weights. A resumed run no longer needs them to exist."""
    return hash_file(init / WEIGHTS_FILE) if init and (init / WEIGHTS_FILE).is_file() else None


def _validate_same_run(
    manifest: ModelManifest,
    request: TrainingRequest,
    command: TrainingCommand,
    shards: Sequence[Path],
    log_message: Callable[[str], None],
) -> None:
    stored, data_manifest = manifest.request, Manifest.load(shards[0])
    sizes = [
        {path.name: path.stat().st_size for path in shard.glob("train*.*.*.*")} for shard in shards
    ]
    has_only_sizes = stored["data"] == sizes  # as version 0.4.0 stored them
    is_same_init = bool(stored["init"]) == bool(command.init)
    if command.init and request["init"]:
        is_same_init = stored["init"] in (request["init"], command.init.name)
    differences = {
        "the content of DATA": (stored["data"] != request["data"] and not has_only_sizes)
        or (data_manifest and data_manifest.dictionary_hashes != manifest.dictionary_hashes),
        "--minutes": stored["minutes"] != request["minutes"],
        "--init": not is_same_init,
        "the flags": redact_flags(stored["flags"]) != request["flags"],
    }
    if changed := [name for name, is_different in differences.items() if is_different]:
        directory = command.output_directory
        raise Refusal(
            f"{directory} holds a run with other data or settings (changed: {', '.join(changed)}). "
            f"Repeat its command to resume it, or give a new --save-dir, with --init {directory} "
            "to start from its weights."
        )
    if has_only_sizes:
        log_message(
            "this run recorded only the sizes of its data files, and they match. If their content "
            "has changed, train into a new --save-dir."
        )


def _copy_initial_weights(
    command: TrainingCommand, checkpoint_directory: Path, completed_updates: int
) -> Path | None:
    path = checkpoint_directory / _INITIAL_WEIGHTS
    if command.init and not path.exists():
        source = command.init / WEIGHTS_FILE
        if source.is_file():
            with source.open("rb") as source_file, write_atomically(path) as file:
                shutil.copyfileobj(source_file, file)
        elif not completed_updates:
            raise Refusal(f"--init must be a model directory, but {source} does not exist.")
    return path if path.exists() else None


def _ignore_starting_options(checkpoint_cfg: DictConfig) -> None:
    """These options apply to the first start. On a later one they would discard the progress."""
    checkpoint_cfg.restore_file = "checkpoint_last.pt"
    for name in ("optimizer", "lr_scheduler", "meters", "dataloader"):
        checkpoint_cfg[f"reset_{name}"] = False


def _get_placeholders(command: TrainingCommand, shards: Sequence[Path]) -> dict[str, str]:
    paths = [value for value in map(get_flag_value, command.flags) if os.sep in value]
    return {
        **dict.fromkeys([*paths, *map(os.path.abspath, paths)], PATH_PLACEHOLDER),
        **dict.fromkeys(map(str, shards), "DATA"),
        os.path.abspath(command.output_directory): "MODEL",
    }


def _record_selection(
    selection: Selection, manifest: ModelManifest, log_message: Callable[[str], None]
) -> None:
    scores = dict(selection.scores)
    manifest.weights, manifest.validation = selection.selected, scores[selection.selected]
    if initial := scores.pop(INITIAL_CANDIDATE, None):
        manifest.initial_validation = initial
        trained = max(scores.values(), key=lambda metrics: metrics["bleu"])
        log_message(f"validation BLEU (greedy) before: {format_bleu_scores(initial)}")
        log_message(f"validation BLEU (greedy) after: {format_bleu_scores(trained)}")
    if selection.selected == INITIAL_CANDIDATE:
        log_message(
            "training lowered the validation BLEU, so the model keeps its initial weights. "
            "Try more time, a lower --lr, or the earlier pairs together with the new ones."
        )


def _log_result(
    directory: Path, manifest: ModelManifest, log_message: Callable[[str], None]
) -> None:
    if manifest.validation:
        scores = format_bleu_scores(manifest.validation)
        log_message(f"{directory} is ready; validation BLEU (greedy): {scores}")
    if not manifest.finished:
        log_message("interrupted: the same command resumes the run")
