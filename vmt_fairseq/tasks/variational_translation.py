"""`variational_translation`: one task for both directions of a language pair."""

import weakref
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np
import torch
from fairseq.data import Dictionary, FairseqDataset, LanguagePairDataset
from fairseq.data.iterators import EpochBatchIterator
from fairseq.models import ARCH_MODEL_REGISTRY
from fairseq.optim import FairseqOptimizer
from fairseq.sequence_generator import SequenceGenerator
from fairseq.tasks import FairseqTask, register_task
from fairseq.tasks.translation import TranslationTask
from fairseq.trainer import Trainer
from omegaconf import DictConfig
from torch import Tensor

from vmt_fairseq.criterions.variational_elbo import LoggingOutput, VariationalElbo
from vmt_fairseq.data.batch import PairSample, get_tokens_by_language
from vmt_fairseq.data.bpe import BpeAdapter
from vmt_fairseq.data.corpus_loader import CorpusLoader
from vmt_fairseq.data.data_directory import (
    get_shards,
    hash_data_files,
    infer_language_pair,
    validate_dictionary,
)
from vmt_fairseq.data.language_set import Language, LanguageSet
from vmt_fairseq.data.round_robin_dataset import RoundRobinDataset, StepSample
from vmt_fairseq.errors import Refusal
from vmt_fairseq.generation.scorer import SCORER_NAME
from vmt_fairseq.models.checkpoint import TASK_NAME
from vmt_fairseq.models.embedding_init import initialize_embeddings
from vmt_fairseq.models.variational import VariationalModel
from vmt_fairseq.modules.device_utils import (
    disable_cudnn_attention,
    has_fast_bfloat16,
    retain_freed_memory,
)
from vmt_fairseq.text.tokenizer import get_output_length_limit

from .batch_builder import BatchBuilder
from .config import VariationalTaskConfig, create_corpus_config, validate_task_config
from .diagnostics import TrainingDiagnostics, reject_nan_detection_rerun
from .initialization import (
    has_same_data,
    keep_flattened_optimizer,
    load_checkpoint_to_resume,
    log_kernels,
    resolve_training_config,
)
from .interruption import GracefulStop
from .out_of_memory import OutOfMemoryGuard
from .validation import ValidationBleu

type StepResult = tuple[Tensor, Tensor, LoggingOutput]  # the loss, the sample size and the log

_DEFAULT_TOTAL_UPDATES = 10_000  # for the schedules, without --max-update


