"""Read checkpoints without running anything that they specify.

Fairseq's loader builds whichever task and model a checkpoint names, and several of its models pass
their settings to `eval`. Here a checkpoint stays plain data until it has been validated.
"""

from argparse import Namespace
from dataclasses import fields
from pathlib import Path
from typing import Any

import torch
from fairseq.models import ARCH_MODEL_REGISTRY
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from torch import Tensor

from vmt_fairseq.compat.checkpoint_patches import explain_load_errors
from vmt_fairseq.errors import Refusal
from vmt_fairseq.file_io import write_atomically

from .variational import VariationalModel

TASK_NAME = "variational_translation"

type Checkpoint = dict[str, Any]  # in Fairseq's layout
type StateDict = dict[str, Tensor]


def read_checkpoint(path: Path) -> Checkpoint:
    """Load `path` onto the CPU, and require it to hold a `VariationalModel` of this task."""
    with explain_load_errors(path):
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    match checkpoint:
        # Fairseq prefers the legacy entries `args` and `task.task` to the others.
        case {
            "args": None,
            "cfg": {
                "task": {"_name": str(task)} as task_cfg,
                "model": {"_name": str(model)},
            } as cfg,
            "model": dict(),
        } if task == TASK_NAME and "task" not in task_cfg and not _has_interpolation(cfg):
            get_model_class(model, str(path))
            return checkpoint
    raise Refusal(
        f"{path} was not trained with --task {TASK_NAME}, or its settings were altered. "
        "Nothing in it was run."
    )


def write_checkpoint(checkpoint: Checkpoint, path: Path) -> None:
    with write_atomically(path) as file:
        torch.save(checkpoint, file)


def get_model_class(architecture: str, origin: str) -> type[VariationalModel]:
    """Return the registered class of `architecture`, which `origin` names."""
    if architecture not in ARCH_MODEL_REGISTRY:
        raise Refusal(
            f"{origin} holds the unknown architecture {architecture!r}. "
            "Give the plugin that registers it with --user-dir."
        )
    if not issubclass(model_class := ARCH_MODEL_REGISTRY[architecture], VariationalModel):
        raise Refusal(
            f"{origin} must hold a VariationalModel, but holds {architecture!r}. "
            "Nothing in it was run."
        )
    return model_class


def build_model_config(checkpoint: Checkpoint, path: Path) -> DictConfig:
    """Return the stored model options that the model declares, checked against their types."""
    stored = checkpoint["cfg"]["model"]
    config_class = get_model_class(stored["_name"], str(path)).config
    values = {item.name: stored[item.name] for item in fields(config_class) if item.name in stored}
    try:
        cfg = OmegaConf.merge(config_class, values)
    except OmegaConfBaseException as error:
        raise Refusal(
            f"{path} has an invalid value for the setting {error.key}. Nothing in it was run."
        ) from None
    assert isinstance(cfg, DictConfig)
    return cfg


def _has_interpolation(value: object) -> bool:
    """OmegaConf would resolve `${...}`, for example from the environment. Fairseq stores none."""
    match value:
        case str():
            return "${" in value
        case dict():
            return any(map(_has_interpolation, value.values()))
        case list() | tuple():
            return any(map(_has_interpolation, value))
        case Namespace():
            return _has_interpolation(vars(value))
    return False
