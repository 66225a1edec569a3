"""Extract sentence pairs from a TSV, CSV or .xlsx table."""

import statistics
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path

import regex

from vmt_fairseq.errors import Refusal

from .normalization import normalize_text
from .readers import create_empty_file_error, is_stream
from .records import Record
from .table_formats import SAMPLE_ROW_COUNT, TableRow, detect_delimiter, read_delimited_rows
from .table_headers import TableLayout, find_header, find_layout, get_column, get_used_columns
from .workbooks import CONVERTED_CELL, WORKBOOK_SUFFIXES, read_sheets

_ERROR_VALUE = regex.compile(r"#(?:N/A|[A-Z_/0]+[!?])")  # such as #REF!, #DIV/0! and #NAME?
_SENTENCE_END = regex.compile(r"[\p{Sentence_Terminal}…][\p{Pe}\p{Pf}\p{Pi}\"' ]*$")


@dataclass(frozen=True)
class _Table:
    origin: str
    sample: list[list[str]]  # the first rows that are not empty
    rows: Iterator[TableRow]  # all rows that are not empty, normalized


def read_table(
    path: Path,
    languages: Sequence[str],
    columns: Sequence[str] | None,
    encoding: str,
    remarks: list[str],
) -> Iterator[Record]:
    """Yield a record for each data row. Skipped headers and sheets are appended to `remarks`."""
    if is_stream(path):
        raise Refusal(f"a table must be a file, because it is read twice, but {path} is a pipe.")
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        yield from _read_workbook(path, languages, columns, remarks)
        return
    delimiter = detect_delimiter(path, languages, encoding)
    table = _open_table(str(path), read_delimited_rows(path, delimiter, encoding))
    if not table.sample:
        raise create_empty_file_error(path)
    layout = find_layout(table.origin, table.sample, languages, columns)
    yield from _read_delimited_records(table, layout, delimiter, remarks)


def _open_table(origin: str, rows: Iterable[TableRow]) -> _Table:
    normalized = (TableRow(number, list(map(normalize_text, cells))) for number, cells in rows)
    non_empty = (row for row in normalized if any(row.cells))
    first_rows = list(islice(non_empty, SAMPLE_ROW_COUNT))
    return _Table(origin, [row.cells for row in first_rows], chain(first_rows, non_empty))


def _read_data_rows(table: _Table, layout: TableLayout, remarks: list[str]) -> Iterator[TableRow]:
    if skipped := list(islice(table.rows, layout.first_data_row)):
        remarks.append(f"header: {table.origin}, line {skipped[-1].line_number}")
    return table.rows


def _create_record(origin: str, row: TableRow, layout: TableLayout) -> Record:
    pair = tuple(row.cells[column] if column < len(row.cells) else "" for column in layout.columns)
    defect = None
    if CONVERTED_CELL in pair:
        defect = "date or Boolean cell"
    elif any(map(_ERROR_VALUE.fullmatch, pair)):
        defect = "error cell"
    return Record(origin, row.line_number, pair, defect)


def _read_delimited_records(
    table: _Table, layout: TableLayout, delimiter: str, remarks: list[str]
) -> Iterator[Record]:
    """Detect rows in which an unquoted delimiter may have shifted the cells."""
    sample = table.sample[layout.first_data_row :] or table.sample
    header_width = len(table.sample[layout.first_data_row - 1]) if layout.first_data_row else 0
    usual_width = min(statistics.multimode(map(len, sample)))
    usual_used_width = min(statistics.multimode(map(_get_used_width, sample)))
    if header_width:
        usual_width = min(usual_width, header_width)
    usual_width, usual_used_width = (
        max(width, max(layout.columns) + 1)
        for width in (usual_width, min(usual_used_width, usual_width))
    )

    rows = _read_data_rows(table, layout, remarks)
    previous_width, row = 0, next(rows, None)
    while row:
        following = next(rows, None)
        record, width = _create_record(table.origin, row, layout), len(row.cells)
        if width > usual_width and _get_used_width(row.cells) > usual_used_width:
            # Extra cells are notes if the table has such a column and the pair is not truncated.
            has_note_column = (
                width <= header_width
                or (delimiter != "\t" and layout.is_named)
                or (
                    delimiter == "\t" and width in (previous_width, following and len(following[1]))
                )
            )
            if not (has_note_column and all(map(_SENTENCE_END.search, record.sentences))):
                if delimiter != "\t" and width > header_width:
                    raise Refusal(
                        f"{table.origin}, line {row.line_number}: {width} cells where "
                        f"{usual_width} are expected, so its --columns are ambiguous. "
                        f"Enclose sentences that hold {delimiter!r} in quotes."
                    )
                record = record._replace(defect="extra cells")
        yield record
        previous_width, row = width, following


def _get_used_width(cells: Sequence[str]) -> int:
    return get_used_columns([cells])[-1] + 1


def _read_workbook(
    path: Path, languages: Sequence[str], columns: Sequence[str] | None, remarks: list[str]
) -> Iterator[Record]:
    samples = {origin: _open_table(origin, rows).sample for origin, rows in read_sheets(path)}
    samples = {origin: sample for origin, sample in samples.items() if sample}
    if not samples:
        raise create_empty_file_error(path)
    layouts = _find_sheet_layouts(samples, languages, columns)
    for origin, rows in read_sheets(path):
        if layout := layouts.get(origin):
            if len(samples) > 1:
                remarks.append(f"read: {origin}")
            for row in _read_data_rows(_open_table(origin, rows), layout, remarks):
                yield _create_record(origin, row, layout)
        elif origin in samples:
            remarks.append(f"skipped: {origin}. To read it, give it a header with both languages")


def _find_sheet_layouts(
    samples: dict[str, list[list[str]]], languages: Sequence[str], columns: Sequence[str] | None
) -> dict[str, TableLayout]:
    """Select the sheets with a matching header, and those that continue a selected sheet."""
    layouts, errors = {}, {}
    for origin, sample in samples.items():
        try:
            layouts[origin] = find_layout(origin, sample, languages, columns)
        except Refusal as error:
            errors[origin] = error
    if not layouts:
        raise errors[max(errors, key=lambda origin: len(samples[origin]))]
    selected = {origin: layout for origin, layout in layouts.items() if layout.first_data_row}
    if not selected:
        largest = max(layouts, key=lambda origin: len(samples[origin]))
        selected = {largest: layouts[largest]}
    reference = next(iter(selected))
    for origin, sample in samples.items():
        if origin in selected:
            reference = origin
        elif not find_header(sample, languages) and _is_continuation(
            sample, samples[reference], selected[reference]
        ):
            selected[origin] = replace(selected[reference], first_data_row=0)
    return selected


def _is_continuation(
    sample: list[list[str]], reference: list[list[str]], layout: TableLayout
) -> bool:
    """Whether both language columns have cells about as long as in the `reference` sheet."""
    for column in layout.columns:
        own, expected = (
            get_column(sample, column),
            get_column(reference[layout.first_data_row :], column),
        )
        if not own or not expected:
            return False
        if not 0.5 <= statistics.mean(map(len, own)) / statistics.mean(map(len, expected)) <= 2:
            return False
    return get_used_columns(sample)[-1] <= get_used_columns(reference)[-1]
