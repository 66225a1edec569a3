"""Unicode normalization, and detection of text that holds no content."""

import unicodedata

import regex

# Terminal color codes, control characters other than white space, the soft hyphen, word joiner,
# byte-order mark and direction marks. A zero-width space is kept only where it separates words, as
# in Khmer and Thai.
_IGNORABLE = regex.compile(
    r"\x1b\[[\d;]*m|[\x00-\x08\x0e-\x1b\x7f-\x84\x86-\x9f\xad\u2060\ufeff\p{Bidi_Control}]"
    r"|(?<!\p{Line_Break=SA})\u200b(?!\p{Line_Break=SA})"
)
_JOINERS = " \u200b\u200c\u200d"
_CONTENT = regex.compile(r"[\p{L}\p{N}\p{So}\p{Co}\p{Cn}]")
# Markers for a missing translation. The special symbols of a dictionary count as ordinary text.
_MISSING_MARKER = regex.compile(r"<(?!(?:s|pad|unk)>)\w+>|[Nn]/[Aa]|NULL|NaN|nan")
_LETTER = regex.compile(r"[\p{L}\p{Co}]")


def remove_ignorable_characters(text: str) -> str:
    """Remove control characters, soft hyphens, direction marks and byte-order marks."""
    return text if text.isprintable() else _IGNORABLE.sub("", text)


def normalize_text(text: str) -> str:
    """Return `text` in NFC with single spaces, or "" if none of its characters is visible."""
    text = " ".join(unicodedata.normalize("NFC", remove_ignorable_characters(text)).split())
    return text if text.strip(_JOINERS) else ""


def is_filler(text: str) -> bool:
    """Whether normalized `text` stands for a missing sentence, as `...` and `<range>` do."""
    return not _CONTENT.search(text) or bool(_MISSING_MARKER.fullmatch(text))


def has_letters(text: str) -> bool:
    """Whether `text` holds a letter. Private-use characters count: some alphabets need them."""
    return bool(_LETTER.search(text))
