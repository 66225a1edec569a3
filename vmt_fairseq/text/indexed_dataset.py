"""Write token IDs and dictionaries in Fairseq's formats.

Fairseq's builder writes one sentence at a time, and importing it takes longer than a small corpus.
"""

import struct
from array import array
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

import numpy as np

from .tokenizer import EOS_ID, SPECIAL_SYMBOL_COUNT


class IndexedDatasetWriter:
    """Writes the `mmap` format: IDs in `prefix.bin`, lengths and offsets in `prefix.idx`."""

    def __init__(self, prefix: Path, vocabulary_size: int) -> None:
        self.prefix = prefix
        self.dtype = np.dtype(np.uint16 if vocabulary_size <= 1 << 16 else np.int32)
        self.lengths = array("i")
        self.token_counts = np.zeros(vocabulary_size, dtype=np.int64)

    def add_sentences(self, sentences: Sequence[list[int]]) -> None:
        """Append `sentences`, each followed by </s>."""
        if not sentences:  # Fairseq cannot map an empty file, so none is created.
            return
        lengths = np.fromiter(map(len, sentences), np.int32, len(sentences))
        token_ids = np.fromiter(chain.from_iterable(sentences), self.dtype, lengths.sum())
        token_ids = np.insert(token_ids, lengths.cumsum(), EOS_ID)
        self.lengths.frombytes((lengths + 1).tobytes())
        self.token_counts += np.bincount(token_ids, minlength=len(self.token_counts))
        with open(f"{self.prefix}.bin", "ab") as file:
            file.write(token_ids.tobytes())

    def write_index(self) -> None:
        if not self.lengths:
            return
        lengths = np.asarray(self.lengths)
        offsets = (lengths.cumsum(dtype=np.int64) - lengths) * self.dtype.itemsize
        version, dtype_code = 1, {"uint16": 8, "int32": 4}[self.dtype.name]
        with open(f"{self.prefix}.idx", "wb") as file:
            file.write(struct.pack("<9sQBQ", b"MMIDIDX", version, dtype_code, len(lengths)))
            file.write(lengths.data)
            file.write(offsets.data)


def write_dictionary(path: Path, symbols: Sequence[str], token_counts: np.ndarray) -> None:
    lines = [f"{symbol} {count}\n" for symbol, count in zip(symbols, token_counts, strict=True)]
    path.write_bytes("".join(lines[SPECIAL_SYMBOL_COUNT:]).encode())
