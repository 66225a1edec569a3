"""Convert between text and subwords with SentencePiece, optionally after Moses."""

import io
import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import sentencepiece

from vmt_fairseq.errors import Refusal

from .manifest import Manifest, PunctuationStyle
from .moses import get_moses_pipeline
from .normalization import has_letters, normalize_text
from .punctuation import APOSTROPHES, replace_apostrophes

SENTENCEPIECE_FILE = "sentencepiece.bpe.model"
WORD_START = "\u2581"
SPECIAL_SYMBOL_COUNT = 4  # <s>, <pad>, </s> and <unk> have the same IDs as in a Fairseq dictionary.
BOS_ID, PAD_ID, EOS_ID, UNK_ID = range(SPECIAL_SYMBOL_COUNT)
_FREQUENT_SUBWORD_COUNT = 1200  # The special symbols and the 256 bytes come first.
MAX_POSITIONS = 1024  # Fairseq's default limit on a sentence, including </s>


def get_default_vocabulary_size(pair_count: int, monolingual_count: int) -> int:
    """Return 56 sqrt(lines), from 1,000 to 32,000: whole words are learned fastest.

    Only the bitext relates subwords to their translations, so it caps the monolingual lines.
    """
    line_count = min(pair_count + monolingual_count / 5, 6 * pair_count)
    return min(32_000, max(1_000, 8 * round(7 * math.sqrt(line_count))))


def get_output_length_limit(source_length: int) -> int:
    """Return the maximum tokens of a translation: Fairseq's 200, or more for a long source."""
    return min(MAX_POSITIONS - 1, max(200, 3 * source_length))


def train_sentencepiece(sentences: Sequence[str], vocabulary_size: int) -> bytes:
    """Return a serialized BPE model, smaller for little text and larger for a large alphabet."""
    alphabet_size = len(set().union(*sentences))
    minimum_size = SPECIAL_SYMBOL_COUNT + 256 + alphabet_size + vocabulary_size // 2
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(sentences),
        model_writer=model,
        model_type="bpe",
        vocab_size=max(vocabulary_size, minimum_size),
        hard_vocab_limit=False,
        # These three options make encoding lossless.
        character_coverage=1.0,
        byte_fallback=True,
        normalization_rule_name="identity",
        max_sentence_length=1 << 16,
        bos_id=BOS_ID,
        pad_id=PAD_ID,
        eos_id=EOS_ID,
        unk_id=UNK_ID,
        unk_surface="",
        num_threads=os.process_cpu_count(),
        minloglevel=2,
    )
    return model.getvalue()


def pretokenize(text: str, language: str, moses_rules_version: int | None) -> str:
    """Apply the Moses rules of the given version, if any."""
    if moses_rules_version is None:
        return text
    return get_moses_pipeline(language, moses_rules_version).tokenize(text)


class SubwordTokenizer:
    """The tokenizer of a data or model directory.

    Args:
        model: A serialized SentencePiece model.
        moses_rules_version: The version of the Moses rules, or None for no Moses tokenization.
        punctuation: The style of the training text, by language.
    """

    def __init__(
        self,
        model: bytes,
        moses_rules_version: int | None = None,
        punctuation: Mapping[str, PunctuationStyle] | None = None,
    ) -> None:
        self.model, self.moses_rules_version = model, moses_rules_version
        self.punctuation = dict(punctuation or {})
        self.processor = sentencepiece.SentencePieceProcessor(model_proto=model)

    @classmethod
    def load(cls, directory: Path) -> SubwordTokenizer:
        manifest = Manifest.load(directory)
        rules_version = manifest.moses_rules_version if manifest and manifest.moses else None
        try:
            model = (directory / SENTENCEPIECE_FILE).read_bytes()
            return cls(model, rules_version, manifest.punctuation if manifest else None)
        except OSError, RuntimeError:
            raise Refusal(
                f"{directory} has no readable {SENTENCEPIECE_FILE}. Raw text requires a directory "
                "that originates from vmt prepare."
            ) from None

    def get_symbols(self) -> list[str]:
        return self.processor.id_to_piece(list(range(len(self.processor))))

    def is_frequent_word(self, word: str) -> bool:
        """Whether `word` is a subword from the first BPE merges, which are the most frequent."""
        return UNK_ID != self.processor.piece_to_id(WORD_START + word) < _FREQUENT_SUBWORD_COUNT

    @staticmethod
    def has_known_letter(subwords: Sequence[str]) -> bool:
        """Whether any letter is in the vocabulary, as opposed to being encoded as bytes."""
        return any(has_letters(subword) and not subword.startswith("<0x") for subword in subwords)

    def encode(self, lines: Sequence[str], language: str) -> list[list[str]]:
        """Return the subwords of each line, normalized and with the training text's apostrophe."""
        lines = list(map(normalize_text, lines))
        if apostrophe := self._get_apostrophe(language):
            lines = [replace_apostrophes(line, apostrophe) for line in lines]
        words = [pretokenize(line, language, self.moses_rules_version) for line in lines]
        return self.processor.encode(words, out_type=str)

    def decode(self, subwords: Sequence[str], language: str) -> str:
        return self.detokenize(self.processor.decode_pieces(list(subwords)), language)

    def detokenize(self, words: str, language: str) -> str:
        text = " ".join(words.split())  # Byte subwords can encode a line feed.
        if self.moses_rules_version is None:
            return text
        return get_moses_pipeline(language, self.moses_rules_version).detokenize(text)

    def _get_apostrophe(self, language: str) -> str | None:
        if language in self.punctuation:
            return self.punctuation[language].get("apostrophe")
        # Without statistics, the form is known only if the vocabulary has no other.
        known = [form for form in APOSTROPHES if self.processor.piece_to_id(form) != UNK_ID]
        return known[0] if len(known) == 1 else None
