"""Separate a line into the sentences to translate and the layout to copy, and join them again."""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from itertools import pairwise
from unicodedata import category

import regex

from .manifest import PunctuationStyle
from .normalization import has_letters, normalize_text, remove_ignorable_characters
from .punctuation import get_sentence_separator, remove_added_full_stop, restore_final_mark
from .segmentation import SentenceSplitter

_LINE_BREAK = re.compile("[\n\r\x0b\x0c\x1c-\x1f\x85\u2028\u2029]")
# Indentation, then bullets, headings, quotation levels, checkboxes, or numbered and lettered items.
_PREFIX = regex.compile(
    r"\s*(?:(?:[-*+–—·]|#{1,6}|>+|\[[ xX]\]|\(?(?:\d{1,3}|[a-z]|[ivx]{2,4})\)|\[\d{1,3}\]"
    r"|\d{1,3}(?:\.\d{1,3})*\.)\s+|[•◦‣⁃▪▫■□●○►▶→➤✓✔☐☑・]\s*)*"
)
_ENCLOSING_MARK = regex.compile(
    r"""[\p{Ps}\p{Pe}“”«»"]|^['‘‚‹](?=.*[.?!…]['’‘›]$)|(?<=[.?!…])['’‘›]$"""
)
_LEADING_PUNCTUATION = re.compile("[,;:.、，。 ]*")
_DOUBLE_QUOTES = '"“”„«»「」'


class SpanKind(Enum):
    SENTENCE = auto()
    FRAGMENT = auto()  # text that ends at a quote or bracket, not at a sentence boundary
    LITERAL = auto()
    SENTENCE_SEPARATOR = auto()
    OPENING_QUOTE = auto()
    CLOSING_QUOTE = auto()


@dataclass(frozen=True, slots=True)
class Span:
    kind: SpanKind
    text: str

    @property
    def is_translatable(self) -> bool:
        return self.kind in (SpanKind.SENTENCE, SpanKind.FRAGMENT)


def parse_line(line: str, splitter: SentenceSplitter | None) -> list[Span]:
    """Split `line` into spans. Without a `splitter`, each tab-separated cell is one sentence."""
    line = _LINE_BREAK.sub(" ", remove_ignorable_characters(line))
    if not normalize_text(line):
        return []
    spans = []
    for index, cell in enumerate(line.rstrip(" \xa0").split("\t")):
        if index:
            spans.append(Span(SpanKind.LITERAL, "\t"))
        prefix_length = _PREFIX.match(cell).end() if has_letters(cell) else len(cell)
        if prefix_length:
            spans.append(Span(SpanKind.LITERAL, cell[:prefix_length]))
        if text := normalize_text(cell[prefix_length:]):
            spans += _parse_text(text, splitter.find_boundaries(text) if splitter else [])
    return spans


def join_line(
    spans: Sequence[Span],
    translations: Iterator[str],
    languages: Sequence[str],
    style: PunctuationStyle,
) -> str:
    """Assemble an output line, consuming one of `translations` for each translatable span.

    `languages` are the source and the target, and `style` is that of the target.
    """
    parts: list[str] = []
    quotes = style.get("quotes")
    for span in spans:
        match span.kind:
            case SpanKind.SENTENCE | SpanKind.FRAGMENT:
                text = restore_final_mark(span.text, next(translations), languages)
                if span.kind is SpanKind.FRAGMENT:
                    text = remove_added_full_stop(span.text, text)
            case SpanKind.SENTENCE_SEPARATOR:
                text = get_sentence_separator("".join(parts[-3:]))
            case SpanKind.OPENING_QUOTE | SpanKind.CLOSING_QUOTE if quotes:
                text = quotes[span.kind is SpanKind.CLOSING_QUOTE]
            case _:
                text = span.text
        parts.append(text)
    return "".join(parts)


