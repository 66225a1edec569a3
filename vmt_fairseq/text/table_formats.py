"""Parse and write delimited text: the delimiter, quoting, and escaping for spreadsheets."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from vmt_fairseq.errors import Refusal

from .readers import MAX_LINE_CHARACTERS, get_content_suffix, read_lines
from .table_headers import find_header

SAMPLE_ROW_COUNT = 200  # from which the format and the layout of a table are determined

_STRUCTURED_SUFFIXES = {
    ".tmx": "TMX",
    ".xlf": "XLIFF",
    ".xliff": "XLIFF",
    ".po": "a gettext catalog",
    ".json": "JSON",
    ".jsonl": "JSON Lines",
    ".ndjson": "JSON Lines",
}
_JSON_OBJECT = re.compile(r'\s*\{\s*"[^"]*"\s*:.*\}\s*')
# A spreadsheet evaluates a cell that starts with = + - or @, and strips a leading double quote.
# Leading apostrophes are included, so that the escaping is reversible.
_NEEDS_ESCAPE = re.compile(r"""'*[=+\-@"]""")
_SCORE = re.compile(r"-?\d+\.\d{4}")


class TableRow(NamedTuple):
    line_number: int
    cells: list[str]


def format_scored_row(scores: Iterable[float], sentences: Iterable[str]) -> str:
    """Return a TSV row whose sentences a spreadsheet opens as text; see `_unescape_scored_row`."""
    escaped = (f"'{text}" if _NEEDS_ESCAPE.match(text) else text for text in sentences)
    return "\t".join([*(f"{score:.4f}" for score in scores), *escaped])


def _unescape_scored_row(cells: list[str]) -> list[str]:
    """Undo `format_scored_row`. In other tables, a leading apostrophe may be a letter."""
    if len(cells) < 3 or not all(map(_SCORE.fullmatch, cells[:-2])):
        return cells
    return [cell.removeprefix("'") if _NEEDS_ESCAPE.match(cell) else cell for cell in cells]


def validate_unstructured(path: Path, first_lines: Sequence[str]) -> None:
    """Reject markup and JSON, whose syntax would otherwise be read as sentences."""
    description = _STRUCTURED_SUFFIXES.get(get_content_suffix(path))
    lines = [line for line in first_lines if line.strip()]
    if lines and not description:
        if lines[0].lstrip().startswith("<?xml"):
            description = "XML"
        elif all(map(_JSON_OBJECT.fullmatch, lines)):
            description = "JSON Lines"
    if description:
        raise Refusal(
            f"{path} is {description}, which is not supported. Convert it to plain text or to a "
            "table (.tsv, .csv or .xlsx), and repeat --train for each table."
        )


def is_table(path: Path, first_lines: Sequence[str]) -> bool:
    """Whether most of `first_lines` have several cells."""
    lines = [line.strip() for line in first_lines if line.strip()]
    row_counts = [sum("\t" in line for line in lines)]
    if get_content_suffix(path) == ".csv":
        csv.field_size_limit(MAX_LINE_CHARACTERS)
        for delimiter in ",;":
            # In prose, a comma or a semicolon is followed by a space.
            rows = csv.reader(lines, delimiter=delimiter)
            row_counts.append(sum(any(cell[:1].strip() for cell in row[1:]) for row in rows))
    return 2 * max(row_counts) > len(lines)


def detect_delimiter(path: Path, languages: Sequence[str], encoding: str) -> str:
    """Return the tab, comma or semicolon that separates the cells of `path`."""
    lines = list(islice(filter(str.strip, read_lines(path, encoding)), SAMPLE_ROW_COUNT))
    validate_unstructured(path, lines)
    if not lines or get_content_suffix(path) == ".tsv":
        return "\t"
    csv.field_size_limit(MAX_LINE_CHARACTERS)
    tables = {delimiter: list(csv.reader(lines, delimiter=delimiter)) for delimiter in ";,"}
    tables["\t"] = [line.split("\t") for line in lines]
    split_fractions = {
        delimiter: sum(len(row) > 1 for row in rows) / len(rows)
        for delimiter, rows in tables.items()
    }
    if split_fractions["\t"] >= 0.5:
        return "\t"
    for delimiter in "\t;,":
        if (header := find_header(tables[delimiter], languages)) and all(header.candidates):
            return delimiter
    # Prose is full of commas, so without a header only the suffix shows that they are delimiters.
    if get_content_suffix(path) != ".csv" or max(split_fractions.values()) < 0.5:
        raise Refusal(
            f"{path} is not a table with two --columns. Give two line-aligned files, or one "
            "table: tab-separated, .csv or .xlsx."
        )
    if split_fractions[";"] == split_fractions[","]:
        raise Refusal(
            f"{path}: both ',' and ';' could separate its --columns. "
            f"Add a header row, such as {languages[0]};{languages[1]}"
        )
    return max(";,", key=split_fractions.__getitem__)


def read_delimited_rows(path: Path, delimiter: str, encoding: str) -> Iterator[TableRow]:
    csv.field_size_limit(MAX_LINE_CHARACTERS)
    if delimiter == "\t" and not _is_quoted_tsv(path, encoding):
        for line_number, line in enumerate(read_lines(path, encoding), 1):
            yield TableRow(line_number, _unescape_scored_row(line.split("\t")))
        return
    # A space after a closing quote, or before an opening one, would make the quote literal.
    lines = (line.rstrip(" ") + "\n" for line in read_lines(path, encoding))
    reader = csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=True)
    line_number = 1
    try:
        for cells in reader:
            yield TableRow(line_number, cells)
            line_number = reader.line_num + 1
    except csv.Error as error:
        raise Refusal(
            f"{path}, line {line_number}: a quote is not closed at the end of its cell ({error}). "
            'Enclose the cell in quotes and write each quote inside it as "".'
        ) from None


def _is_quoted_tsv(path: Path, encoding: str) -> bool:
    """Whether the quotes of a TSV file are CSV syntax, as opposed to part of its sentences."""
    record_lines: list[str] = []

    def read_and_record_lines() -> Iterator[str]:
        for line in read_lines(path, encoding):
            record_lines.append(line.rstrip(" ") + "\n")
            yield record_lines[-1]

    counts: Counter[str] = Counter()
    reader = csv.reader(read_and_record_lines(), delimiter="\t", strict=True)
    try:
        for row_index, cells in enumerate(reader):
            record, offset = "".join(record_lines), 0
            record_lines.clear()
            for cell in cells:
                is_quoted = record.startswith('"', offset)
                offset += len(cell) + 1 + (2 + cell.count('"') if is_quoted else 0)
                spans_cells = "\t" in cell and ("\n" in cell or len(cells) < 2)
                if spans_cells or ('"' in cell and not is_quoted):
                    return False
                if is_quoted:
                    counts["escaped"] += any(character in cell for character in '"\n\t')
                    counts["quoted with comma" if "," in cell else "quoted"] += 1
                elif row_index and len(cells) > 1 and any(map(str.isalpha, cell)):
                    counts["bare with comma" if "," in cell else "bare"] += 1
    except csv.Error:
        return False
    if counts["escaped"]:
        return True
    quotes_all = counts["quoted"] and not counts["bare"]
    quotes_commas = counts["quoted with comma"] and not counts["quoted"]  # as Excel does
    return bool(quotes_all or quotes_commas) and not counts["bare with comma"]
