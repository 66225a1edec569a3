"""Build a data directory from raw text: stage it, learn a tokenizer, and binarize it."""

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from vmt_fairseq.errors import Refusal
from vmt_fairseq.file_io import create_directory

from .binarization import binarize_corpus
from .corpus_staging import PreprocessingConfig, StagedCorpora, create_no_pairs_error, stage_corpora
from .domain_relevance import estimate_relevance, get_monolingual_scale
from .indexed_dataset import write_dictionary
from .languages import resolve_language
from .manifest import CorpusCounts, DataManifest, Manifest, hash_dictionary
from .moses import MOSES_RULES_VERSION
from .punctuation import detect_punctuation_style
from .records import InputReport
from .staged_corpus import StagedCorpus
from .tokenizer import (
    MAX_POSITIONS,
    SENTENCEPIECE_FILE,
    SubwordTokenizer,
    get_default_vocabulary_size,
    pretokenize,
    train_sentencepiece,
)
from .validation_split import TrainingFilter, hash_pairs

_SAMPLE_SIZE = 50_000  # rows of each corpus from which the tokenizer is learned
_MAX_BITEXT_REPEATS = 10  # With more, every word of a small bitext would become a subword.
_VALIDATION_SAMPLE_SIZE = 2000


@dataclass(frozen=True)
class PreprocessingResult:
    manifest: DataManifest
    reports: dict[str, InputReport]  # by corpus name
    first_pairs: list[Sequence[str]]


@dataclass(frozen=True)
class _TrainingSample:
    """Random training sentences by language, without held-out ones."""

    bitext: dict[str, list[str]]
    monolingual: dict[str, list[str]]


def prepare_data(config: PreprocessingConfig) -> PreprocessingResult:
    """Write `config.output_directory` atomically."""
    _validate_config(config)
    tokenizer = None
    if config.vocab_from:
        tokenizer = SubwordTokenizer.load(config.vocab_from)
        config = _adopt_language_codes(config, config.vocab_from)
    with (
        create_directory(config.output_directory) as directory,
        tempfile.TemporaryDirectory(dir=directory) as staging_directory,
    ):
        corpora = stage_corpora(config, Path(staging_directory))
        sample = _sample_training_text(corpora, config.seed)
        relevance = _estimate_relevance(corpora, sample, config.seed)
        punctuation = {
            language: detect_punctuation_style(sentences)
            for language, sentences in sample.bitext.items()
        }
        if tokenizer:
            tokenizer.punctuation = punctuation | tokenizer.punctuation
        else:
            rules_version = MOSES_RULES_VERSION if config.moses else None
            model = _learn_subwords(corpora, sample, relevance, config.vocab_size, rules_version)
            tokenizer = SubwordTokenizer(model, rules_version, punctuation)
        return _write_directory(directory, corpora, tokenizer, relevance)


def _validate_config(config: PreprocessingConfig) -> None:
    if config.max_length >= MAX_POSITIONS:
        raise Refusal(f"--max-length must be below {MAX_POSITIONS}, but is {config.max_length}.")
    if config.vocab_from and (config.vocab_size or config.moses):
        raise Refusal("--vocab-from fixes the tokenizer, so omit --vocab-size and --moses.")


def _adopt_language_codes(config: PreprocessingConfig, directory: Path) -> PreprocessingConfig:
    """Use the codes of `directory` for the same languages, so that its model accepts the data."""
    if not (manifest := Manifest.load(directory)):
        raise Refusal(f"--vocab-from must be a model or data directory, but is {directory}.")
    source, target = (resolve_language(code, manifest.languages) for code in config.languages)
    if source and target and source != target:
        return replace(config, languages=(source, target))
    return config


