"""Convert a `fairseq-train` checkpoint into a model directory."""

from pathlib import Path

from vmt_fairseq.errors import Refusal
from vmt_fairseq.file_io import create_directory
from vmt_fairseq.inference.model_directory import copy_vocabulary
from vmt_fairseq.models.checkpoint import read_checkpoint
from vmt_fairseq.tasks.model_loading import restore_model
from vmt_fairseq.text.manifest import ModelManifest, TrainingRequest
from vmt_fairseq.text.validation_split import TrainingFilter

from .model_writer import describe_data, write_model


def convert_checkpoint(checkpoint_path: Path, data: str, output_directory: Path) -> None:
    """`data` is the DATA of the run, which supplies the vocabulary and the length statistics."""
    if not checkpoint_path.is_file():
        raise Refusal(
            f"CHECKPOINT must be a file from fairseq-train, but {checkpoint_path}: no such file."
        )
    checkpoint = read_checkpoint(checkpoint_path)
    if "train_iterator" not in checkpoint["extra_state"]:
        raise Refusal(f"{checkpoint_path} was saved during a crash. Give a regular checkpoint.")
    model, task = restore_model(checkpoint, checkpoint_path, data)
    bitext = task.corpus_loader.load_bitext(task.cfg.train_subset)
    data_manifest, length_ratio = describe_data(task, bitext)
    manifest = data_manifest.convert(
        ModelManifest,
        request=TrainingRequest(minutes=None, init=None, flags=[], data=[]),
        flags=[],
        architecture=model.cfg._name,
        updates=checkpoint["optimizer_history"][-1]["num_updates"],
        seconds=0.0,
        length_ratio=length_ratio,
        finished=True,
    )
    with create_directory(output_directory) as staging_directory:
        copy_vocabulary(task.data_directory, staging_directory, manifest.languages)
        if training_filter := TrainingFilter.load(task.data_directory):
            training_filter.save(staging_directory)
        manifest.save(staging_directory)
        write_model(staging_directory, model, checkpoint)
