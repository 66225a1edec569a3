"""`vmt train --init`: inherit a model's architecture, and check that validation is fair to it."""

from dataclasses import fields
from pathlib import Path

import numpy as np

from vmt_fairseq.data.bpe import decode_sample
from vmt_fairseq.errors import Refusal
from vmt_fairseq.inference.model_directory import ModelDirectory
from vmt_fairseq.text.validation_split import TrainingFilter, hash_pairs

from .planner import Settings
from .profiler import TrainingSetup

_SAMPLE_SIZE = 1000


def get_inherited_settings(init: ModelDirectory) -> Settings:
    """Return the options that rebuild the architecture of `init`."""
    cfg = init.load_model()[0].cfg
    names = {item.name for item in fields(cfg)} - {"_name", "trained_on", "format_version"}
    return {
        "arch": cfg._name,
        **{name: getattr(cfg, name) for name in sorted(names)},
        # The model can translate already, and its latent is in use.
        "impute_after": 0,
        "kl_anneal": "none",
    }


def validate_held_out_pairs(
    setup: TrainingSetup, init: Path, training_filter: TrainingFilter
) -> None:
    """Reject validation pairs of which `init` was trained on more than false positives explain."""
    task, language = setup.task, setup.task.languages.bitext_direction.source
    dataset = task.get_pair_sides(setup.validation_split)[language]
    sentences = decode_sample(dataset, task.data_directory, language, _SAMPLE_SIZE)
    trained_count = training_filter.contains(hash_pairs(zip(sentences), [language.code])).sum()
    expected_count = training_filter.bits.mean() * len(sentences)
    if trained_count > expected_count + 4 * np.sqrt(expected_count) + 1:
        raise Refusal(
            f"{init} was trained on about {trained_count} of {len(sentences)} validation pairs, so "
            f"they cannot measure it. Prepare the data with --vocab-from {init} and without "
            "--valid, or with other --valid pairs."
        )
