"""Convert between text and space-separated subwords, with the interface of Fairseq's `--bpe`."""

import re
from pathlib import Path

from fairseq.data import FairseqDataset, data_utils

from vmt_fairseq.text.tokenizer import SENTENCEPIECE_FILE, WORD_START, SubwordTokenizer

from .language_set import Direction, Language
from .token_statistics import sample_evenly

_BYTE_SEQUENCE = re.compile(r"(?:<0x[0-9A-F]{2}>)+")


class BpeAdapter:
    """Encodes the source language of `direction`, and decodes its target language.

    It uses the SentencePiece model of `directory`, or else the markers in the dictionary.
    `is_post_processed` means that `--post-process` has already joined the subwords.
    """

    def __init__(
        self, directory: Path, direction: Direction, is_post_processed: bool = False
    ) -> None:
        self._direction, self._is_post_processed = direction, is_post_processed
        has_model = (directory / SENTENCEPIECE_FILE).exists()
        self.tokenizer = SubwordTokenizer.load(directory) if has_model else None
        symbols, self._marker_style = direction.target.dictionary.symbols, None
        if any(symbol.startswith(WORD_START) for symbol in symbols):
            self._marker_style = "sentencepiece"
        elif any(symbol.endswith("@@") for symbol in symbols):
            self._marker_style = "subword_nmt"

    def encode(self, x: str) -> str:
        if self.tokenizer is None or x.startswith(WORD_START):  # already subwords
            return x
        return " ".join(self.tokenizer.encode([x], self._direction.source.code)[0])

    def decode(self, x: str) -> str:
        if self.tokenizer is None:
            return x if self._is_post_processed else data_utils.post_process(x, self._marker_style)
        language = self._direction.target.code
        if not self._is_post_processed:
            return self.tokenizer.decode(x.split(), language)
        decode_bytes = self.tokenizer.processor.decode_pieces
        words = _BYTE_SEQUENCE.sub(lambda match: decode_bytes(re.findall("<.*?>", match[0])), x)
        return self.tokenizer.detokenize(words, language)


def decode_sample(
    dataset: FairseqDataset, directory: Path, language: Language, max_count: int
) -> list[str]:
    """Return the text of up to `max_count` evenly spaced sentences of a binarized `dataset`."""
    bpe = BpeAdapter(directory, Direction(language, language))
    rows = (row[:-1].tolist() for row in sample_evenly(dataset, max_count))
    return [bpe.decode(" ".join(language.dictionary[token] for token in row)) for row in rows]
