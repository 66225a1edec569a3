"""Reduce the token budget of monolingual text whose domain is not the validation text's."""

from collections.abc import Mapping

from vmt_fairseq.data.bpe import decode_sample
from vmt_fairseq.tasks.config import VariationalTaskConfig
from vmt_fairseq.text.domain_relevance import estimate_relevance, get_monolingual_scale

from .planner import Settings
from .profiler import TrainingSetup

_SAMPLE_SIZE = 20_000  # sentences of each text


def estimate_binarized_relevance(setup: TrainingSetup) -> dict[str, float]:
    """Return the relevance by language, for a data directory whose manifest does not store it."""
    task, dataset, relevance = setup.task, setup.dataset, {}
    validation = task.get_pair_sides(setup.validation_split)
    bitext = dict(zip(task.languages.bitext_direction, dataset.bitext.datasets, strict=True))
    for language, sampler in dataset.monolingual.items():
        corpora = sampler.datasets[0], bitext[language], validation[language]
        texts = (
            decode_sample(each, task.data_directory, language, _SAMPLE_SIZE) for each in corpora
        )
        relevance[language.code] = estimate_relevance(*texts)
    return relevance


def get_monolingual_settings(relevance: Mapping[str, float]) -> tuple[Settings, list[str]]:
    """Return the options that apply `relevance`, and a message for each reduction."""
    scales = {language: get_monolingual_scale(value) for language, value in relevance.items()}
    usual_ratio, largest = VariationalTaskConfig.mono_ratio, max(scales.values(), default=1.0)
    settings: dict[str, object] = {}
    if largest < 1:
        settings["mono_ratio"] = round(largest * usual_ratio, 2)
    if smaller := [
        f"{key}={value / largest:.2g}" for key, value in scales.items() if value < largest
    ]:
        settings["mono_scale"] = ",".join(smaller)
    messages = [
        f"the monolingual {language} text says little about the validation text (relevance "
        f"{relevance[language]:.2f}; the same domain has about 0.5): using {scale:.0%} of its "
        f"budget. Give --mono-ratio {usual_ratio:g}, or validate in its domain, to use all."
        for language, scale in scales.items()
        if scale < 1
    ]
    return settings, messages
