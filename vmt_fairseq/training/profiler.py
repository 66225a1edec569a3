"""Build Fairseq's training objects from a config, to validate it and to time a few updates."""

import copy
import statistics
import time

import numpy as np
import torch
from fairseq import tasks
from fairseq.trainer import Trainer
from omegaconf import DictConfig

from vmt_fairseq.data.batch_sampler import BucketBatchSampler
from vmt_fairseq.errors import Refusal
from vmt_fairseq.modules.device_utils import retain_freed_memory
from vmt_fairseq.tasks.config import DENOISING_FRACTION
from vmt_fairseq.tasks.initialization import load_checkpoint_to_resume, resolve_training_config

from .planner import CorpusSize, CorpusStatistics, Measurement, StepTimings

_NEVER = 10**9  # updates
# With this --impute-length-ratio, decoding up to the limit takes as long as a trained model does.
_TRAINED_LENGTH_RATIO = 0.9


class TrainingSetup:
    """A task, a model and a trainer for one process. Raises what the real run would at its start.

    `task_overrides` replace fields of `cfg.task` in a copy of `cfg`.
    """

    def __init__(self, cfg: DictConfig, **task_overrides: object) -> None:
        self.cfg = cfg = copy.deepcopy(cfg)
        self.world_size = cfg.distributed_training.distributed_world_size
        cfg.distributed_training.distributed_world_size = 1
        cfg.task.update(task_overrides)
        self.task = tasks.setup_task(cfg.task)
        self.model = self.task.build_model(cfg.model)
        self.criterion = self.task.build_criterion(cfg.criterion)
        resolve_training_config(cfg)
        for path in (cfg.checkpoint.restore_file, cfg.checkpoint.finetune_from_model):
            if path not in (None, "checkpoint_last.pt"):
                load_checkpoint_to_resume(cfg.checkpoint, path, self.task.languages)
        self.validation_split = cfg.dataset.valid_subset.split(",")[0]
        self.task.load_dataset(self.validation_split)
        self.task.load_dataset(cfg.dataset.train_subset)
        self.dataset = self.task.dataset(cfg.dataset.train_subset)
        self.trainer = Trainer(cfg, self.task, self.model, self.criterion)
        self.trainer.lr_step_update()  # builds the optimizer and the scheduler

    def get_statistics(self) -> CorpusStatistics:
        def get_size(corpus: BucketBatchSampler) -> CorpusSize:
            token_count = int(corpus.lengths.sum(dtype=np.int64))
            return CorpusSize(len(corpus.usable_indices), token_count, len(corpus))

        monolingual = self.dataset.monolingual.items()
        return CorpusStatistics(
            bitext=get_size(self.dataset.bitext),
            monolingual={language.code: get_size(corpus) for language, corpus in monolingual},
            batches_per_update=self.world_size * self.cfg.optimization.update_freq[0],
            mono_ratio=self.cfg.task.mono_ratio,
        )

    def time_update(self, update: int) -> float:
        """Run the update with the index `update`, and return its duration in seconds."""
        batch_count, start = self.cfg.optimization.update_freq[0], time.perf_counter()
        indices = range(update * batch_count, (update + 1) * batch_count)
        self.trainer.train_step([self.dataset[index] for index in indices])
        if self.trainer.cuda:
            torch.cuda.synchronize()
        return time.perf_counter() - start

    def time_validation(self) -> float:
        """Estimate the duration of a validation from one batch, and check the metric's name."""
        iterator = self.task.get_validation_iterator(self.validation_split, self.cfg.dataset)
        batches, start = list(iterator), time.perf_counter()
        metrics = self.trainer.valid_step(batches[len(batches) // 2])
        seconds = time.perf_counter() - start
        if (name := self.cfg.checkpoint.best_checkpoint_metric) not in metrics:
            raise Refusal(
                f"--best-checkpoint-metric must be one of {', '.join(metrics)}, but is {name!r}."
            )
        # An untrained model decodes up to the length limit, which takes about twice as long.
        return 0.6 * seconds * len(batches) / self.world_size


class TrainingProfiler:
    """Times real updates for about `seconds` in each call. `start_time` is of `time.monotonic`."""

    def __init__(self, seconds: float, start_time: float) -> None:
        self._seconds, self._start_time = seconds, start_time
        self._validation_seconds: dict[str, float] = {}  # by architecture
        retain_freed_memory()

    def measure(self, cfg: DictConfig) -> Measurement:
        setup = TrainingSetup(cfg, impute_after=_NEVER)
        corpus_statistics = setup.get_statistics()
        setup.time_update(0)  # The first updates also compile kernels and allocate memory.
        count = max(3, min(16, int(self._seconds / 3 / setup.time_update(1))))
        denoising = backtranslation = statistics.median(map(setup.time_update, range(2, 2 + count)))
        if cfg.model._name not in self._validation_seconds:
            self._validation_seconds[cfg.model._name] = setup.time_validation()
        uses_backtranslation = setup.criterion.weights.imputed_weight and setup.dataset.monolingual
        del setup
        if uses_backtranslation:
            backtranslation = _time_backtranslation_update(cfg, count)
        return Measurement(
            corpus_statistics,
            StepTimings(denoising, backtranslation, self._validation_seconds[cfg.model._name]),
            denoising_fraction=DENOISING_FRACTION if cfg.task.impute_after is None else 0.0,
            has_warmup="warmup_updates" in cfg.lr_scheduler,
            elapsed_seconds=time.monotonic() - self._start_time,
        )


def _time_backtranslation_update(cfg: DictConfig, count: int) -> float:
    setup = TrainingSetup(
        cfg, impute_after=0, impute_interval=count, impute_length_ratio=_TRAINED_LENGTH_RATIO
    )
    # An untrained model could stop at any length. Without an embedding for </s>, it does not.
    for language in setup.task.languages:
        setup.model.decoder.get_embedding_weight(language).data[language.dictionary.eos()] = 0
    times = list(map(setup.time_update, range(count)))
    # The first update generates the pairs of all, and is the first to use each shape.
    median = statistics.median(times)
    return median + 0.8 * max(0, times[0] - median) / count
