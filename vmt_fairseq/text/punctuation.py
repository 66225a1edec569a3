"""Apostrophes, quotation marks and final punctuation in the form of each language."""

from collections import Counter
from collections.abc import Sequence

import regex

from .languages import get_base_language
from .manifest import PunctuationStyle

APOSTROPHES = "'’ʼ"
# Closing quotes and brackets. \p{Pi} closes in German, and French puts a space before the quote.
CLOSING_MARK = r"""(?:[\p{Pe}\p{Pf}\p{Pi}"']| [»›](?!\w))"""

_APOSTROPHE = regex.compile(rf"(?<=[\p{{L}}\p{{M}}])[{APOSTROPHES}](?=\p{{L}})")
_QUOTATION = regex.compile(r'([“„«»「"] ?)(?:[^“„”«»「」"]*[^“„”«»「」" ])( ?[”“«»」"])')
_MIN_OCCURRENCES = 3
_FINAL_PUNCTUATION = regex.compile(
    rf"(?r) ?(?P<marks>[\p{{Sentence_Terminal}}។།;]*)(?P<closing>{CLOSING_MARK}*)$"
)
_FULL_WIDTH_END = regex.compile(r"(?r)[\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}！-～]\p{P}*$")
_ARABIC_END = regex.compile(r"(?r)\p{Arabic}\P{L}*$")
_TO_ASCII = str.maketrans("？؟፧！", "???!")


def detect_punctuation_style(sentences: Sequence[str]) -> PunctuationStyle:
    """Find the predominant apostrophe and quotation marks of `sentences`."""
    text = "\n".join(sentences)
    style = PunctuationStyle()
    apostrophes = Counter(_APOSTROPHE.findall(text))
    # Where several forms are common, the model knows them all, and they may be different letters.
    for form, count in apostrophes.most_common(1):
        if count >= 0.9 * apostrophes.total():
            style["apostrophe"] = form
    quotes = Counter(pair for sentence in sentences for pair in _QUOTATION.findall(sentence))
    for pair, count in quotes.most_common(1):
        if count >= _MIN_OCCURRENCES and pair[0].strip() != '"':
            style["quotes"] = list(pair)
    return style


def replace_apostrophes(text: str, apostrophe: str) -> str:
    """Replace each apostrophe inside a word with `apostrophe`."""
    return text if text.isascii() and apostrophe == "'" else _APOSTROPHE.sub(apostrophe, text)


def get_sentence_separator(preceding_text: str) -> str:
    """Return the space between two sentences. Chinese and Japanese have none."""
    return "" if _FULL_WIDTH_END.match(preceding_text) else " "


def restore_final_mark(source: str, translation: str, languages: Sequence[str]) -> str:
    """Make `translation` end in a question or exclamation mark if `source` does.

    `languages` are those of `source` and `translation`.
    """
    source_language, target_language = map(get_base_language, languages)
    marks = _get_final_marks(source, source_language)
    if not marks or not translation or marks[-1] in _get_final_marks(translation, target_language):
        return translation
    ending = _FINAL_PUNCTUATION.match(translation)
    body = translation[: ending.start()]
    if target_language == "hy" and {*body} & {*"՞՜"}:  # Armenian puts the mark inside a word.
        return translation
    if target_language == "es" and not {*body} & {*"¿¡"}:
        body = {"?": "¿", "!": "¡"}[marks[-1]] + body
    if _FULL_WIDTH_END.match(body):
        marks = marks.translate(str.maketrans("?!", "？！"))
    elif _ARABIC_END.match(body):
        marks = marks.replace("?", "؟")
    elif target_language == "el":
        marks = marks.replace("?", ";")
    elif target_language == "fr":
        marks = f" {marks}"
    if ending["marks"]:
        return body + marks + ending["closing"]
    return body + translation[ending.start() :] + marks


def remove_added_full_stop(source: str, translation: str) -> str:
    """Remove the final punctuation of `translation` if `source` is a fragment that has none."""
    if _FINAL_PUNCTUATION.match(source)["marks"]:
        return translation
    ending = _FINAL_PUNCTUATION.match(translation)
    return translation[: ending.start()] + ending["closing"] if ending["marks"] else translation


def _get_final_marks(text: str, language: str) -> str:
    """Return the question and exclamation marks that end `text`, in ASCII."""
    marks = _FINAL_PUNCTUATION.match(text)["marks"].translate(_TO_ASCII)
    if language == "el":
        marks = marks.replace(";", "?")
    return "".join(mark for mark in marks if mark in "?!")
