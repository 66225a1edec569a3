"""Hold out validation pairs so that no model in a chain of retrainings has trained on them."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from vmt_fairseq.errors import Refusal

TRAINING_FILTER_FILE = "training_filter.bin"
_STORED_VALIDATION_FILE = "samples.json"  # up to 200 validation pairs, in models up to 0.4.0
_HASH_BITS = 32
_VALIDATION_FRACTION, _MAX_VALIDATION_SIZE = 0.05, 1000
_MIN_VALIDATION_SIZE = 10  # or that fraction of a smaller bitext
_BITS_PER_PAIR = 16  # to 32, after rounding up to a power of two


def hash_pairs(pairs: Iterable[Sequence[str]], languages: Sequence[str]) -> np.ndarray:
    """Return a uint32 for each pair, from its sentence in the alphabetically first language."""
    index = languages.index(min(languages))
    digests = (hashlib.blake2b(pair[index].encode(), digest_size=4).digest() for pair in pairs)
    return np.fromiter(map(int.from_bytes, digests), np.uint32)


@dataclass(frozen=True)
class TrainingFilter:
    """A Bloom filter of training pairs, with one hash function.

    It has no false negatives. Its false positives, 3 to 6%, keep it from confirming a guessed
    sentence. The leading bits of a hash select the bit, so the validation pairs, whose hashes are
    a range without training pairs, get no false positives except at the ends of that range.
    """

    bits: np.ndarray  # Boolean, with a power of two as its length

    @classmethod
    def create(cls, hashes: np.ndarray) -> TrainingFilter:
        index_bits = min(_HASH_BITS, max(10, (_BITS_PER_PAIR * len(hashes)).bit_length()))
        bits = np.zeros(1 << index_bits, bool)
        bits[hashes >> (_HASH_BITS - index_bits)] = True
        return cls(bits)

    @classmethod
    def load(cls, directory: Path) -> TrainingFilter | None:
        path = directory / TRAINING_FILTER_FILE
        if not path.is_file():
            return None
        bits = np.unpackbits(np.fromfile(path, np.uint8)).astype(bool)
        if len(bits).bit_count() != 1:
            raise Refusal(f"{path} is damaged. Restore it from a copy.")
        return cls(bits)

    def save(self, directory: Path) -> None:
        (directory / TRAINING_FILTER_FILE).write_bytes(np.packbits(self.bits).tobytes())

    def contains(self, hashes: np.ndarray) -> np.ndarray:
        return self.bits[hashes >> (_HASH_BITS + 1 - len(self.bits).bit_length())]

    def union(self, other: TrainingFilter) -> TrainingFilter:
        length = max(len(self.bits), len(other.bits))
        first, second = (each.bits.repeat(length // len(each.bits)) for each in (self, other))
        return TrainingFilter(first | second)


def select_validation_indices(hashes: np.ndarray, is_eligible: np.ndarray, seed: int) -> list[int]:
    """Select 5% of the eligible pairs, at most 1,000, with one pair for each hash.

    A pair is selected by its own hash, so it stays on its side of the split when others are added.
    """
    offset = int.from_bytes(hashlib.blake2b(str(seed).encode(), digest_size=4).digest())
    indices = np.flatnonzero(is_eligible)
    keys, first_occurrences = np.unique(hashes[indices] + np.uint32(offset), return_index=True)
    minimum = min(_MIN_VALIDATION_SIZE, int(_VALIDATION_FRACTION * len(keys)))
    count = max(1, minimum, int(np.searchsorted(keys, _VALIDATION_FRACTION * 2**_HASH_BITS)))
    return indices[first_occurrences[: min(count, _MAX_VALIDATION_SIZE)]].tolist()


def find_stored_validation_indices(
    hashes: np.ndarray, model_directory: Path, model_languages: Sequence[str]
) -> list[int]:
    """Find the validation pairs of a model without a filter, if `hashes` includes most of them.

    The bitext then extends that model's, and these are the only pairs known to be untrained.
    """
    path = model_directory / _STORED_VALIDATION_FILE
    try:
        stored = hash_pairs(json.loads(path.read_bytes()), model_languages)
    except OSError, ValueError:
        return []
    _, indices, _ = np.intersect1d(hashes, stored, return_indices=True)
    return indices.tolist() if 2 * len(indices) > len(stored) else []