@register_task(TASK_NAME, dataclass=VariationalTaskConfig)
class VariationalTranslation(TranslationTask):
    """`-s` and `-t` select the direction of decoding. Training is the same for both."""

    cfg: VariationalTaskConfig

    @classmethod
    def add_args(cls, parser: ArgumentParser) -> None:
        super().add_args(parser)
        parser.set_defaults(scoring=SCORER_NAME)  # Fairseq's default counts subwords, not words.

    @classmethod
    def setup_task(cls, cfg: VariationalTaskConfig, **kwargs: object) -> Self:
        validate_task_config(cfg)
        directory = get_shards(cfg.data)[0]
        cfg.source_lang, cfg.target_lang = infer_language_pair(
            directory, cfg.source_lang, cfg.target_lang
        )
        return super().setup_task(cfg, **kwargs)

    def __init__(
        self, cfg: VariationalTaskConfig, src_dict: Dictionary, tgt_dict: Dictionary
    ) -> None:
        super().__init__(cfg, src_dict, tgt_dict)
        self.languages = LanguageSet({cfg.source_lang: src_dict, cfg.target_lang: tgt_dict})
        self.direction = self.languages.get_direction(cfg.source_lang, cfg.target_lang)
        corpus_config = create_corpus_config(cfg, [language.code for language in self.languages])
        self._shards, self.max_length = corpus_config.shards, corpus_config.max_length
        self.data_directory = self._shards[0]
        for language in self.languages:
            validate_dictionary(self.data_directory, language)
        self.total_updates = cfg.max_update or _DEFAULT_TOTAL_UPDATES
        self.corpus_loader = CorpusLoader(corpus_config, self.languages)
        self.batch_builder = BatchBuilder(cfg, self.languages, self.total_updates)
        self.validation_bleu = None
        if cfg.eval_bleu or cfg.best_checkpoint_metric.startswith("bleu"):
            self.validation_bleu = ValidationBleu(
                cfg, self.data_directory, self.languages.directions
            )
        self._diagnostics = TrainingDiagnostics(max(len(src_dict), len(tgt_dict)))
        self._out_of_memory_guard = OutOfMemoryGuard()
        self._adaptive_generators: weakref.WeakSet[SequenceGenerator] = weakref.WeakSet()
        # Fairseq passes only the task to the criterion, so `build_model` records this for it.
        self.latent_kind = "tokens"
        # `begin_training` sets these two.
        self._graceful_stop: GracefulStop | None = None
        self._data_hashes: list[dict[str, str]] = []

    def max_positions(self) -> tuple[int, int]:
        return self.max_length, self.max_length

    def build_model(self, cfg: DictConfig, from_checkpoint: bool = False) -> VariationalModel:
        name = getattr(cfg, "_name", None)
        model_class = ARCH_MODEL_REGISTRY.get(name, object)
        if not issubclass(model_class, VariationalModel):
            raise Refusal(
                f"--arch must be a VariationalModel, such as vae_seq2seq_tiny, but is {name}."
            )
        if from_checkpoint:
            model_class.validate_checkpoint(cfg, self.languages)
        else:
            model_class.record_metadata(cfg, self.languages)
        disable_cudnn_attention()
        model = FairseqTask.build_model(self, cfg, from_checkpoint)
        self.latent_kind = str(model.cfg.latent)
        return model

    def build_criterion(self, cfg: DictConfig) -> VariationalElbo:
        criterion = super().build_criterion(cfg)
        if not isinstance(criterion, VariationalElbo):
            raise Refusal(
                f"--criterion must be variational_elbo or a subclass, but is {cfg._name}."
            )
        return criterion

    def load_dataset(
        self, split: str, epoch: int = 1, combine: bool = False, **kwargs: object
    ) -> None:
        # fairseq-generate and fairseq-validate pass `task_cfg`, and need plain pairs of any split.
        if split == self.cfg.train_subset and "task_cfg" not in kwargs:
            self.datasets[split] = self.corpus_loader.load_training_dataset(split, epoch)
            return
        try:
            super().load_dataset(split, 1, combine)
        except FileNotFoundError:
            raise Refusal(
                f"{self.data_directory} has no {split} pairs for these languages."
            ) from None
        if self.validation_bleu:
            self.validation_bleu.select_tokenizers(self.get_pair_sides(split))

    def get_pair_sides(self, split: str) -> dict[Language, FairseqDataset]:
        """Return the two sides of a loaded validation or test `split`."""
        dataset = self.dataset(split)
        return {self.direction.source: dataset.src, self.direction.target: dataset.tgt}

    def build_dataset_for_inference(
        self, src_tokens: list[Tensor], src_lengths: list[int], constraints: Tensor | None = None
    ) -> LanguagePairDataset:
        dataset = super().build_dataset_for_inference(src_tokens, src_lengths, constraints)
        dataset.left_pad_source = False
        return dataset

    def get_batch_iterator(
        self, dataset: FairseqDataset, max_tokens: int | None = None, **kwargs: Any
    ) -> EpochBatchIterator:
        if isinstance(dataset, RoundRobinDataset):
            return dataset.create_iterator(**kwargs)
        # A long sentence must not end a run: it is a batch by itself, or validation skips it.
        if max_tokens:
            longest = int(np.max(dataset.num_tokens_vec(np.arange(len(dataset))), initial=1))
            max_tokens = max(max_tokens, min(longest, self.max_length))
        if isinstance(self.datasets.get(self.cfg.train_subset), RoundRobinDataset):
            kwargs["ignore_invalid_inputs"] = True
        return super().get_batch_iterator(dataset, max_tokens, **{**kwargs, "num_workers": 0})

    def get_validation_iterator(self, split: str, dataset_cfg: DictConfig) -> Iterator[PairSample]:
        """Return all batches of a loaded `split` for this process, without overlong pairs."""
        return self.get_batch_iterator(
            self.dataset(split),
            dataset_cfg.max_tokens_valid,
            max_sentences=dataset_cfg.batch_size_valid,
            max_positions=self.max_positions(),
            ignore_invalid_inputs=True,
            disable_iterator_cache=True,
        ).next_epoch_itr(shuffle=False)

    def begin_training(self, trainer: Trainer, checkpoint_path: str, is_resuming: bool) -> None:
        """Called on every rank before the trainer loads `checkpoint_path`, which may not exist."""
        cfg, split = trainer.cfg, self.cfg.train_subset
        resolve_training_config(cfg)
        self._graceful_stop = GracefulStop(cfg)
        self._data_hashes = [hash_data_files(shard, [split]) for shard in self._shards]
        retain_freed_memory()
        with self._autocast(trainer.model):
            log_kernels(trainer)
        checkpoint = load_checkpoint_to_resume(cfg.checkpoint, checkpoint_path, self.languages)
        if checkpoint is None:
            initialize_embeddings(
                trainer.model.decoder, self.corpus_loader.load_bitext(split), self.languages
            )
        elif is_resuming and checkpoint.get("task_state"):
            keep_flattened_optimizer(cfg, checkpoint)
            if has_same_data(cfg, checkpoint, checkpoint_path, self._data_hashes):
                self.batch_builder.back_translator.load_state_dict(
                    checkpoint["task_state"]["imputer"]
                )

    def end_checkpoint(self) -> None:
        """Called on every rank after Fairseq has saved a checkpoint."""
        if self._graceful_stop:
            self._graceful_stop.exit_if_stopping()

    def state_dict(self) -> dict[str, object]:
        return {
            "imputer": self.batch_builder.back_translator.state_dict(),
            "data_hashes": self._data_hashes,
        }

    def train_step(
        self,
        sample: Any,
        model: VariationalModel,
        criterion: VariationalElbo,
        optimizer: FairseqOptimizer,
        update_num: int,
        ignore_grad: bool = False,
    ) -> StepResult:
        """`sample` is a `StepSample`, or a `PairSample` on a rank that has run out of batches."""
        reject_nan_detection_rerun(update_num)
        if "parallel" not in sample:
            tokens = get_tokens_by_language(sample, self.direction)
            sides = [tokens[language] for language in self.languages.bitext_direction]
            sample = StepSample(step=0, parallel=sides, monolingual={})
        # Fairseq seeds all ranks alike. Seeding by the step gives each rank different noise.
        seeds = np.random.SeedSequence([self.cfg.seed, sample["step"]])
        torch.manual_seed(int(seeds.generate_state(1)[0]))
        model.train()
        model.set_num_updates(update_num)
        with self._out_of_memory_guard.guard_step(update_num):
            with self._autocast(model):
                dataset = self.dataset(self.cfg.train_subset)
                batch = self.batch_builder.build_batch(sample, dataset, model, criterion.weights)
            # A new context, because back-translation has cached cast weights without a gradient.
            with self._autocast(model):
                loss, sample_size, logging_output = criterion(model, batch)
            self._diagnostics.check_step(logging_output, update_num)
            optimizer.backward(loss * 0 if ignore_grad else loss)
        # Fairseq sums the logs of all ranks, so all learn of a signal in the same update.
        logging_output["_signal"] = (
            self._graceful_stop.handler.signal_number if self._graceful_stop else 0
        )
        return loss, sample_size, logging_output

    def valid_step(
        self, sample: PairSample, model: VariationalModel, criterion: VariationalElbo
    ) -> StepResult:
        # The ELBO needs a sample of z. Fixed noise makes checkpoints comparable.
        target = sample["target"]
        with torch.random.fork_rng([target.device] if target.is_cuda else []):
            torch.manual_seed(int(sample["id"][0]))
            loss, sample_size, logging_output = FairseqTask.valid_step(
                self, sample, model, criterion
            )
        if self.validation_bleu:
            tokens = get_tokens_by_language(sample, self.direction)
            logging_output |= self.validation_bleu.compute_statistics(model, tokens)
        return loss, sample_size, logging_output

    def reduce_metrics(
        self, logging_outputs: list[LoggingOutput], criterion: VariationalElbo
    ) -> None:
        FairseqTask.reduce_metrics(self, logging_outputs, criterion)
        if self.validation_bleu:
            self.validation_bleu.log_scores(logging_outputs)
        if self._graceful_stop and any(output.get("_signal") for output in logging_outputs):
            self._graceful_stop.request_stop()

    def build_bpe(self, args: DictConfig | Namespace | None) -> object:
        bpe = BpeAdapter(self.data_directory, self.direction, bool(self.cfg.post_process))
        name = getattr(args, "_name", args)
        is_default = name is None or (name == "sentencepiece" and bpe.tokenizer)
        return bpe if is_default else super().build_bpe(args)

    def build_generator(
        self,
        models: Sequence[VariationalModel],
        args: DictConfig | Namespace,
        *more: object,
        **kwargs: object,
    ) -> SequenceGenerator:
        if getattr(args, "replace_unk", None):
            raise Refusal(
                "--replace-unk is broken in Fairseq 0.12, and subwords make it unnecessary."
            )
        if getattr(args, "print_alignment", None) and self.latent_kind == "sentence":
            raise Refusal(
                "--print-alignment needs one vector of z per token, but --latent is sentence."
            )
        generator = super().build_generator(models, args, *more, **kwargs)
        # Fairseq's default limit of 200 tokens would truncate the translation of a long sentence.
        if (getattr(args, "max_len_a", 0), getattr(args, "max_len_b", 200)) == (0, 200):
            self._adaptive_generators.add(generator)
        return generator

    def inference_step(
        self,
        generator: SequenceGenerator,
        models: Sequence[VariationalModel],
        sample: dict[str, Any],
        **kwargs: object,
    ) -> list[list[dict[str, Tensor]]]:
        if generator in self._adaptive_generators:
            generator.max_len_b = get_output_length_limit(sample["net_input"]["src_tokens"].size(1))
        return super().inference_step(generator, models, sample, **kwargs)

    def _autocast(self, model: VariationalModel) -> torch.autocast:
        weight = next(model.parameters())
        if self.cfg.amp and weight.is_cuda:
            return torch.autocast("cuda", torch.float16)
        is_requested = str(self.cfg.precision) == "auto" and weight.dtype == torch.float32
        is_fast = (weight.is_cuda or model.packs_batches) and has_fast_bfloat16(weight.device)
        return torch.autocast(weight.device.type, torch.bfloat16, is_requested and is_fast)
