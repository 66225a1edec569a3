"""Standard streams and progress bars."""

import contextlib
import io
import os
import stat
import sys
from argparse import Namespace
from collections.abc import Iterable, Iterator
from pathlib import Path

from vmt_fairseq.errors import Refusal
from vmt_fairseq.text.readers import STDIN, is_stream, read_lines
from vmt_fairseq.text.records import InputReport


def configure_standard_streams() -> None:
    """Use UTF-8 in every locale. Python sets a stream to None if its descriptor is closed."""
    if sys.stderr is None:
        sys.stderr = open(os.devnull, "w")  # noqa: SIM115
    if sys.stdout is None:
        raise Refusal("standard output is closed.")
    if sys.stdin is None:
        sys.stdin = open(os.devnull)  # noqa: SIM115
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="surrogateescape")


def discard_output() -> None:
    """Drop buffered output that cannot be written, or Python would report it again at exit."""
    with contextlib.suppress(io.UnsupportedOperation):
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def validate_output_is_not_input(args: Namespace) -> None:
    """Reject `vmt ... FILE >> FILE`, which would read its own output without end."""
    try:
        output = os.fstat(sys.stdout.fileno())
    except io.UnsupportedOperation:
        return
    if not stat.S_ISREG(output.st_mode):
        return
    for path in _find_paths(list(vars(args).values())):
        with contextlib.suppress(OSError):  # A missing input is reported when it is read.
            if os.path.samestat(output, os.fstat(0) if path == STDIN else path.stat()):
                name = "standard input" if path == STDIN else f"the input {path}"
                raise Refusal(f"standard output is the same file as {name}. Write to another file.")


def _find_paths(value: object) -> Iterator[Path]:
    if isinstance(value, Path):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from _find_paths(item)


def count_lines(path: Path, encoding: str) -> int | None:
    """Read a file once, so that its errors precede any output. Return None for a pipe."""
    return None if is_stream(path) else sum(1 for _ in read_lines(path, encoding))


def print_input_report(report: InputReport) -> None:
    """Report the rows of a table that were not read, on standard error."""
    if report.drop_counts:
        print(f"warning: dropped {report.format_drop_counts()}", file=sys.stderr)
    for line in report.format_details():
        print(f"  {line}", file=sys.stderr)


def show_progress[Item](
    items: Iterable[Item], total: int | None, description: str, unit: str = " lines"
) -> Iterable[Item]:
    """Show a progress bar on standard error, once the work has taken a few seconds."""
    if total is None and sys.stdin.isatty():
        return items
    from tqdm import tqdm

    interval = 0.1 if sys.stderr.isatty() else 30  # seconds
    return tqdm(items, description, total, unit=unit, delay=3, mininterval=interval, leave=False)
