"""Read the sheets of an .xlsx workbook."""

import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from vmt_fairseq.errors import Refusal

from .table_formats import TableRow

if TYPE_CHECKING:
    from openpyxl.worksheet._read_only import ReadOnlyWorksheet

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
# Replaces a cell that the spreadsheet converted to a date, a time or a Boolean: its text is lost.
CONVERTED_CELL = "#CONVERTED!"


def read_sheets(path: Path) -> Iterator[tuple[str, Iterator[TableRow]]]:
    """Yield a label and the rows of each sheet. Consume the rows before requesting the next."""
    import openpyxl

    with _convert_errors(str(path)), warnings.catch_warnings(action="ignore"):
        workbook = openpyxl.load_workbook(path, read_only=True, data_only=True)
    with closing(workbook):
        if not workbook.worksheets:
            raise Refusal(
                f"{path} has no readable sheet. If it is a Strict Open XML spreadsheet, save it "
                "as an ordinary Excel workbook or as .csv."
            )
        for sheet in workbook.worksheets:
            origin = f"{path}, sheet {sheet.title!r}"
            yield origin, _read_rows(sheet, origin)


def _read_rows(sheet: ReadOnlyWorksheet, origin: str) -> Iterator[TableRow]:
    from openpyxl.utils.escape import unescape

    def format_cell(value: object) -> str:
        if isinstance(value, str):
            # Each half of a surrogate pair has its own escape, such as _xD83D_.
            return unescape(value).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        if value is None:
            return ""
        return str(value) if type(value) in (int, float) else CONVERTED_CELL

    with _convert_errors(origin):
        sheet.reset_dimensions()  # Some programs store wrong dimensions.
        for line_number, values in enumerate(sheet.iter_rows(values_only=True), 1):
            yield TableRow(line_number, list(map(format_cell, values)))


@contextmanager
def _convert_errors(origin: str) -> Iterator[None]:
    """openpyxl passes on whatever its ZIP, XML and value parsers raise on a damaged file."""
    try:
        yield
    except Exception as error:
        reason = str(error).partition("\n")[0]
        raise Refusal(f"cannot read {origin} as a workbook: {reason}. Save it again.") from None
