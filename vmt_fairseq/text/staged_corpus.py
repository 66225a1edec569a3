"""Normalized corpora in temporary files, so that memory use does not grow with the text."""

import random
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from tqdm import tqdm

from .normalization import is_filler
from .records import InputReport, Record

_MAX_SUBWORD_CHARACTERS = 16  # SentencePiece's limit
_FIRST_ROW_COUNT = 2000


class StagedCorpus:
    """A bitext or a monolingual corpus between reading and binarization.

    Args:
        split: "train", "valid" or "test".
        languages: One code for monolingual text, two for a bitext.
        staging_directory: Receives the temporary file.
        max_length: Sentences with more subwords are dropped.
    """

    def __init__(
        self, split: str, languages: Sequence[str], staging_directory: Path, max_length: int
    ) -> None:
        self.languages, self.max_length = languages, max_length
        is_bitext = len(languages) == 2
        self.name = split if is_bitext else f"mono {languages[0]}"
        self.file_prefix = f"{split}.{languages[0]}-{languages[1] if is_bitext else None}"
        self.size = 0
        self.report = InputReport()
        self.first_rows: dict[str, list[Sequence[str]]] = {}  # by origin
        self._origins: list[str] = []
        self._path = staging_directory / self.name
        self._path.touch()

    def extend(self, records: Iterable[Record]) -> None:
        """Append the `records` that are usable, and add the others to the report."""
        origin, origin_index = "", 0
        first_rows: list[Sequence[str]] = []
        max_characters = self.max_length * _MAX_SUBWORD_CHARACTERS
        with self._path.open("a", encoding="utf-8", newline="\n") as file:
            for record in tqdm(
                records, f"reading {self.name}", unit=" lines", delay=2, leave=False
            ):
                sentences = record.sentences
                if not all(sentences):
                    self.report.add_dropped(record, "empty")
                elif any(map(is_filler, sentences)):
                    self.report.add_dropped(record, "filler")
                elif max(map(len, sentences)) > max_characters:
                    self.report.add_dropped(record, "too long")
                else:
                    if record.origin != origin:
                        origin, origin_index = record.origin, len(self._origins)
                        self._origins.append(origin)
                        first_rows = self.first_rows.setdefault(origin, [])
                    if len(first_rows) < _FIRST_ROW_COUNT:
                        first_rows.append(sentences)
                    file.write(f"{origin_index}\t{record.line_number}\t{'\t'.join(sentences)}\n")
                    self.size += 1

    def __iter__(self) -> Iterator[Record]:
        return map(self._parse_line, self._read_lines())

    def sample(self, count: int, seed: int) -> list[Sequence[str]]:
        """Return up to `count` random rows, in corpus order."""
        indices = set(random.Random(seed).sample(range(self.size), min(count, self.size)))
        lines = (line for index, line in enumerate(self._read_lines()) if index in indices)
        return [self._parse_line(line).sentences for line in lines]

    def _read_lines(self) -> Iterator[str]:
        with self._path.open(encoding="utf-8", newline="\n") as file:
            yield from file

    def _parse_line(self, line: str) -> Record:
        origin_index, line_number, *sentences = line[:-1].split("\t")
        return Record(self._origins[int(origin_index)], int(line_number), sentences)
