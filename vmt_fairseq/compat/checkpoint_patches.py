"""Patches to loading and saving checkpoints."""

import argparse
import contextlib
import functools
import os
import pickle
import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from fairseq import checkpoint_utils
from fairseq.file_io import PathManager
from fairseq.trainer import Trainer
from omegaconf import DictConfig

from vmt_fairseq.errors import Refusal
from vmt_fairseq.file_io import write_atomically


def apply_patches() -> None:
    _allow_fairseq_classes()
    _explain_unreadable_checkpoints()
    _save_atomically()
    _notify_task_before_loading()
    _initialize_missing_ema()
    _notify_task_after_saving()


@contextlib.contextmanager
def explain_load_errors(path: str | Path) -> Iterator[None]:
    """Replace torch's errors for a damaged or foreign file, which advise unsafe loading."""
    try:
        yield
    except FileNotFoundError, PermissionError:
        raise
    except (pickle.UnpicklingError, EOFError, LookupError, OSError, RuntimeError) as error:
        raise Refusal(
            f"{path} is not a complete Fairseq checkpoint, or holds objects other than "
            "weights and settings. Nothing in it was run. Use another copy."
        ) from error


def _allow_fairseq_classes() -> None:
    """Bug: Fairseq pickles a few plain classes that `weights_only` loading rejects."""
    scalar_types = (np.float32, np.float64, np.int32, np.int64)
    torch.serialization.add_safe_globals(
        [
            argparse.Namespace,  # the configs of legacy components
            # The meters of the `translation` task's --eval-bleu:
            np.ndarray,
            np.dtype,
            np.empty(0).__reduce__()[0],  # type: ignore[list-item]
            np.float64().__reduce__()[0],  # type: ignore[list-item]
            *(type(np.dtype(scalar_type)) for scalar_type in scalar_types),
        ]
    )


def _explain_unreadable_checkpoints() -> None:
    """Bug: a damaged checkpoint raises torch's raw error."""
    upstream = checkpoint_utils.load_checkpoint_to_cpu

    @functools.wraps(upstream)
    def load_checkpoint_to_cpu(path: str, *args: object, **kwargs: object) -> object:
        with explain_load_errors(path):
            return upstream(path, *args, **kwargs)

    checkpoint_utils.load_checkpoint_to_cpu = load_checkpoint_to_cpu


def _save_atomically() -> None:
    """Bugs: checkpoint_last.pt is overwritten in place, and a failed write is appended to."""
    upstream_save, upstream_copy = checkpoint_utils.torch_persistent_save, PathManager.copy

    def save(state: object, filename: str, async_write: bool = False) -> None:
        if async_write or PathManager.path_requires_pathmanager(filename):
            upstream_save(state, filename, async_write)
        else:
            with write_atomically(Path(filename)) as file:
                torch.save(state, file)

    def copy(src_path: str, dst_path: str, overwrite: bool = False) -> bool:
        if not overwrite or any(map(PathManager.path_requires_pathmanager, (src_path, dst_path))):
            return upstream_copy(src_path, dst_path, overwrite)
        with open(src_path, "rb") as source, write_atomically(Path(dst_path)) as file:
            shutil.copyfileobj(source, file)
        return True

    checkpoint_utils.torch_persistent_save = save
    PathManager.copy = staticmethod(copy)


def _notify_task_before_loading() -> None:
    """Bugs: resuming neither restores the task's state nor lets the task validate the checkpoint.

    Rank 0 also broadcasts the checkpoint in a form that `weights_only` rejects. Fairseq requires
    the file on every rank anyway, so each reads it.
    """
    upstream = Trainer.load_checkpoint

    @functools.wraps(upstream)
    def load_checkpoint(
        self: Trainer, filename: str, reset_optimizer: bool = False, *args: object, **kwargs: object
    ) -> object:
        self.cfg.checkpoint.load_checkpoint_on_all_dp_ranks = True
        if hasattr(self.task, "begin_training"):
            self.task.begin_training(self, filename, is_resuming=not reset_optimizer)
        return upstream(self, filename, reset_optimizer, *args, **kwargs)

    Trainer.load_checkpoint = load_checkpoint


def _initialize_missing_ema() -> None:
    """Bug: --store-ema reads deleted weights when it loads a checkpoint without an EMA."""
    upstream = Trainer.load_checkpoint

    @functools.wraps(upstream)
    def load_checkpoint(self: Trainer, filename: str, *args: object, **kwargs: object) -> object:
        ema_cfg = self.cfg.ema
        if not ema_cfg.store_ema or not os.path.isfile(filename):
            return upstream(self, filename, *args, **kwargs)
        with explain_load_errors(filename):
            extra_state = torch.load(filename, "cpu", weights_only=True, mmap=True)["extra_state"]
        # The trainer creates the EMA at its first use, from the weights that are loaded by then.
        ema_cfg.store_ema = "ema" in extra_state
        try:
            return upstream(self, filename, *args, **kwargs)
        finally:
            ema_cfg.store_ema = True

    Trainer.load_checkpoint = load_checkpoint


def _notify_task_after_saving() -> None:
    """Bug: a run that stops early cannot report that in its exit status."""
    upstream = checkpoint_utils.save_checkpoint

    @functools.wraps(upstream)
    def save_checkpoint(cfg: DictConfig, trainer: Trainer, *args: object, **kwargs: object) -> None:
        upstream(cfg, trainer, *args, **kwargs)
        if hasattr(trainer.task, "end_checkpoint"):
            trainer.task.end_checkpoint()

    checkpoint_utils.save_checkpoint = save_checkpoint
