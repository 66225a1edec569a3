"""Find, validate and open the files of a Fairseq data directory."""

import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from fairseq import utils
from fairseq.data import ConcatDataset, Dictionary, FairseqDataset, data_utils, indexed_dataset

from vmt_fairseq.errors import Refusal
from vmt_fairseq.file_io import hash_file
from vmt_fairseq.text.languages import resolve_language
from vmt_fairseq.text.manifest import Manifest, hash_dictionary

from .language_set import Direction, Language


def get_shards(data: str) -> list[Path]:
    """Return the directories of DATA, which colons separate."""
    return list(map(Path, utils.split_paths(data)))


def hash_data_files(directory: Path, splits: Sequence[str] = ("train", "valid")) -> dict[str, str]:
    """Return the content hash of each dictionary and each corpus file of `splits`, by name."""
    patterns = ["dict.*.txt", *(f"{split}*.*-*.*" for split in splits)]
    paths = sorted({path for pattern in patterns for path in directory.glob(pattern)})
    return {path.name: hash_file(path)[:16] for path in paths if path.is_file()}


def infer_language_pair(directory: Path, source: str | None, target: str | None) -> tuple[str, str]:
    """Resolve and complete `-s` and `-t`. Fairseq would take a monolingual file for a pair."""
    if not directory.is_dir():
        raise Refusal(f"DATA must be a data directory, but {directory}: no such directory.")
    codes = sorted(path.name[len("dict.") : -len(".txt")] for path in directory.glob("dict.*.txt"))
    if manifest := Manifest.load(directory):
        stored_pair = manifest.languages
    else:
        pairs = ([a, b] for a in codes for b in codes if any(directory.glob(f"*.{a}-{b}.{a}*")))
        stored_pair = next(pairs, codes)
    source, target = (
        label and (resolve_language(label, codes) or label) for label in (source, target)
    )
    if len(codes) == 2 == len(stored_pair):
        source = source or next(code for code in stored_pair if code != target)
        target = target or next(code for code in stored_pair if code != source)
    if source is None or target is None or source == target or not {source, target} <= {*codes}:
        raise Refusal(
            f"-s and -t must be two languages of {directory} ({', '.join(codes) or 'none'}), "
            f"but are {source} and {target}."
        )
    return source, target


def validate_dictionary(directory: Path, language: Language) -> None:
    """Reject a `directory` whose manifest or dictionary shows that it uses another dictionary."""
    path, manifest = directory / f"dict.{language.code}.txt", Manifest.load(directory)
    expected_hash = hash_dictionary(language.dictionary.symbols)
    if (manifest and manifest.dictionary_hashes.get(language.code) != expected_hash) or (
        path.exists() and Dictionary.load(str(path)) != language.dictionary
    ):
        raise Refusal(
            f"{directory} was binarized with another {language.code} dictionary than the one in "
            "use. Restore its dictionary, or prepare all text with the same one."
        )


def load_bitext(
    directory: Path, split: str, direction: Direction, dataset_impl: str | None = None
) -> dict[Language, FairseqDataset]:
    """Return the two sides of `split` in the order of `direction`, however the files are named."""
    for source, target in (direction, direction.reverse()):
        prefix = f"{split}.{source.code}-{target.code}"
        first, second = (
            load_dataset(directory / f"{prefix}.{language.code}", language.dictionary, dataset_impl)
            for language in direction
        )
        if first and second:
            if len(first) != len(second):
                raise Refusal(
                    f"the sides of the {split} bitext in {directory} must be aligned, but have "
                    f"{len(first)} and {len(second)} sentences. Prepare it again."
                )
            return {direction.source: first, direction.target: second}
    codes = " and ".join(language.code for language in direction)
    raise Refusal(f"{directory} has no {split} bitext for {codes}.")


def load_dataset(
    prefix: Path, dictionary: Dictionary, dataset_impl: str | None
) -> FairseqDataset | None:
    """Open the corpus at `prefix`, concatenated with any `train1`, `train2`, ... beside it."""
    split, suffix = prefix.name.split(".", 1)
    parts = []
    for index in itertools.count():
        path = str(prefix.with_name(f"{split}{index or ''}.{suffix}"))
        implementation = dataset_impl or indexed_dataset.infer_dataset_impl(path)
        if implementation == "mmap" and not _validate_mapped_dataset(path, dictionary):
            break
        # The cached format needs prefetching, and the lazy reader of the same files does not.
        implementation = "lazy" if implementation == "cached" else implementation
        if (part := data_utils.load_indexed_dataset(path, dictionary, implementation)) is None:
            break
        parts.append(part)
    return ConcatDataset(parts) if len(parts) > 1 else parts[0] if parts else None


def _validate_mapped_dataset(path: str, dictionary: Dictionary) -> bool:
    """Return False for a missing or empty corpus. Reject a damaged one, or one with unknown IDs."""
    data_path = Path(f"{path}.bin")
    if not indexed_dataset.MMapIndexedDataset.exists(path) or not data_path.stat().st_size:
        return False
    index = indexed_dataset.MMapIndexedDataset.Index(f"{path}.idx")
    if data_path.stat().st_size != int(index.sizes.sum(dtype=np.int64)) * index.dtype().itemsize:
        raise Refusal(f"{data_path} does not match its index: it is damaged. Prepare it again.")
    if (max_id := int(np.memmap(data_path, index.dtype, "r").max())) >= len(dictionary):
        raise Refusal(
            f"{data_path} was binarized with another dictionary: it holds the ID {max_id}, but the "
            f"dictionary's size is {len(dictionary)}. Binarize it with the bitext's --srcdict."
        )
    return True
