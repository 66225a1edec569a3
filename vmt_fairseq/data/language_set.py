"""Languages and translation directions as values."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from fairseq.data import Dictionary

from vmt_fairseq.text.manifest import hash_dictionary


@dataclass(frozen=True)
class Language:
    index: int  # in the model's order
    code: str
    dictionary: Dictionary = field(compare=False, repr=False)
    start_token_id: int  # the decoder's first input, which selects this language


@dataclass(frozen=True)
class Direction:
    source: Language
    target: Language

    def __iter__(self) -> Iterator[Language]:
        return iter((self.source, self.target))

    def reverse(self) -> Direction:
        return Direction(self.target, self.source)


class LanguageSet:
    """The languages of a model, in alphabetical order of the codes in `dictionaries`."""

    def __init__(self, dictionaries: Mapping[str, Dictionary]) -> None:
        codes = sorted(dictionaries)
        first = dictionaries[codes[0]]
        # The special symbols have the same IDs in all dictionaries.
        self.pad_id, self.bos_id, self.eos_id, self.unk_id = (
            first.pad(),
            first.bos(),
            first.eos(),
            first.unk(),
        )
        # These two are in every Fairseq dictionary, and any inference engine can start from either.
        start_token_ids = self.bos_id, self.eos_id
        self._languages = tuple(
            Language(index, code, dictionaries[code], start_token_id)
            for index, (code, start_token_id) in enumerate(zip(codes, start_token_ids, strict=True))
        )
        self.has_joined_dictionary = all(dictionaries[code] == first for code in codes)
        self.dictionary_hashes = {
            code: hash_dictionary(dictionaries[code].symbols) for code in codes
        }
        # The direction in which a bitext is batched, whatever -s and -t are.
        self.bitext_direction = Direction(*self._languages)

    def __iter__(self) -> Iterator[Language]:
        return iter(self._languages)

    def __len__(self) -> int:
        return len(self._languages)

    def __getitem__(self, code: str) -> Language:
        return {language.code: language for language in self._languages}[code]

    @property
    def signature(self) -> str:
        """Identifies the languages and their dictionaries. Checkpoints store it as `trained_on`."""
        return " ".join(f"{code}:{digest}" for code, digest in self.dictionary_hashes.items())

    @property
    def directions(self) -> tuple[Direction, ...]:
        """All directions that the model is trained on."""
        return self.bitext_direction, self.bitext_direction.reverse()

    def get_direction(self, source: str, target: str) -> Direction:
        return Direction(self[source], self[target])
