"""Translate lines of raw text: segment, encode, generate, decode and join."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from vmt_fairseq.errors import Refusal
from vmt_fairseq.text.line_layout import Span, join_line, parse_line
from vmt_fairseq.text.punctuation import get_sentence_separator
from vmt_fairseq.text.segmentation import SentenceSplitter, split_long_sentence

from .backends import Backend, Subwords
from .model_directory import ModelDirectory


class TranslationPipeline:
    """One direction of a model.

    Args:
        source: The model's code of the input language.
        target: The model's code of the output language.
        split: Whether to split lines into sentences, and overlong sentences into parts.
    """

    def __init__(
        self, directory: ModelDirectory, backend: Backend, source: str, target: str, split: bool
    ) -> None:
        self._backend, self._source, self._target = backend, source, target
        self._tokenizer = directory.tokenizer
        self._splitter = (
            SentenceSplitter(source, self._tokenizer.is_frequent_word) if split else None
        )
        # Quality collapses on sentences that are much longer than the training sentences.
        self._max_length = min(2 * directory.manifest.usual_length, backend.max_length - 1)
        self._part_length = min(directory.manifest.usual_length, self._max_length)

    def translate_lines(
        self, lines: Sequence[str], beam_size: int, first_line_number: int
    ) -> Iterator[str]:
        """Yield one output line for each of `lines`, which are decoded as one batch."""
        layouts, sentences = self._encode_lines(lines, first_line_number)
        parts = [part for sentence in sentences for part in sentence]
        outputs = iter(
            self._backend.generate(parts, self._source, self._target, beam_size) if parts else ()
        )
        texts = (span.text for spans in layouts for span in spans if span.is_translatable)
        translations = (
            self._decode_parts(islice(outputs, len(sentence))) if sentence else text
            for sentence, text in zip(sentences, texts, strict=True)
        )
        style = self._tokenizer.punctuation.get(self._target, {})
        for spans in layouts:
            yield join_line(spans, translations, (self._source, self._target), style)

    def validate_lengths(self, lines: Iterable[str]) -> None:
        """Raise the error that `translate_lines` would raise for an overlong line."""
        for line_number, line in enumerate(lines, 1):
            if len(line.encode()) >= self._backend.max_length // 2:
                self._encode_lines([line], line_number)

    def _encode_lines(
        self, lines: Sequence[str], first_line_number: int
    ) -> tuple[list[list[Span]], list[list[Subwords]]]:
        """Return the spans of each line, and the parts of each translatable span, if any."""
        layouts = [parse_line(line, self._splitter) for line in lines]
        numbered = [
            (line_number, span.text)
            for line_number, spans in enumerate(layouts, first_line_number)
            for span in spans
            if span.is_translatable
        ]
        encoded = self._tokenizer.encode([text for _, text in numbered], self._source)
        sentences: list[list[Subwords]] = []
        for (line_number, _), subwords in zip(numbered, encoded, strict=True):
            if not self._tokenizer.has_known_letter(subwords):
                sentences.append([])
            elif self._splitter and len(subwords) > self._max_length:
                sentences.append(split_long_sentence(subwords, self._part_length))
            elif len(subwords) < self._backend.max_length:
                sentences.append([subwords])
            else:
                raise Refusal(
                    f"line {line_number} has {len(subwords)} subwords, but the model accepts at "
                    f"most {self._backend.max_length - 1}. Omit --no-split."
                )
        return layouts, sentences

    def _decode_parts(self, parts: Iterable[Subwords]) -> str:
        texts = list(filter(None, (self._tokenizer.decode(part, self._target) for part in parts)))
        return "".join(text + get_sentence_separator(text) for text in texts[:-1]) + "".join(
            texts[-1:]
        )
