"""`vmt.json`: the metadata of a data directory, a model directory or an export."""

import hashlib
import json
import os
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import ClassVar, Self, TypedDict

from vmt_fairseq.errors import Refusal
from vmt_fairseq.file_io import write_atomically

FORMAT_VERSION = 2
MANIFEST_FILE = "vmt.json"
# All other fields are stored under the key "details".
_TOP_LEVEL_FIELDS = ("languages", "dictionary_hashes", "moses", "usual_length")


class PunctuationStyle(TypedDict, total=False):
    """The predominant forms in the training text of one language."""

    apostrophe: str
    quotes: list[str]  # opening and closing, with any inner space


class CorpusCounts(TypedDict):
    kept: int
    dropped: dict[str, int]  # by reason


class TrainingRequest(TypedDict):
    """Identifies a `vmt train` command. Version 0.4.0 stored names and sizes instead of hashes."""

    minutes: float | None
    init: str | None  # hash of the initial weights
    flags: list[str]  # the user's flags, with paths redacted
    data: list[dict[str, str | int]]  # for each shard, the hash of each file


@dataclass(kw_only=True)
class Manifest:
    """The fields that every kind of directory needs for raw text. Field names are stored keys."""

    kind: ClassVar[str]
    languages: list[str]
    dictionary_hashes: dict[str, str]  # by language
    moses: bool = False
    moses_rules_version: int = 1  # see `MosesPipeline`
    usual_length: int = 100  # 99th percentile of the training sentence length, in tokens
    punctuation: dict[str, PunctuationStyle] = field(default_factory=dict)  # by language

    def convert[Kind: Manifest](self, manifest_class: type[Kind], **details: object) -> Kind:
        """Return a manifest of another kind, with the same common fields and its own `details`."""
        common = {item.name: getattr(self, item.name) for item in fields(Manifest)}
        return manifest_class(**common, **details)  # type: ignore[arg-type]

    @classmethod
    def load(cls, directory: Path) -> Self | None:
        """Return the manifest of `directory`, or None if it has none of this class."""
        path = directory / MANIFEST_FILE
        if not path.is_file():
            return None
        try:
            stored = json.loads(path.read_bytes())
            validate_format_version(stored["format"], str(path))
            manifest_class = {kind.kind: kind for kind in Manifest.__subclasses__()}[stored["kind"]]
            values = stored["details"] | {name: stored[name] for name in _TOP_LEVEL_FIELDS}
            names = {item.name for item in fields(manifest_class)} & values.keys()
            manifest = manifest_class(**{name: values[name] for name in names})
            # Languages become parts of file names.
            if any(os.sep in language for language in manifest.languages):
                raise TypeError(f"invalid languages {manifest.languages}")
        except (json.JSONDecodeError, UnicodeError, KeyError, TypeError) as error:
            raise Refusal(f"{path} is damaged ({error}). Restore it from a copy.") from None
        return manifest if isinstance(manifest, cls) else None

    def save(self, directory: Path) -> None:
        details = asdict(self)
        top_level = {name: details.pop(name) for name in _TOP_LEVEL_FIELDS}
        stored = {"kind": self.kind, **top_level, "details": details, "format": FORMAT_VERSION}
        with write_atomically(directory / MANIFEST_FILE) as file:
            file.write(f"{json.dumps(stored, indent=2)}\n".encode())


@dataclass(kw_only=True)
class DataManifest(Manifest):
    kind: ClassVar[str] = "data"
    pieces: int  # vocabulary size
    corpora: dict[str, CorpusCounts]
    relevance: dict[str, float] = field(default_factory=dict)  # of monolingual text, by language


@dataclass(kw_only=True)
class ModelManifest(Manifest):
    kind: ClassVar[str] = "model"
    request: TrainingRequest
    flags: list[str]  # for fairseq-train: the planner's, followed by those of `request`
    architecture: str
    updates: int
    seconds: float  # expected duration
    length_ratio: float  # tokens of the alphabetically second language per token of the first
    weights: str | None = None  # the candidate that became model.pt
    validation: dict[str, float] = field(default_factory=dict)  # its BLEU scores
    initial_validation: dict[str, float] = field(default_factory=dict)  # those of --init
    finished: bool = False


@dataclass(kw_only=True)
class ExportManifest(Manifest):
    kind: ClassVar[str] = "export"
    weights: str  # hash of the model.pt that was exported
    start_symbols: dict[str, str]  # by target language
    max_length: int


def validate_format_version(version: int, origin: str) -> None:
    if version > FORMAT_VERSION:
        raise Refusal(
            f"{origin} has format {version}, but this release reads formats up to "
            f"{FORMAT_VERSION}. Upgrade vmt_fairseq."
        )


def hash_dictionary(symbols: Iterable[str]) -> str:
    """Hash the symbols in order, including the special ones. Their counts do not matter."""
    return hashlib.sha256("\n".join(symbols).encode()).hexdigest()[:16]
