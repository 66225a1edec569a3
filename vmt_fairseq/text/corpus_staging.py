"""Read and check all input of `vmt prepare`, so that every error precedes the slow steps."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from vmt_fairseq.errors import Refusal

from .bitext import has_other_language_suffix, read_bitext, read_monolingual, validate_bitext_paths
from .language_identification import LanguageIdentifier
from .manifest import ModelManifest
from .records import Record
from .segmentation import SentenceSplitter
from .staged_corpus import StagedCorpus
from .tokenizer import MAX_POSITIONS
from .validation_split import (
    TrainingFilter,
    find_stored_validation_indices,
    hash_pairs,
    select_validation_indices,
)

type Bitexts = Sequence[Sequence[Path]]  # each one table, or two line-aligned files

_MONOLINGUAL_OPTIONS = ("--mono-source", "--mono-target")
_WORD_SAMPLE_SIZE = 10_000  # pairs
_FREQUENT_WORD_COUNT = 150


@dataclass(frozen=True)
class PreprocessingConfig:
    """The options of `vmt prepare`."""

    languages: tuple[str, str]
    train: Bitexts
    output_directory: Path
    valid: Bitexts = ()
    test: Bitexts = ()
    monolingual: tuple[Sequence[Path], Sequence[Path]] = ((), ())  # for each language
    columns: Sequence[str] | None = None
    encoding: str = "utf-8"
    vocab_size: int | None = None
    vocab_from: Path | None = None
    moses: bool = False
    max_length: int = 250
    seed: int = 1


@dataclass(frozen=True)
class StagedCorpora:
    train: StagedCorpus
    monolingual: list[StagedCorpus]
    valid: StagedCorpus
    test: StagedCorpus | None
    held_out: set[str]  # all validation and test lines
    held_out_monolingual: set[str]  # those lines and their sentences

    def get_held_out(self, corpus: StagedCorpus) -> set[str]:
        """Return the sentences that must be removed from `corpus`."""
        if corpus is self.train:
            return self.held_out
        return self.held_out_monolingual if corpus in self.monolingual else set()


def stage_corpora(config: PreprocessingConfig, staging_directory: Path) -> StagedCorpora:
    _validate_paths(config)
    train = _stage_bitext("train", config.train, config, staging_directory)
    if duplicate_count := _count_duplicates(train):
        train.report.remarks.append(f"{duplicate_count} duplicate pairs, which are kept")
    if config.valid:
        valid = _stage_bitext("valid", config.valid, config, staging_directory)
    else:
        valid = _hold_out_validation(train, config, staging_directory)
    test = _stage_bitext("test", config.test, config, staging_directory) if config.test else None
    evaluation = [valid, test] if test else [valid]
    held_out = {
        sentence for corpus in evaluation for record in corpus for sentence in record.sentences
    }

    identifier = LanguageIdentifier(max(train.first_rows.values(), key=len))
    for corpus in (train, *evaluation):
        _validate_language_order(corpus, identifier)
    monolingual, held_out_monolingual = [], set(held_out)
    for language_index, paths in enumerate(config.monolingual):
        if paths:
            language = config.languages[language_index]
            corpus = StagedCorpus("train", [language], staging_directory, config.max_length)
            splitter = _create_splitter(train, language_index)
            # A held-out line of several sentences must also be recognized after splitting.
            held_out_monolingual |= {part for text in held_out for part in splitter.split(text)}
            for path in paths:
                corpus.extend(_read_sentences(path, config.encoding, splitter))
            _validate_monolingual_language(corpus, language_index, identifier, config.languages)
            monolingual.append(corpus)
    return StagedCorpora(train, monolingual, valid, test, held_out, held_out_monolingual)


def create_no_pairs_error(corpus: StagedCorpus, reason: str = "") -> Refusal:
    reason = reason or f"dropped {corpus.report.format_drop_counts() or 'none'}"
    return Refusal(f"no {corpus.name} pair is left ({reason}). Check the files of --{corpus.name}.")


def _validate_paths(config: PreprocessingConfig) -> None:
    bitexts = {"--train": config.train, "--valid": config.valid, "--test": config.test}
    groups = [*config.train, *config.valid, *config.test, *config.monolingual]
    for path in (path for paths in groups for path in paths):
        if not path.exists() or path.is_dir():
            raise Refusal(f"{path}: no such file.")
    for option, path_groups in bitexts.items():
        for paths in path_groups:
            validate_bitext_paths(option, paths, config.languages)
    for language_index, paths in enumerate(config.monolingual):
        for path in paths:
            if has_other_language_suffix(language_index, path, config.languages):
                raise _create_swapped_error(f"the name of {path}", language_index, config.languages)


def _stage_bitext(
    split: str, bitexts: Bitexts, config: PreprocessingConfig, staging_directory: Path
) -> StagedCorpus:
    max_length = config.max_length if split == "train" else MAX_POSITIONS - 1
    corpus = StagedCorpus(split, config.languages, staging_directory, max_length)
    for paths in bitexts:
        options = config.languages, config.columns, config.encoding, corpus.report
        corpus.extend(read_bitext(f"--{split}", paths, *options))
    if not corpus.size:
        raise create_no_pairs_error(corpus)
    return corpus


def _count_duplicates(corpus: StagedCorpus) -> int:
    hashes = np.fromiter((hash(tuple(record.sentences)) for record in corpus), np.int64)
    return len(hashes) - len(np.unique(hashes))


def _hold_out_validation(
    train: StagedCorpus, config: PreprocessingConfig, staging_directory: Path
) -> StagedCorpus:
    valid = StagedCorpus("valid", config.languages, staging_directory, MAX_POSITIONS - 1)
    hashes = hash_pairs((record.sentences for record in train), config.languages)
    is_eligible, indices = np.ones(len(hashes), bool), []
    if config.vocab_from and (model := ModelManifest.load(config.vocab_from)):
        if training_filter := TrainingFilter.load(config.vocab_from):
            is_eligible = ~training_filter.contains(hashes)
        else:
            indices = find_stored_validation_indices(hashes, config.vocab_from, model.languages)
    selected = set(indices or select_validation_indices(hashes, is_eligible, config.seed))
    if not selected:
        raise Refusal(
            f"{config.vocab_from} was trained on every pair of --train, so none can be held out. "
            "Give other pairs with --valid."
        )
    valid.extend(record for index, record in enumerate(train) if index in selected)
    return valid


def _validate_language_order(corpus: StagedCorpus, identifier: LanguageIdentifier) -> None:
    for origin, pairs in corpus.first_rows.items():
        sides = enumerate(zip(*pairs, strict=True))
        if all(identifier.is_other_language(side, index) for index, side in sides):
            raise Refusal(
                f"{origin}: the languages are in the opposite order to the largest --train bitext. "
                f"Give {corpus.languages[0]} first and {corpus.languages[1]} second everywhere, or "
                "add a header to each table."
            )


def _validate_monolingual_language(
    corpus: StagedCorpus,
    language_index: int,
    identifier: LanguageIdentifier,
    languages: Sequence[str],
) -> None:
    for origin, rows in corpus.first_rows.items():
        if identifier.is_other_language([row[0] for row in rows], language_index):
            evidence = f"the text of {origin}, compared with the bitext,"
            raise _create_swapped_error(evidence, language_index, languages)


def _create_swapped_error(evidence: str, language_index: int, languages: Sequence[str]) -> Refusal:
    return Refusal(
        f"{_MONOLINGUAL_OPTIONS[language_index]} must be {languages[language_index]} text, but "
        f"{evidence} indicates {languages[1 - language_index]}. Give it to "
        f"{_MONOLINGUAL_OPTIONS[1 - language_index]}, or check the order of --train."
    )


def _create_splitter(train: StagedCorpus, language_index: int) -> SentenceSplitter:
    pairs = train.sample(_WORD_SAMPLE_SIZE, seed=0)
    counts = Counter(word for pair in pairs for word in pair[language_index].lower().split())
    words = {word for word, _ in counts.most_common(_FREQUENT_WORD_COUNT)}
    return SentenceSplitter(train.languages[language_index], words.__contains__)


def _read_sentences(path: Path, encoding: str, splitter: SentenceSplitter) -> Iterator[Record]:
    for record in read_monolingual(path, encoding):
        sentences = splitter.split(record.sentences[0])
        if len(sentences) == 1:
            yield record
        else:
            yield from (record._replace(sentences=(sentence,)) for sentence in sentences)
