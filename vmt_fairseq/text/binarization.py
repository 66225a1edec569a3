"""Encode a staged corpus and write it in Fairseq's format."""

from collections.abc import Set
from dataclasses import dataclass
from itertools import batched
from pathlib import Path

import numpy as np
from tqdm import tqdm

from .indexed_dataset import IndexedDatasetWriter
from .staged_corpus import StagedCorpus
from .tokenizer import SubwordTokenizer, pretokenize

_BATCH_SIZE = 10_000


@dataclass(frozen=True)
class BinarizedCorpus:
    size: int
    token_counts: np.ndarray  # by token ID, over all languages
    length_percentile: int  # the 99th, of the longer side


def binarize_corpus(
    corpus: StagedCorpus, directory: Path, tokenizer: SubwordTokenizer, held_out: Set[str]
) -> BinarizedCorpus:
    """Write `corpus` into `directory`, without long rows and those with a `held_out` sentence."""
    writers = [
        IndexedDatasetWriter(
            directory / f"{corpus.file_prefix}.{language}", len(tokenizer.processor)
        )
        for language in corpus.languages
    ]
    progress = tqdm(corpus, f"encoding {corpus.name}", corpus.size, delay=2, leave=False)
    for records in batched(progress, _BATCH_SIZE, strict=False):
        columns = [
            tokenizer.processor.encode(
                [
                    pretokenize(record.sentences[index], language, tokenizer.moses_rules_version)
                    for record in records
                ]
            )
            for index, language in enumerate(corpus.languages)
        ]
        kept = []
        for record, row in zip(records, zip(*columns, strict=True), strict=True):
            if not held_out.isdisjoint(record.sentences):
                corpus.report.add_dropped(record, "held out")
            elif max(map(len, row)) > corpus.max_length:
                corpus.report.add_dropped(record, "too long")
            else:
                kept.append(row)
        for index, writer in enumerate(writers):
            writer.add_sentences([row[index] for row in kept])
    for writer in writers:
        writer.write_index()
    return BinarizedCorpus(
        size=len(writers[0].lengths),
        token_counts=np.sum([writer.token_counts for writer in writers], axis=0),
        length_percentile=max(int(np.percentile(writer.lengths or 0, 99)) for writer in writers),
    )
