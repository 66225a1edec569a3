"""Combine the planner's settings with the user's flags into a `fairseq-train` config."""

import argparse
import re
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path

import torch
from omegaconf import DictConfig

from vmt_fairseq.errors import Refusal
from vmt_fairseq.models.checkpoint import get_model_class
from vmt_fairseq.options import get_flag, parse_training_flags
from vmt_fairseq.tasks.initialization import is_higher_better
from vmt_fairseq.text.manifest import ModelManifest

from .planner import FIXED_SETTINGS, PLANNED_OPTIONS, Settings

# `vmt train` resumes from checkpoint_last.pt, and builds the model from it.
_UNSUPPORTED_CHECKPOINT_OPTIONS = (
    "no_save",
    "no_last_checkpoints",
    "no_save_optimizer_state",
    "checkpoint_suffix",
    "write_checkpoints_asynchronously",
)
# Fairseq's default is one NCCL rank for each GPU, even with --cpu.
_CPU_SETTINGS: Settings = {
    "cpu": True,
    "distributed_world_size": 1,
    "distributed_backend": "gloo",
    "ddp_backend": "legacy_ddp",
}
_NEGATIVE_NUMBER = re.compile(r"-[\d.][\d.e+-]*")


@dataclass(frozen=True)
class UserFlags:
    """The flags that `vmt train` passes on, and the values among them that affect planning."""

    words: Sequence[str]
    arch: str | None
    user_dir: str | None
    cpu: bool
    optimizer: str
    max_update: int | None
    batch_size: str | None
    mono_ratio: float | None
    mono_scale: str | None
    best_checkpoint_metric: str

    @classmethod
    def parse(cls, words: Sequence[str]) -> UserFlags:
        parser = argparse.ArgumentParser(prog="vmt train", allow_abbrev=False, add_help=False)
        parser.add_argument("--arch", "-a")
        parser.add_argument("--user-dir")
        parser.add_argument("--cpu", action="store_true")
        parser.add_argument("--optimizer", default="muon")
        parser.add_argument("--max-update", type=int)
        parser.add_argument("--batch-size", "--max-tokens", "--max-sentences")
        parser.add_argument("--mono-ratio", type=float)
        parser.add_argument("--mono-scale")
        parser.add_argument("--best-checkpoint-metric", default="bleu")
        return cls(words, **vars(parser.parse_known_args(words)[0]))

    @property
    def uses_gpu(self) -> bool:
        return torch.cuda.is_available() and not self.cpu


def format_flags(settings: Settings) -> list[str]:
    words = []
    for name, value in settings.items():
        if value is not None and value is not False:
            words += [get_flag(name)] if value is True else [get_flag(name), str(value)]
    return words


def build_config(data: str, planned_flags: Sequence[str], user_flags: UserFlags) -> DictConfig:
    """Parse the planned flags and then the user's, which take precedence."""
    automatic = {
        "maximize_best_checkpoint_metric": is_higher_better(user_flags.best_checkpoint_metric),
        **({} if user_flags.uses_gpu else _CPU_SETTINGS),
    }
    cfg = parse_training_flags([data, *planned_flags, *format_flags(automatic), *user_flags.words])
    if given := [
        get_flag(name) for name in _UNSUPPORTED_CHECKPOINT_OPTIONS if cfg.checkpoint[name]
    ]:
        raise Refusal(
            f"vmt train needs a complete checkpoint_last.pt to resume and to write the model, so "
            f"it does not accept {', '.join(given)}."
        )
    world_size = cfg.distributed_training.distributed_world_size
    if user_flags.uses_gpu and world_size > torch.cuda.device_count():
        raise Refusal(
            f"--distributed-world-size must be at most the number of GPUs, "
            f"{torch.cuda.device_count()}, but is {world_size}."
        )
    return cfg


def get_planned_flags(manifest: ModelManifest, directory: Path) -> list[str]:
    """Return the stored flags of the planner, and reject any that it cannot have chosen.

    A model directory may come from anywhere, and some Fairseq options import or evaluate code.
    """
    words = manifest.flags[: len(manifest.flags) - len(manifest.request["flags"])]
    # Version 0.4.0 also stored these two, which now follow from the command.
    words = [word for word in words if word != "--maximize-best-checkpoint-metric"]
    if "--finetune-from-model" in words:
        index = words.index("--finetune-from-model")
        del words[index : index + 2]
    model_class = get_model_class(manifest.architecture, str(directory))
    names = PLANNED_OPTIONS | {item.name for item in fields(model_class.config)}
    allowed = set(map(get_flag, names))
    required = {"--task": FIXED_SETTINGS["task"], "--criterion": FIXED_SETTINGS["criterion"]}
    for word, value in zip(words, [*words[1:], ""], strict=True):
        if word == "--arch":
            get_model_class(value, str(directory))
        is_option = word.startswith("-") and not _NEGATIVE_NUMBER.fullmatch(word)
        if (
            (is_option and word not in allowed)
            or "${" in word
            or required.get(word, value) != value
        ):
            raise Refusal(
                f"{directory} stores the flag {word} {value}, which vmt train never chooses. "
                "Nothing was run. Train into a new --save-dir."
            )
    if not {"--arch", *required} <= set(words):
        raise Refusal(f"{directory} stores incomplete flags. Train into a new --save-dir.")
    return words