def _sample_training_text(corpora: StagedCorpora, seed: int) -> _TrainingSample:
    def sample_corpus(corpus: StagedCorpus) -> dict[str, list[str]]:
        rows = corpus.sample(_SAMPLE_SIZE, seed)
        rows = list(filter(corpora.get_held_out(corpus).isdisjoint, rows))
        columns = enumerate(corpus.languages)
        return {language: [row[index] for row in rows] for index, language in columns if rows}

    if not (bitext := sample_corpus(corpora.train)):
        raise create_no_pairs_error(corpora.train, "all of it is also validation or test text")
    monolingual: dict[str, list[str]] = {}
    for corpus in corpora.monolingual:
        monolingual |= sample_corpus(corpus)
    return _TrainingSample(bitext, monolingual)


def _estimate_relevance(
    corpora: StagedCorpora, sample: _TrainingSample, seed: int
) -> dict[str, float]:
    sides = zip(*corpora.valid.sample(_VALIDATION_SAMPLE_SIZE, seed), strict=True)
    validation = dict(zip(corpora.valid.languages, sides, strict=True))
    return {
        language: estimate_relevance(sentences, sample.bitext[language], validation[language])
        for language, sentences in sample.monolingual.items()
    }


def _learn_subwords(
    corpora: StagedCorpora,
    sample: _TrainingSample,
    relevance: Mapping[str, float],
    vocabulary_size: int | None,
    moses_rules_version: int | None,
) -> bytes:
    """Learn from the bitext, and from the monolingual text in proportion to its use in training."""
    bitext = [
        pretokenize(sentence, language, moses_rules_version)
        for language, sentences in sample.bitext.items()
        for sentence in sentences
    ]
    monolingual, monolingual_count = [], 0
    for corpus in corpora.monolingual:
        [language] = corpus.languages
        if sentences := sample.monolingual.get(language):
            scale = get_monolingual_scale(relevance[language])
            monolingual_count += round(scale * corpus.size)
            indices = np.linspace(0, len(sentences) - 1, round(scale * len(sentences)), dtype=int)
            monolingual += [
                pretokenize(sentences[i], language, moses_rules_version) for i in indices
            ]
    # Repeating a small bitext keeps the monolingual text from dominating the vocabulary.
    repeats = max(1, min(_MAX_BITEXT_REPEATS, len(monolingual) // len(bitext)))
    default_size = get_default_vocabulary_size(corpora.train.size, monolingual_count)
    return train_sentencepiece(bitext * repeats + monolingual, vocabulary_size or default_size)


def _write_directory(
    directory: Path,
    corpora: StagedCorpora,
    tokenizer: SubwordTokenizer,
    relevance: dict[str, float],
) -> PreprocessingResult:
    train, symbols = corpora.train, tokenizer.get_symbols()
    training = [train, *corpora.monolingual]
    binarized = {
        corpus: binarize_corpus(corpus, directory, tokenizer, corpora.get_held_out(corpus))
        for corpus in (*training, corpora.valid, corpora.test)
        if corpus
    }
    for corpus, result in binarized.items():
        if not result.size and corpus not in corpora.monolingual:
            raise create_no_pairs_error(corpus)
    token_counts = np.sum([binarized[corpus].token_counts for corpus in training], axis=0)
    for language in train.languages:
        write_dictionary(directory / f"dict.{language}.txt", symbols, token_counts)
    (directory / SENTENCEPIECE_FILE).write_bytes(tokenizer.model)
    pairs = filter(corpora.held_out.isdisjoint, (record.sentences for record in train))
    TrainingFilter.create(hash_pairs(pairs, train.languages)).save(directory)
    manifest = DataManifest(
        languages=list(train.languages),
        dictionary_hashes=dict.fromkeys(train.languages, hash_dictionary(symbols)),
        moses=tokenizer.moses_rules_version is not None,
        moses_rules_version=tokenizer.moses_rules_version or MOSES_RULES_VERSION,
        usual_length=binarized[train].length_percentile,
        punctuation=tokenizer.punctuation,
        pieces=len(symbols),
        corpora={
            corpus.name: CorpusCounts(kept=result.size, dropped=dict(corpus.report.drop_counts))
            for corpus, result in binarized.items()
        },
        relevance=relevance,
    )
    manifest.save(directory)
    reports = {corpus.name: corpus.report for corpus in binarized}
    return PreprocessingResult(manifest, reports, next(iter(train.first_rows.values()))[:3])
