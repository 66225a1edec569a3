"""Read the lines of text files."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO

from vmt_fairseq.errors import Refusal

STDIN = Path("-")
MAX_LINE_CHARACTERS = 10_000_000

_DECOMPRESSORS: dict[str, Callable[[Path], IO[bytes] | io.BufferedIOBase]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
}
_BINARY_FORMATS = {
    suffix: description
    for suffixes, description in {
        ".zip .tar .tgz .7z .rar .zst": "an archive. Extract it, and give the text files in it",
        ".xls .xlsb .ods .numbers": "a workbook in an unsupported format. Save it as .xlsx or .csv",
        ".xlsx .xlsm": "a workbook, which is accepted only as one table of sentence pairs",
        ".docx .odt .rtf .pdf": "a formatted document. Save it as plain text",
        ".parquet .arrow": "a binary table. Save it as .tsv or .csv",
    }.items()
    for suffix in suffixes.split()
}
# Bytes that failed to decode, and the NULs that make UTF-16 valid UTF-8.
_UNDECODED = re.compile("[\x00\udc80-\udcff]")


def get_content_suffix(path: Path) -> str:
    """Return the lower-case suffix of `path`, disregarding that of its compression."""
    return (path.with_suffix("") if path.suffix.lower() in _DECOMPRESSORS else path).suffix.lower()


def is_stream(path: Path) -> bool:
    """Whether `path` can be read only once."""
    return path == STDIN or path.is_fifo() or path.is_char_device()


def read_lines(path: Path, encoding: str = "utf-8") -> Iterator[str]:
    """Yield lines without terminators. An inner CR is a space, unless it ends every line."""
    try:
        codecs.lookup(encoding)
    except LookupError:
        raise Refusal(
            f"--encoding must be a known encoding, such as utf-16 or cp1252, but is {encoding!r}."
        ) from None
    if description := _BINARY_FORMATS.get(get_content_suffix(path)):
        raise Refusal(f"{path} must be plain text, but is {description}.")
    line_number = 0
    try:
        with _open_text(path, encoding) as file:
            lines: Iterator[str] = iter(partial(file.readline, MAX_LINE_CHARACTERS + 1), "")
            while line := next(lines, ""):
                line_number += 1
                if _UNDECODED.search(line):
                    raise _create_encoding_error(path, line_number, encoding)
                if len(line) > MAX_LINE_CHARACTERS:
                    raise Refusal(
                        f"{path}, line {line_number}: longer than {MAX_LINE_CHARACTERS:,} "
                        "characters. Put one sentence on each line, and end it with a line feed."
                    )
                text = line.rstrip("\r\n")
                if line_number == 1:
                    text = text.removeprefix("\ufeff")
                    if "\r" in text:
                        if not (second_line := next(lines, "")):
                            yield from text.split("\r")
                            return
                        lines = chain([second_line], lines)
                yield text.replace("\r", " ")
    except UnicodeError:
        raise _create_encoding_error(path, line_number + 1, encoding) from None
    except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise Refusal(f"cannot read {path}: {reason}.") from None


def create_empty_file_error(path: Path) -> Refusal:
    return Refusal(f"{path} is empty. Give a file with one sentence on each line.")


def _open_text(path: Path, encoding: str) -> io.TextIOWrapper:
    binary: IO[bytes] | io.BufferedIOBase
    if path == STDIN:
        binary = open(sys.stdin.fileno(), "rb", closefd=False)  # noqa: SIM115
    elif decompress := _DECOMPRESSORS.get(path.suffix.lower()):
        binary = decompress(path)
    else:
        binary = path.open("rb")
    return io.TextIOWrapper(binary, encoding, "surrogateescape", newline="\n")  # type: ignore[arg-type]


def _create_encoding_error(path: Path, line_number: int, encoding: str) -> Refusal:
    return Refusal(
        f"{path}, line {line_number}: not {encoding} text, or it holds a NUL character. "
        "Specify the file's encoding with --encoding, such as utf-16 or cp1252."
    )
