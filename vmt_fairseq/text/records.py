"""Rows of a corpus with their location in the input, and the report of those that are dropped."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

_MAX_REPORTED_LINES = 10  # for each reason and input


class Record(NamedTuple):
    """One sentence pair, or one monolingual sentence."""

    origin: str  # the file, or the file and sheet
    line_number: int  # from 1
    sentences: Sequence[str]
    defect: str | None = None  # why the row cannot be read as a pair


class InputReport:
    """Counts dropped rows by reason, with their first line numbers, and collects remarks."""

    def __init__(self) -> None:
        self.drop_counts: Counter[str] = Counter()
        self.remarks: list[str] = []
        self._line_numbers: dict[tuple[str, str], list[int]] = defaultdict(list)

    def add_dropped(self, record: Record, reason: str) -> None:
        self.drop_counts[reason] += 1
        line_numbers = self._line_numbers[reason, record.origin]
        if len(line_numbers) <= _MAX_REPORTED_LINES and record.line_number not in line_numbers:
            line_numbers.append(record.line_number)

    def format_drop_counts(self) -> str:
        """Return, for example, "2 empty, 1 too long"."""
        return ", ".join(f"{count} {reason}" for reason, count in self.drop_counts.items())

    def format_details(self) -> list[str]:
        """Return one line for each reason and input, followed by the remarks."""
        locations = [
            f"{reason}: {origin}, {format_line_numbers(line_numbers)}"
            for (reason, origin), line_numbers in self._line_numbers.items()
        ]
        return locations + self.remarks


def format_line_numbers(line_numbers: Sequence[int]) -> str:
    """Return, for example, "line 3" or "lines 3, 7". A long list is abbreviated."""
    listed = ", ".join(map(str, line_numbers[:_MAX_REPORTED_LINES]))
    ellipsis = ", ..." if len(line_numbers) > _MAX_REPORTED_LINES else ""
    return f"{'line' if len(line_numbers) == 1 else 'lines'} {listed}{ellipsis}"
