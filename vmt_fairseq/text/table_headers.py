"""Find the header of a table and the two columns that hold the languages."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from vmt_fairseq.errors import Refusal

from .languages import LanguageMatch, is_known_language, match_language

type Rows = Sequence[Sequence[str]]

_MAX_HEADER_ROW = 12  # Titles and notes may precede the header.
_ROLE_WORDS = (
    {"source", "src", "original", "input"},
    {"target", "tgt", "trg", "translation", "output"},
)
_GENERIC_WORDS = {"text", "sentence", "sentences", "segment", "language", "lang"}.union(
    *_ROLE_WORDS
)
_GENERIC_WORD = re.compile(rf"(?<![^\W_])(?:{'|'.join(_GENERIC_WORDS)})(?![^\W_])")
_GENERATED_LABEL = re.compile(
    rf"(?:{'|'.join(_GENERIC_WORDS)}|l|col|column|field|unnamed:)[ _]?(?:\d+|[ab])"
)
_IDENTIFIER = re.compile(r"[!-~]*\d|\w+://\S+")


@dataclass(frozen=True)
class TableLayout:
    columns: tuple[int, int]  # of the source and the target, from 0
    first_data_row: int  # Earlier rows are titles and the header.
    is_named: bool  # by the header or by --columns, as opposed to the first two columns


@dataclass(frozen=True)
class Header:
    row_index: int
    candidates: list[list[int]]  # for each language, the columns that may hold it


def find_layout(
    origin: str, rows: Rows, languages: Sequence[str], columns: Sequence[str] | None
) -> TableLayout:
    """Determine the layout from the first non-empty, normalized `rows` of the table `origin`.

    `columns` is the value of --columns: two header names, or two numbers counted from 1.
    """
    if columns and not all(name.isdecimal() for name in columns):
        return _find_named_columns(origin, rows, columns)
    header = find_header(rows, languages)
    if columns:
        return _get_numbered_columns(origin, rows, columns, header, languages)
    if header:
        if not all(header.candidates):
            raise _create_ambiguity_error(
                origin,
                f"the row {list(rows[header.row_index])} looks like a header, but does not name "
                f"both {languages[0]} and {languages[1]}",
            )
        layout = _get_unique_layout(origin, header)
    elif len(used_columns := get_used_columns(rows)) < 2:
        raise _create_ambiguity_error(
            origin, "it has one column (for line-aligned text, give two files)"
        )
    else:
        layout = TableLayout((used_columns[0], used_columns[1]), 0, is_named=False)
    for column in layout.columns:
        cells = get_column(rows[layout.first_data_row :], column)
        if 2 * sum(map(_is_identifier, cells)) > len(cells):
            raise _create_ambiguity_error(
                origin, f"column {column + 1} holds no sentences ({cells[-1]!r})"
            )
    return layout


def find_header(rows: Rows, languages: Sequence[str]) -> Header | None:
    """Find the row that names both languages, or else a first row that resembles a header."""
    unmatched, is_first_row = None, True
    for row_index, row in enumerate(rows[:_MAX_HEADER_ROW]):
        cells = [cell.strip().casefold() for cell in row]
        if sum(map(bool, cells)) < 2:
            continue  # a title
        matches = [_match_cell(cell, languages) for cell in cells]
        candidates = [
            _get_best_columns(matches, language_index) or _get_role_columns(cells, role_words)
            for language_index, role_words in enumerate(_ROLE_WORDS)
        ]
        if all(candidates):
            return Header(row_index, candidates)
        # In a later row, `English` beside `Englisch` is an entry of a word list.
        if is_first_row and (any(candidates) or _resembles_header(cells)):
            unmatched = Header(row_index, candidates)
        is_first_row = False
    return unmatched


def get_used_columns(rows: Rows) -> list[int]:
    return sorted({column for row in rows for column, cell in enumerate(row) if cell})


def get_column(rows: Rows, column: int) -> list[str]:
    """Return the cells of `column` that are not empty."""
    return [row[column] for row in rows if column < len(row) and row[column]]


def _find_named_columns(origin: str, rows: Rows, names: Sequence[str]) -> TableLayout:
    for row_index, row in enumerate(rows[:_MAX_HEADER_ROW]):
        candidates = [
            [
                column
                for column, cell in enumerate(row)
                if cell.casefold() == name.strip().casefold()
            ]
            for name in names
        ]
        if all(candidates):
            return _get_unique_layout(origin, Header(row_index, candidates))
    raise Refusal(
        f"{origin}: no header row has both {names[0]!r} and {names[1]!r}. "
        "Give --columns two names from the header, or two numbers counted from 1."
    )


def _get_numbered_columns(
    origin: str, rows: Rows, numbers: Sequence[str], header: Header | None, languages: Sequence[str]
) -> TableLayout:
    source, target = (int(number) - 1 for number in numbers)
    column_count = max(map(len, rows))
    if source == target or not (0 <= source < column_count and 0 <= target < column_count):
        raise Refusal(
            f"{origin}: --columns must be two different numbers from 1 to {column_count}, "
            f"but is {' '.join(numbers)}."
        )
    if header:
        labels = dict(enumerate(rows[header.row_index]))
        matches = [_match_cell(labels.get(c, "").casefold(), languages) for c in (source, target)]
        if [match and match.language_index for match in matches] == [1, 0]:
            raise Refusal(
                f"{origin}: --columns must give the {languages[0]} column first, but column "
                f"{source + 1} has the header {labels[source]!r}."
            )
    return TableLayout((source, target), header.row_index + 1 if header else 0, is_named=True)


def _match_cell(cell: str, languages: Sequence[str]) -> LanguageMatch | None:
    """Match a lower-case header such as `german`, `text_de` or `source (english)`."""
    if len(cell) > 80:
        return None
    if match := match_language(cell, languages):
        return match
    label = _GENERIC_WORD.sub("", cell).strip(" _:./-")
    if label[:1] in "([" and label[-1:] in ")]":
        label = label[1:-1]
    if match := match_language(label, languages):
        return match
    # In `deutsch / german` or `dolnoserbski (lower sorbian)`, one of the names suffices.
    names = [name.strip() for name in re.split(r"[/()\[\]]", label)]
    names = [name for name in names if is_known_language(name) or match_language(name, languages)]
    match = match_language(names[0], languages) if names else None
    return match and match._replace(specificity=-1)


def _get_best_columns(matches: Sequence[LanguageMatch | None], language_index: int) -> list[int]:
    specificities = {
        column: match.specificity
        for column, match in enumerate(matches)
        if match and match.language_index == language_index
    }
    highest = max(specificities.values(), default=0)
    return [column for column, value in specificities.items() if value == highest]


def _get_role_columns(cells: Sequence[str], role_words: set[str]) -> list[int]:
    word_sets = [set(re.findall(r"[^\s_()\[\]:./-]+", cell)) for cell in cells]
    return [
        i for i, words in enumerate(word_sets) if words & role_words and words <= _GENERIC_WORDS
    ]


def _resembles_header(cells: Sequence[str]) -> bool:
    """Whether a cell is a language name, or all are codes or generated labels such as `col1`."""
    cells = [cell for cell in cells if cell]
    if all(is_known_language(cell) or _GENERATED_LABEL.fullmatch(cell) for cell in cells):
        return True
    # One short cell is not enough: many words, such as `no` and `man`, are also language codes.
    return any(3 < len(cell) <= 80 and is_known_language(cell) for cell in cells)


def _is_identifier(cell: str) -> bool:
    """Whether `cell` is a number, a date, a URL or a key such as `s-104`."""
    return not any(map(str.isalpha, cell)) or bool(_IDENTIFIER.fullmatch(cell))


def _get_unique_layout(origin: str, header: Header) -> TableLayout:
    sources, targets = header.candidates
    if len(sources) != 1 or len(targets) != 1 or sources == targets:
        raise _create_ambiguity_error(
            origin, "its header does not name exactly one column for each language"
        )
    return TableLayout((sources[0], targets[0]), header.row_index + 1, is_named=True)


def _create_ambiguity_error(origin: str, reason: str) -> Refusal:
    return Refusal(
        f"{origin}: cannot determine which columns to read: {reason}. "
        "Select them with --columns, by header name or by number from 1."
    )
