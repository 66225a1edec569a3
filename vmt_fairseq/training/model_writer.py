"""Write the files of a model directory, for `vmt train` and `vmt convert`."""

import shutil
from pathlib import Path

import numpy as np

from vmt_fairseq.data.batch_sampler import BucketBatchSampler
from vmt_fairseq.data.corpus_loader import compute_length_ratio
from vmt_fairseq.inference.export import export_model, get_export_incompatibility
from vmt_fairseq.inference.model_directory import EXPORT_DIRECTORY, WEIGHTS_FILE, ModelDirectory
from vmt_fairseq.models.checkpoint import Checkpoint, write_checkpoint
from vmt_fairseq.models.variational import VariationalModel
from vmt_fairseq.tasks.variational_translation import VariationalTranslation
from vmt_fairseq.text.manifest import Manifest

from .redaction import redact_config


def describe_data(
    task: VariationalTranslation, bitext: BucketBatchSampler
) -> tuple[Manifest, float]:
    """Return the manifest fields that a model inherits from its data, and the length ratio."""
    manifest = Manifest.load(task.data_directory) or Manifest(
        languages=[language.code for language in task.direction],
        dictionary_hashes=task.languages.dictionary_hashes,
        usual_length=int(np.percentile(bitext.lengths, 99)),
    )
    return manifest, compute_length_ratio(bitext, task.languages, task.languages.bitext_direction)


def write_model(directory: Path, model: VariationalModel, checkpoint: Checkpoint) -> None:
    """Write the weights of `model` with the config of `checkpoint`, and export them if possible.

    `directory` must have its manifest and vocabulary already.
    """
    inference_checkpoint = {
        "args": None,
        "cfg": redact_config(checkpoint["cfg"]),
        "model": model.cpu().state_dict(),
        # Fairseq's loader requires these two.
        "optimizer_history": checkpoint["optimizer_history"],
        "extra_state": {"train_iterator": checkpoint["extra_state"]["train_iterator"]},
    }
    write_checkpoint(inference_checkpoint, directory / WEIGHTS_FILE)
    shutil.rmtree(directory / EXPORT_DIRECTORY, ignore_errors=True)
    if not get_export_incompatibility(model):
        export_model(ModelDirectory(directory), directory / EXPORT_DIRECTORY)
