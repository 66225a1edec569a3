"""Select the weights that validate best, and write `model.pt` and its export."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from fairseq import checkpoint_utils, tasks
from fairseq.logging import metrics
from omegaconf import DictConfig

from vmt_fairseq.data.batch import get_tokens_by_language
from vmt_fairseq.inference.model_directory import (
    CHECKPOINT_DIRECTORY,
)
from vmt_fairseq.models.checkpoint import (
    Checkpoint,
    StateDict,
    build_model_config,
    read_checkpoint,
    write_checkpoint,
)
from vmt_fairseq.models.variational import VariationalModel
from vmt_fairseq.modules.device_utils import get_device
from vmt_fairseq.tasks.variational_translation import VariationalTranslation
from vmt_fairseq.training_log import Metrics

from .model_writer import write_model
from .redaction import redact_config

LAST_CHECKPOINT = "checkpoint_last.pt"
INITIAL_CANDIDATE = "initial"


@dataclass(frozen=True)
class Selection:
    selected: str
    scores: dict[str, Metrics]  # validation BLEU, by candidate


def get_completed_updates(directory: Path) -> int:
    path = directory / CHECKPOINT_DIRECTORY / LAST_CHECKPOINT
    return read_checkpoint(path)["optimizer_history"][-1]["num_updates"] if path.exists() else 0


def average_state_dicts(states: Sequence[StateDict]) -> StateDict:
    return {
        name: torch.stack([state[name] for state in states]).double().mean(0).to(value.dtype)
        for name, value in states[0].items()
    }


def save_final_model(directory: Path, cfg: DictConfig) -> Selection:
    """Write the candidate with the highest mean BLEU. Initial weights are a candidate too."""
    last_path = directory / CHECKPOINT_DIRECTORY / LAST_CHECKPOINT
    last = read_checkpoint(last_path)
    candidates = _collect_candidates(last, last_path.parent, cfg.checkpoint.finetune_from_model)
    task = tasks.setup_task(cfg.task)
    model = task.build_model(build_model_config(last, last_path), from_checkpoint=True)
    if torch.cuda.is_available() and not cfg.common.cpu:
        model.cuda()
    scores = {name: _validate(task, model, state, cfg) for name, state in candidates.items()}
    selected = max(scores, key=lambda name: scores[name]["bleu"])
    model.load_state_dict(candidates[selected])
    write_model(directory, model, last)
    return Selection(selected, scores)


def redact_checkpoints(directory: Path, is_finished: bool) -> None:
    """Remove paths and, once nothing resumes from them, the pending back-translated sentences."""
    for path in (directory / CHECKPOINT_DIRECTORY).glob("*.pt"):
        checkpoint = read_checkpoint(path)
        checkpoint["cfg"] = redact_config(checkpoint["cfg"])
        if is_finished and "imputer" in checkpoint.get("task_state", ()):
            checkpoint["task_state"]["imputer"]["pending"] = [[]]
        write_checkpoint(checkpoint, path)


def _collect_candidates(
    last: Checkpoint, checkpoint_directory: Path, initial_path: str | None
) -> dict[str, StateDict]:
    """Return the candidates by name. An earlier one wins a tie."""
    candidates, extra_state = {}, last["extra_state"]
    if len(recent := checkpoint_utils.checkpoint_paths(str(checkpoint_directory))[:3]) > 1:
        states = [read_checkpoint(Path(path))["model"] for path in recent]
        candidates["average"] = average_state_dicts(states)
    candidates["last"] = last["model"]
    best_path = checkpoint_directory / "checkpoint_best.pt"
    if best_path.exists() and extra_state.get("best") != extra_state["val_loss"]:
        candidates["best"] = read_checkpoint(best_path)["model"]
    if "ema" in extra_state:
        candidates["ema"] = extra_state["ema"]
    if initial_path:
        candidates[INITIAL_CANDIDATE] = read_checkpoint(Path(initial_path))["model"]
    return candidates


def _validate(
    task: VariationalTranslation, model: VariationalModel, state: StateDict, cfg: DictConfig
) -> Metrics:
    split = cfg.dataset.valid_subset.split(",")[0]
    if split not in task.datasets:
        task.load_dataset(split)
    model.load_state_dict(state)
    model.eval()
    bleu = task.validation_bleu
    assert bleu, "vmt train always passes --eval-bleu"
    with metrics.aggregate(new_root=True) as totals:
        for sample in task.get_validation_iterator(split, cfg.dataset):
            sides = get_tokens_by_language(sample, task.direction).items()
            tokens = {language: side.to(get_device(model)) for language, side in sides}
            bleu.log_scores([bleu.compute_statistics(model, tokens)])
        return dict(totals.get_smoothed_values())
