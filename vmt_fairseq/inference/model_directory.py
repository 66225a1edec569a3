"""The files of a model directory, and loading the model from them."""

import os
import shutil
from argparse import Namespace
from collections.abc import Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from vmt_fairseq.errors import Refusal
from vmt_fairseq.file_io import hash_file
from vmt_fairseq.text.languages import resolve_language
from vmt_fairseq.text.manifest import MANIFEST_FILE, ExportManifest, Manifest, ModelManifest
from vmt_fairseq.text.tokenizer import SENTENCEPIECE_FILE, SubwordTokenizer

if TYPE_CHECKING:
    from vmt_fairseq.models.variational import VariationalModel
    from vmt_fairseq.tasks.variational_translation import VariationalTranslation

WEIGHTS_FILE = "model.pt"
LOG_FILE = "train.log"
CHECKPOINT_DIRECTORY = "checkpoints"
EXPORT_DIRECTORY = "ctranslate2"


def copy_vocabulary(source: Path, destination: Path, languages: Sequence[str]) -> None:
    """Copy the SentencePiece model, if there is one, and the dictionaries of `languages`."""
    for name in (SENTENCEPIECE_FILE, *(f"dict.{language}.txt" for language in languages)):
        if (source / name).exists():
            shutil.copyfile(source / name, destination / name)


def import_user_directory(user_dir: str) -> None:
    from fairseq import utils

    try:
        utils.import_user_module(Namespace(user_dir=user_dir))
    except FileNotFoundError:
        raise Refusal(f"--user-dir {user_dir}: no such directory.") from None


@cache
def _disable_threads_after_fork() -> None:
    """GNU OpenMP deadlocks in a forked child if the parent has run a parallel operation."""
    import torch

    os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))


class ModelDirectory:
    """The output of `vmt train` or `vmt export`. Only `load_model` imports torch and Fairseq."""

    def __init__(self, path: Path) -> None:
        manifest = Manifest.load(path)
        if not isinstance(manifest, ModelManifest | ExportManifest):
            raise Refusal(
                f"{path} is not a model directory (see its {MANIFEST_FILE}). "
                "Give one that vmt train wrote."
            )
        if isinstance(manifest, ModelManifest) and not (path / WEIGHTS_FILE).is_file():
            raise Refusal(f"{path} has no {WEIGHTS_FILE} yet. Run its vmt train command again.")
        self.path, self.manifest = path, manifest

    @cached_property
    def tokenizer(self) -> SubwordTokenizer:
        return SubwordTokenizer.load(self.path)

    def resolve_language(self, label: str) -> str:
        """Return the model's code for any code or name of one of its languages."""
        if (language := resolve_language(label, self.manifest.languages)) is None:
            known = " and ".join(sorted(self.manifest.languages))
            raise Refusal(f"{self.path} knows {known}, not {label}.")
        return language

    def resolve_direction(self, source: str, target: str) -> tuple[str, str]:
        source, target = self.resolve_language(source), self.resolve_language(target)
        if source == target:
            raise Refusal(f"-s and -t must be different languages, but both are {source}.")
        return source, target

    def find_current_export(self) -> tuple[Path, ExportManifest] | None:
        """Return the CTranslate2 model, unless the weights have changed since it was exported."""
        if isinstance(self.manifest, ExportManifest):
            return self.path, self.manifest
        manifest = ExportManifest.load(self.path / EXPORT_DIRECTORY)
        if manifest and manifest.weights == hash_file(self.path / WEIGHTS_FILE):
            return self.path / EXPORT_DIRECTORY, manifest
        return None

    def load_model(self, device: str = "cpu") -> tuple[VariationalModel, VariationalTranslation]:
        """Return the model in evaluation mode, and its task."""
        if isinstance(self.manifest, ExportManifest):
            raise Refusal(
                f"{self.path} is an export, which only translates. Give the model directory."
            )
        import torch

        from vmt_fairseq.models.checkpoint import read_checkpoint
        from vmt_fairseq.tasks.model_loading import restore_model

        if device != "cpu" and not torch.cuda.is_available():
            raise Refusal(f"--device is {device}, but torch finds no GPU.")
        _disable_threads_after_fork()
        path = self.path / WEIGHTS_FILE
        model, task = restore_model(read_checkpoint(path), path, str(self.path))
        return model.to(device).eval().requires_grad_(False), task
