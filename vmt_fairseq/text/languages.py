"""Resolve language codes and names, using the CLDR data of Babel."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import NamedTuple

from babel import Locale, localedata
from babel.core import get_global

from vmt_fairseq.errors import Refusal

_CODE = re.compile(r"[A-Za-z][A-Za-z0-9_-]*")
_QUALIFIED_LABEL = re.compile(r"(?P<name>[^(\[]+?) *[(\[](?P<qualifier>.*)[)\]]")


@dataclass(frozen=True)
class LanguageTag:
    """A canonical language code, with script, territory and other subtags in lower case."""

    language: str
    subtags: frozenset[str]

    @property
    def script(self) -> str | None:
        return min(self.subtags & _get_script_codes(), default=None)


class LanguageMatch(NamedTuple):
    language_index: int
    specificity: int  # 2: equal subtags; 1: a common subtag; 0: the same language only


@lru_cache(maxsize=4096)
def parse_language(label: str, display_languages: tuple[str, ...] = ()) -> LanguageTag | None:
    """Parse a code (`ger`, `deu_Latn`, `de-AT`) or a name (`German`, `German (Austria)`).

    Names are looked up in English and in `display_languages`. A code that CLDR does not list is
    kept as it is. Returns None if `label` is neither a code nor a known name.
    """
    label = label.strip().casefold()
    if qualified := _QUALIFIED_LABEL.fullmatch(label):
        tag = parse_language(qualified["name"], display_languages)
        qualifiers = (word.strip() for word in qualified["qualifier"].split(","))
        subtags = {_get_subtags_by_name().get(word, word) for word in qualifiers}
        return tag and LanguageTag(tag.language, tag.subtags | subtags)
    # Short labels are codes: `ga` is Irish, although Ga is also the name of a language.
    if len(label) > 2 and label not in get_global("language_aliases"):
        label = _get_codes_by_name(display_languages).get(_normalize_name(label), label)
    if not _CODE.fullmatch(label):
        return None
    code, *code_subtags = re.split("[-_]", label)
    language, *alias_subtags = get_global("language_aliases").get(code, code).lower().split("_")
    return LanguageTag(language, frozenset(code_subtags or alias_subtags))


def get_base_language(label: str) -> str:
    """Return the canonical code of `label` without subtags: `de` for `deu_Latn` or `German`."""
    tag = parse_language(label)
    return tag.language if tag else label


def is_known_language(label: str) -> bool:
    """Whether `label` is a code or an English name of a language that CLDR names."""
    return get_base_language(label) in Locale("en").languages


def match_language(label: str, languages: Sequence[str]) -> LanguageMatch | None:
    """Find the one entry of `languages` that `label` denotes. Different scripts never match."""
    display_languages = tuple(map(get_base_language, languages))
    if (tag := parse_language(label, display_languages)) is None:
        return None
    matches = []
    for index, language in enumerate(languages):
        if label.casefold() == language.casefold():
            return LanguageMatch(index, 2)
        candidate = parse_language(language, display_languages)
        if not candidate or candidate.language != tag.language:
            continue
        if len({tag.script, candidate.script} - {None}) < 2:
            specificity = 2 if tag == candidate else int(bool(tag.subtags & candidate.subtags))
            matches.append(LanguageMatch(index, specificity))
    highest = max((match.specificity for match in matches), default=0)
    best = [match for match in matches if match.specificity == highest]
    return best[0] if len(best) == 1 else None


def resolve_language(label: str, languages: Sequence[str]) -> str | None:
    """Return the entry of `languages` that `label` denotes, or None."""
    if label in languages:
        return label
    match = match_language(label, languages)
    return languages[match.language_index] if match else None


def get_language_codes(source: str, target: str) -> tuple[str, str]:
    """Validate `-s` and `-t`, and return the codes under which their data is stored.

    A label that is valid in a file name is kept, because Fairseq's commands will be given it.
    """
    codes = _get_storage_code(source), _get_storage_code(target)
    # CLDR aliases some distinct languages to one macrolanguage, such as Twi and Fanti to Akan.
    names = Locale("en").languages
    has_distinct_names = len({names.get(code.lower()) for code in codes} - {None}) == 2
    if parse_language(codes[0]) == parse_language(codes[1]) and not has_distinct_names:
        raise Refusal(
            f"-s and -t must be different languages, but are {source!r} and {target!r}. "
            "Distinguish varieties by a subtag, as in pt-BR and pt-PT."
        )
    return codes


def _get_storage_code(label: str) -> str:
    if _CODE.fullmatch(label) and label != "None":  # Fairseq names monolingual files L-None.
        return label
    if (tag := parse_language(label)) is None or not is_known_language(label):
        raise Refusal(
            f"-s and -t must be language codes, such as en or dsb, or English language names, "
            f"but one is {label!r}."
        )
    scripts = [tag.script.title()] if tag.script else []
    territories = sorted({subtag.upper() for subtag in tag.subtags} & {*Locale("en").territories})
    return "-".join([tag.language, *scripts, *territories])


def _normalize_name(name: str) -> str:
    return " ".join(re.split(r"[\s_-]+", name.casefold()))


@cache
def _get_codes_by_name(display_languages: tuple[str, ...]) -> dict[str, str]:
    """Map language names to codes. English names take precedence."""
    return {
        _normalize_name(name): code.lower()
        for locale in filter(localedata.exists, (*display_languages, "en"))
        for code, name in Locale(locale).languages.items()
    }


@cache
def _get_subtags_by_name() -> dict[str, str]:
    english = Locale("en")
    entries = (*english.territories.items(), *english.scripts.items())
    return {name.casefold(): str(code).lower() for code, name in entries}


@cache
def _get_script_codes() -> frozenset[str]:
    return frozenset(str(code).lower() for code in Locale("en").scripts)
