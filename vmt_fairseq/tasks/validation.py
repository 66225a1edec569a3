"""Validation BLEU in every direction, on detokenized text."""

import json
import logging
from argparse import Namespace
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from statistics import mean

from fairseq.data import FairseqDataset, encoders
from fairseq.logging import metrics
from fairseq.logging.meters import MetersDict
from fairseq.tasks.translation import TranslationTask
from torch import Tensor

from vmt_fairseq.data.bpe import BpeAdapter, decode_sample
from vmt_fairseq.data.language_set import Direction, Language
from vmt_fairseq.generation.sampling import translate_tokens
from vmt_fairseq.models.variational import VariationalModel
from vmt_fairseq.scoring import (
    BLEU_STATISTIC_COUNT,
    compute_bleu,
    compute_bleu_statistics,
    create_bleu,
)

from .config import VariationalTaskConfig

logger = logging.getLogger(__name__)

_SCRIPT_SAMPLE_SIZE = 500  # sentences


class ValidationBleu:
    """Decodes greedily, or with Fairseq's generator if --eval-bleu-args is given."""

    def __init__(
        self, cfg: VariationalTaskConfig, directory: Path, directions: Sequence[Direction]
    ) -> None:
        self._evaluators = [
            _DirectionEvaluator(cfg, directory, direction) for direction in directions
        ]

    def select_tokenizers(self, datasets: Mapping[Language, FairseqDataset]) -> None:
        """Select BLEU's tokenizer from whole validation `datasets`, so that all batches agree."""
        for evaluator in self._evaluators:
            evaluator.select_tokenizer(datasets[evaluator.direction.target])

    def compute_statistics(
        self, model: VariationalModel, tokens: Mapping[Language, Tensor]
    ) -> dict[str, int]:
        """Return counts for aligned `tokens` (B, T), which can be summed over batches and ranks."""
        return {
            key: value
            for evaluator in self._evaluators
            for key, value in zip(
                evaluator.keys, evaluator.compute_statistics(model, tokens), strict=True
            )
        }

    def log_scores(self, logging_outputs: Sequence[Mapping[str, Tensor | int]]) -> None:
        """Log the corpus BLEU of each direction, and their mean as `bleu`."""
        if self._evaluators[0].keys[0] not in logging_outputs[0]:
            return  # a training step
        for evaluator in self._evaluators:
            for key in evaluator.keys:
                metrics.log_scalar(key, sum(int(output[key]) for output in logging_outputs))
            metrics.log_derived(evaluator.name, partial(_compute_mean_bleu, [evaluator.keys]))
        metrics.log_derived(
            "bleu", partial(_compute_mean_bleu, [each.keys for each in self._evaluators])
        )


class _DirectionEvaluator:
    def __init__(self, cfg: VariationalTaskConfig, directory: Path, direction: Direction) -> None:
        self._cfg, self._directory, self.direction = cfg, directory, direction
        self.name = f"bleu_{direction.source.code}_{direction.target.code}"
        self.keys = [f"_{self.name}_{index}" for index in range(BLEU_STATISTIC_COUNT)]
        self._generation_args = json.loads(cfg.eval_bleu_args)
        self._bpe = BpeAdapter(directory, direction, bool(cfg.eval_bleu_remove_bpe))
        args = {"target_lang": direction.target.code, **json.loads(cfg.eval_bleu_detok_args)}
        self._detokenizer = encoders.build_tokenizer(
            Namespace(tokenizer=cfg.eval_bleu_detok, **args)
        )
        self._bleu = create_bleu([], direction.target.code, cfg.eval_tokenized_bleu)

    def select_tokenizer(self, references: FairseqDataset) -> None:
        target = self.direction.target
        sample = decode_sample(references, self._directory, target, _SCRIPT_SAMPLE_SIZE)
        self._bleu = create_bleu(sample, target.code, self._cfg.eval_tokenized_bleu)

    def compute_statistics(
        self, model: VariationalModel, tokens: Mapping[Language, Tensor]
    ) -> list[int]:
        source, target = self.direction
        outputs = self._translate(model.bind_direction(self.direction), tokens[source])
        # Different markers keep an unknown token from matching another.
        hypotheses = [self._detokenize(row, "UNKH") for row in outputs]
        references = [self._detokenize(row, "UNKR") for row in tokens[target].cpu()]
        if self._cfg.eval_bleu_print_samples:
            logger.info(f"{self.name}: {hypotheses[0]!r} for {references[0]!r}")
        return compute_bleu_statistics(self._bleu, hypotheses, references)

    def _translate(self, model: VariationalModel, tokens: Tensor) -> list[Tensor]:
        if not self._generation_args:
            return translate_tokens(model, tokens)
        task = TranslationTask(self._cfg, *(language.dictionary for language in self.direction))
        generator = task.build_generator([model], Namespace(**self._generation_args))
        nbest_lists = generator.generate([model], {"net_input": {"src_tokens": tokens}})
        return [nbest[0]["tokens"].cpu() for nbest in nbest_lists]

    def _detokenize(self, tokens: Tensor, unknown_marker: str) -> str:
        dictionary = self.direction.target.dictionary
        subwords = dictionary.string(
            tokens.tolist(),
            self._cfg.eval_bleu_remove_bpe,
            extra_symbols_to_ignore=[dictionary.pad()],
            unk_string=unknown_marker,
        )
        return self._detokenizer.decode(self._bpe.decode(subwords))


def _compute_mean_bleu(key_lists: Sequence[Sequence[str]], meters: MetersDict) -> float:
    return round(
        mean(compute_bleu([int(meters[key].sum) for key in keys]) for keys in key_lists), 2
    )