def _parse_text(text: str, boundaries: list[int]) -> Iterator[Span]:
    sentence_ranges = list(pairwise([0, *boundaries, len(text)]))
    marks = _find_layout_marks(text, sentence_ranges)
    for sentence_index, (start, end) in enumerate(sentence_ranges):
        if sentence_index:
            yield Span(SpanKind.SENTENCE_SEPARATOR, " ")
        end -= text[end - 1] == " "
        for offset, is_opening in marks[sentence_index]:
            # The inner space of French quotes belongs to the mark.
            mark_start = offset - (not is_opening and offset > start and text[offset - 1] == " ")
            mark_end = offset + 1 + (is_opening and text[offset + 1 : end][:1] == " ")
            yield from _parse_fragment(text[start:mark_start], SpanKind.FRAGMENT)
            kind = SpanKind.OPENING_QUOTE if is_opening else SpanKind.CLOSING_QUOTE
            is_quote = text[offset] in _DOUBLE_QUOTES
            yield Span(kind if is_quote else SpanKind.LITERAL, text[mark_start:mark_end])
            start = mark_end
        yield from _parse_fragment(text[start:end], SpanKind.SENTENCE, bool(marks[sentence_index]))


def _parse_fragment(text: str, kind: SpanKind, follows_mark: bool = True) -> Iterator[Span]:
    """Separate the spaces and punctuation that connect `text` to an adjacent quote or bracket."""
    start, end = 0, len(text.rstrip())
    if not has_letters(text):
        start = end
    elif follows_mark and (connector := _LEADING_PUNCTUATION.match(text)):
        start = connector.end()
    parts = (
        (SpanKind.LITERAL, text[:start]),
        (kind, text[start:end]),
        (SpanKind.LITERAL, text[end:]),
    )
    return (Span(*part) for part in parts if part[1])


def _find_layout_marks(
    text: str, sentence_ranges: Sequence[tuple[int, int]]
) -> list[list[tuple[int, bool]]]:
    """Find the quotes and brackets that enclose whole sentences or span several.

    Returns, for each sentence, their offsets in order and whether each is an opening mark.
    """
    marks: list[list[tuple[int, bool]]] = [[] for _ in sentence_ranges]
    open_marks: list[tuple[int, int, bool]] = []  # sentence index, offset, precedes all letters
    all_offsets = [match.start() for match in _ENCLOSING_MARK.finditer(text)]
    for sentence_index, (start, end) in enumerate(sentence_ranges):
        offsets = all_offsets[bisect_left(all_offsets, start) : bisect_left(all_offsets, end)]
        letters = [i for i in range(start, end) if text[i].isalpha()] if offsets else []
        first_letter, last_letter = (letters[0], letters[-1]) if letters else (end, start)
        for offset in offsets:
            if _is_opening_mark(text, offset, bool(open_marks)):
                open_marks.append((sentence_index, offset, offset < first_letter))
            elif open_marks:
                opening_index, opening_offset, is_leading = open_marks.pop()
                if opening_index < sentence_index or (is_leading and offset > last_letter):
                    marks[opening_index].append((opening_offset, True))
                    marks[sentence_index].append((offset, False))
            elif offset > last_letter and text[offset - 1] in ".?!…。":
                marks[sentence_index].append((offset, False))  # opened on an earlier line
    for sentence_index, offset, is_leading in open_marks:
        if is_leading:  # closed on a later line
            marks[sentence_index].append((offset, True))
    return [sorted(sentence_marks) for sentence_marks in marks]


def _is_opening_mark(text: str, offset: int, is_nested: bool) -> bool:
    """Most quotation marks open in one language and close in another, so the context decides."""
    if (kind := category(text[offset])) in ("Ps", "Pe"):
        return kind == "Ps"
    before, after = text[offset - 1] if offset else " ", text[offset + 1 : offset + 2] or " "
    starts_word = before == " " or category(before) == "Ps"
    ends_word = after == " " or (after in ".,;:?!)]" and not starts_word)
    if starts_word != ends_word:
        return starts_word
    return kind == "Pi" or (kind != "Pf" and not is_nested)
