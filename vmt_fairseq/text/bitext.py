"""Read a bitext from two line-aligned files or one table, and monolingual text from plain files."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice, zip_longest
from pathlib import Path

from vmt_fairseq.errors import Refusal

from .languages import match_language, resolve_language
from .normalization import normalize_text
from .readers import create_empty_file_error, read_lines
from .records import InputReport, Record
from .table_formats import SAMPLE_ROW_COUNT, is_table, validate_unstructured
from .tables import read_table


def validate_bitext_paths(option: str, paths: Sequence[Path], languages: Sequence[str]) -> None:
    """Check the number of `paths` given to `option`, and their order against their names."""
    if len(paths) > 2:
        raise Refusal(
            f"{option} takes two line-aligned files or one table, but has {len(paths)} files."
            + _get_repetition_advice(option)
        )
    if len(paths) == 2 and (
        paths[0] == paths[1]
        or [_find_language_in_name(path, languages) for path in paths] == [1, 0]
        or any(has_other_language_suffix(*item, languages) for item in enumerate(paths))
    ):
        raise Refusal(
            f"{option} {paths[0]} {paths[1]}: give the {languages[0]} file first, "
            f"then the {languages[1]} file."
        )


def has_other_language_suffix(language_index: int, path: Path, languages: Sequence[str]) -> bool:
    """Whether the last suffix of `path` denotes the language that is not `language_index`."""
    return _find_language_in_label(path.suffix[1:], languages) == 1 - language_index


def read_bitext(
    option: str,
    paths: Sequence[Path],
    languages: Sequence[str],
    columns: Sequence[str] | None,
    encoding: str,
    report: InputReport,
    raw: bool = False,
) -> Iterator[Record]:
    """Yield the normalized pairs of `paths`, including those with an empty side.

    Rows of a table that cannot be read as a pair are added to `report` instead. With `raw`, the
    lines of two files are not normalized.
    """
    if len(paths) == 2:
        origin = f"{paths[0]} and {paths[1]}"
        pairs = read_aligned_lines(paths[0], paths[1], encoding, option)
        for line_number, pair in enumerate(pairs, 1):
            yield Record(origin, line_number, pair if raw else tuple(map(normalize_text, pair)))
        return
    for record in read_table(paths[0], languages, columns, encoding, report.remarks):
        if record.defect:
            report.add_dropped(record, record.defect)
        else:
            yield record


def read_monolingual(path: Path, encoding: str) -> Iterator[Record]:
    """Yield the normalized lines of `path` that are not empty."""
    advice = " Give monolingual text as plain lines, and a table of pairs to --train."
    origin, is_empty = str(path), True
    for line_number, line in enumerate(_read_plain_lines(path, encoding, advice), 1):
        if text := normalize_text(line):
            is_empty = False
            yield Record(origin, line_number, (text,))
    if is_empty:
        raise create_empty_file_error(path)


def read_aligned_lines(
    source_path: Path, target_path: Path, encoding: str = "utf-8", option: str = ""
) -> Iterator[tuple[str, str]]:
    """Yield the raw lines of two files side by side, without trailing blank lines.

    A difference in length is raised after the last pair, so consume all pairs before using any.
    """
    advice = " Give two line-aligned files or one table." + _get_repetition_advice(option)
    paths = source_path, target_path
    line_counts, yielded_count = [0, 0], 0  # up to the last line that is not blank
    rows = zip_longest(*(_read_plain_lines(path, encoding, advice) for path in paths), fillvalue="")
    for line_number, (source, target) in enumerate(rows, 1):
        for index, line in enumerate((source, target)):
            if line.strip():
                line_counts[index] = line_number
        if line_number in line_counts:
            yield from [("", "")] * (line_number - 1 - yielded_count)
            yield source, target
            yielded_count = line_number
    for path, line_count in zip(paths, line_counts, strict=True):
        if not line_count:
            raise create_empty_file_error(path)
    if line_counts[0] != line_counts[1]:
        raise Refusal(
            f"{source_path} has {line_counts[0]} lines but {target_path} has {line_counts[1]}, not "
            "counting trailing blank lines. Each line must translate the line with the same "
            "number in the other file."
        )


def _read_plain_lines(path: Path, encoding: str, advice: str) -> Iterator[str]:
    lines = read_lines(path, encoding)
    first_lines = list(islice(lines, SAMPLE_ROW_COUNT))
    validate_unstructured(path, first_lines)
    if is_table(path, first_lines):
        raise Refusal(f"{path} must be plain text, but is a table with several columns.{advice}")
    return chain(first_lines, lines)


def _get_repetition_advice(option: str) -> str:
    return f" Repeat {option} for each bitext." if option.startswith("--") else ""


def _find_language_in_name(path: Path, languages: Sequence[str]) -> int | None:
    """Return the index of the language in a name such as `corpus.deu.gz` or `news_German.txt`."""
    for part in reversed(path.name.split(".")):
        if (index := _find_language_in_label(part, languages)) is not None:
            return index
    return None


def _find_language_in_label(label: str, languages: Sequence[str]) -> int | None:
    if label in languages:
        return languages.index(label)
    named = {resolve_language(word, languages) for word in re.split("[-_ ]", label)} - {None}
    if len(named) == 2:  # A language pair, such as `en-de`, is not English as spoken in Germany.
        return None
    match = match_language(label, languages)
    return match.language_index if match else languages.index(named.pop()) if named else None
