"""BLEU and chrF through sacreBLEU, with a tokenizer that suits the script of the references."""

from collections.abc import Sequence
from typing import TypedDict

import regex
from sacrebleu.metrics import BLEU, CHRF

from vmt_fairseq.text.languages import get_base_language

BLEU_STATISTIC_COUNT = 10  # two lengths, and the matches and totals of four n-gram orders

_HAN = regex.compile(r"\p{Han}")
# Scripts without spaces between words. Line_Break=SA covers Thai, Lao, Khmer, Myanmar and Tai.
_OTHER_UNSPACED = regex.compile(
    r"[\p{Line_Break=SA}\p{Hiragana}\p{Katakana}\p{Tibetan}\p{Yi}\p{Javanese}\p{Balinese}]"
)
_LETTER = regex.compile(r"[\p{L}\p{M}]")
_MIN_UNSPACED_FRACTION = 0.3  # of the letters, since a Latin word has several
_SAMPLE_SIZE = 500


class CorpusScores(TypedDict):
    bleu: float
    bleu_signature: str
    chrf: float
    chrf_signature: str
    sentences: int


def select_bleu_tokenizer(references: Sequence[str], language: str = "") -> str:
    """Return "zh" for Chinese characters, "char" for other unspaced scripts, and else "13a".

    `language` only distinguishes Japanese that has no kana from Chinese.
    """
    text = "".join(references[:: max(1, len(references) // _SAMPLE_SIZE)])
    han_count, other_count = len(_HAN.findall(text)), len(_OTHER_UNSPACED.findall(text))
    if han_count + other_count <= _MIN_UNSPACED_FRACTION * len(_LETTER.findall(text)):
        return "13a"
    is_chinese = han_count > 10 * other_count and get_base_language(language) != "ja"
    return "zh" if is_chinese else "char"


def create_bleu(references: Sequence[str], language: str = "", tokenized: bool = False) -> BLEU:
    """Return the metric for text like `references`, or for text that is `tokenized` already."""
    tokenizer = "none" if tokenized else select_bleu_tokenizer(references, language)
    return BLEU(tokenize=tokenizer, force=True)


def compute_bleu_statistics(
    bleu: BLEU, hypotheses: Sequence[str], references: Sequence[str]
) -> list[int]:
    """Return the sufficient statistics of BLEU, which can be summed over parts of a corpus."""
    score = bleu.corpus_score(hypotheses, [references])
    return [score.sys_len, score.ref_len, *score.counts, *score.totals]


def compute_bleu(statistics: Sequence[int]) -> float:
    """Return BLEU, with sacreBLEU's default smoothing, from `compute_bleu_statistics`."""
    hypothesis_length, reference_length, *counts = statistics
    return BLEU.compute_bleu(
        counts[:4], counts[4:], hypothesis_length, reference_length, "exp"
    ).score


def compute_scores(
    hypotheses: Sequence[str], references: Sequence[str], language: str, tokenized: bool = False
) -> CorpusScores:
    bleu, chrf = create_bleu(references, language, tokenized), CHRF()
    return CorpusScores(
        bleu=round(bleu.corpus_score(hypotheses, [references]).score, 2),
        bleu_signature=str(bleu.get_signature()),
        chrf=round(chrf.corpus_score(hypotheses, [references]).score, 2),
        chrf_signature=str(chrf.get_signature()),
        sentences=len(references),
    )
