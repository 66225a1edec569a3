"""Find sentence boundaries, and split sentences that are too long for a model."""

import math
from collections.abc import Callable
from itertools import accumulate, pairwise

import regex

from .languages import get_base_language
from .normalization import has_letters
from .punctuation import CLOSING_MARK
from .tokenizer import WORD_START

_AMBIGUOUS_TERMINALS = ".?!…;"
_TERMINAL = r"[\p{Sentence_Terminal}…។៕།༎%s]"
_CANDIDATE = (
    rf"(?P<marks>{_TERMINAL}(?: ?{_TERMINAL})*+)(?P<closing>{CLOSING_MARK}*+)(?P<space> ?)(?=.)"
)
_OPENING_MARK = regex.compile(r"[“‘«]+$")
_LAST_WORD = regex.compile(r"(?r)[\w.'’]*$")
_NEXT_WORD = regex.compile(r"(?P<prefix>\W*)(?P<word>\w*)(?P<period>\.?)")
_UNSPACED = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}]")
_ORDINAL = regex.compile(r"\d{1,3}|\d\d?\.\d\d?|[IVX]+")
# An initial, a word with an inner period, Latin letters without a vowel (Dr, pś, Mt), or a Latin
# abbreviation that many languages share.
_ABBREVIATION = regex.compile(
    r"\p{Cased}|(?:\p{L}{1,2}\.)+\p{L}{1,2}|(?i:[b-df-hj-np-tv-xz])[b-df-hj-np-tv-xzćčłńřśšźž]{1,3}"
    r"|resp|in[ck]l|ex[ck]l|approx|[Pp]rof"
)
_QUOTES_AND_BRACKETS = regex.compile(r"""[\p{Ps}\p{Pe}\p{Pi}\p{Pf}"']""")
_CONTEXT_LENGTH = 40  # characters on each side of a candidate
# Languages that write ordinal numbers with a period, as in "3. Mai".
_PERIOD_ORDINAL_LANGUAGES = {
    *("bar", "bs", "cs", "csb", "da", "de", "dsb", "et", "eu", "fi", "fo", "frr", "gsw", "hr"),
    *("hsb", "hu", "is", "kl", "lb", "liv", "lv", "nb", "nds", "nn", "no", "pl", "rm", "se"),
    *("sk", "sl", "sma", "smj", "smn", "sr", "szl", "tr", "vro"),
}


class SentenceSplitter:
    """Splits normalized text of one language into sentences, also inside quotes and brackets.

    sentencex supplies each language's abbreviations. It is asked about one period at a time,
    because it never splits inside quotes or brackets and does not know every script's full stop.

    Args:
        language: Any code or name of the language.
        is_frequent_word: Tells whether a lower-case word is among the most frequent. After an
            abbreviation or an ordinal, only a capitalized frequent word starts a sentence.
    """

    def __init__(self, language: str, is_frequent_word: Callable[[str], bool]) -> None:
        self._language, self._is_frequent_word = get_base_language(language), is_frequent_word
        question_mark = ";" if self._language == "el" else ""
        self._candidate = regex.compile(_CANDIDATE % (question_mark, question_mark))

    def split(self, text: str) -> list[str]:
        if not (boundaries := self.find_boundaries(text)):
            return [text]
        return [text[start:end].rstrip() for start, end in pairwise([0, *boundaries, len(text)])]

    def find_boundaries(self, text: str) -> list[int]:
        """Return the offset at which each sentence but the first starts."""
        boundaries, sentence_start = [], 0
        for candidate in self._candidate.finditer(text):
            if self._is_boundary(text, sentence_start, candidate):
                sentence_start = candidate.end()
                # Without spaces, a left quote after a full stop opens the next sentence.
                if not candidate["space"] and (opening := _OPENING_MARK.search(candidate[0])):
                    sentence_start -= len(opening[0])
                boundaries.append(sentence_start)
        return boundaries

    def _is_boundary(self, text: str, sentence_start: int, candidate: regex.Match[str]) -> bool:
        before = text[max(sentence_start, candidate.start() - _CONTEXT_LENGTH) : candidate.start()]
        after = text[candidate.end() : candidate.end() + _CONTEXT_LENGTH]
        marks = candidate["marks"]
        if not before.strip() or after[0] in ",;:、，":
            return False
        if marks[-1] not in _AMBIGUOUS_TERMINALS:
            return not (candidate["closing"] and after[0] in "とっ")  # Japanese reported speech
        last_word, following = _LAST_WORD.match(before)[0], _NEXT_WORD.match(after)
        next_word = following["word"]
        if not candidate["space"]:
            if _UNSPACED.match(before[-1]) and _UNSPACED.match(after):
                return marks[-1] in ".?!" and len(marks) == 1
            # A missing space, unless the mark is part of an address or an identifier.
            is_plain_word = before.rpartition(" ")[2].isalpha() and last_word[-2:].islower()
            if not (is_plain_word and not following["prefix"] and self._starts_sentence(following)):
                return False
        if next_word[:1].islower():
            # Only text that is written without capitals starts a sentence in lower case.
            sentence_opening = text[sentence_start : sentence_start + _CONTEXT_LENGTH]
            if not (sentence_opening.islower() and before.islower()) or candidate["closing"]:
                return False
        if marks[-1] in "?!;":
            return True
        if marks != ".":  # An ellipsis also marks a pause inside a sentence.
            return self._starts_sentence(following)
        if not last_word:  # after a closing quote or bracket
            return has_letters(before)
        if last_word.isdecimal() and not has_letters(before):  # a list number
            return False
        if self._language in _PERIOD_ORDINAL_LANGUAGES and _ORDINAL.fullmatch(last_word):
            return self._starts_sentence(following)
        if _ABBREVIATION.fullmatch(last_word):
            return self._starts_sentence(following) and self._is_full_stop(before, after)
        # Lists of abbreviations include ordinary words, such as "sun", "no" and "fig".
        is_ordinary_word = last_word.islower() and self._starts_sentence(following)
        return is_ordinary_word or self._is_full_stop(before, after)

    def _starts_sentence(self, following: regex.Match[str]) -> bool:
        word = following["word"]
        is_initial = len(word) == 1 and following["period"]
        return word.istitle() and not is_initial and self._is_frequent_word(word.lower())

    def _is_full_stop(self, before: str, after: str) -> bool:
        import sentencex

        before, after = (_QUOTES_AND_BRACKETS.sub("", text).strip() for text in (before, after))
        sentences = sentencex.segment(self._language, f"{before}. {after[:1].upper()}{after[1:]}")
        return f"{before}." in map(str.rstrip, accumulate(sentences))


def split_long_sentence(subwords: list[str], max_length: int) -> list[list[str]]:
    """Split into parts of similar length, after punctuation or at least a word where possible."""
    parts, start = [], 0
    while (remaining := len(subwords) - start) > max_length:
        even_end = start + math.ceil(remaining / math.ceil(remaining / max_length))
        end = max(
            range((start + even_end) // 2 + 1, even_end + 1),
            key=lambda i: (subwords[i - 1][-1] in ",;:、，", subwords[i][0] == WORD_START, i),
        )
        parts.append(subwords[start:end])
        start = end
    return [*parts, subwords[start:]]
