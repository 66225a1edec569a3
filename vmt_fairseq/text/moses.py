"""Moses punctuation normalization, tokenization and detokenization."""

from functools import cache

import regex

from .languages import get_base_language

MOSES_RULES_VERSION = 2

_URL = regex.compile(
    r"((?:\b(?:https?|ftp)://|\bwww\.)\S*[\w/=#]|(?<![\w.+-])[\w.+-]+@[\w-]+(?:\.[\w-]+)+)"
)
# Moses knows only some of Unicode's letters and marks, and splits a word at all others.
_SPLIT_POINT = regex.compile(r"([^\w\p{Co}\s.'`,-]|_)")


class MosesPipeline:
    """The Moses rules of one language.

    A model needs the `rules_version` that it was trained with. Version 1 passes `language` to
    sacremoses as it is. Version 2 resolves it first, and keeps URLs and words with combining
    marks or joiners whole.
    """

    def __init__(self, language: str, rules_version: int) -> None:
        from sacremoses import MosesDetokenizer, MosesPunctNormalizer, MosesTokenizer

        self._protects_urls = rules_version > 1
        code = get_base_language(language) if rules_version > 1 else language
        self._normalizer = MosesPunctNormalizer(code)
        self._tokenizer, self._detokenizer = MosesTokenizer(code), MosesDetokenizer(code)
        if rules_version > 1:
            self._tokenizer.PAD_NOT_ISALNUM = _SPLIT_POINT, r" \1 "

    def tokenize(self, text: str) -> str:
        parts = _URL.split(text) if self._protects_urls else [text]
        parts[::2] = (
            self._tokenizer.tokenize(
                self._normalizer.normalize(part), escape=False, return_str=True
            )
            for part in parts[::2]
        )
        return " ".join(filter(None, parts))

    def detokenize(self, text: str) -> str:
        return self._detokenizer.detokenize(text.split(), unescape=False)


@cache
def get_moses_pipeline(language: str, rules_version: int) -> MosesPipeline:
    return MosesPipeline(language, rules_version)
