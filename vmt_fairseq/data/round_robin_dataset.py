"""The training dataset, in which each item holds one batch of every corpus."""

from collections.abc import Mapping
from typing import Any, TypedDict

from fairseq.data import FairseqDataset
from fairseq.data.iterators import EpochBatchIterator
from torch import Tensor

from .batch_sampler import BucketBatchSampler
from .language_set import Language


class StepSample(TypedDict):
    """A dictionary, because Fairseq does not move dataclasses to the device."""

    step: int
    parallel: list[Tensor]  # the two sides, in the order of `LanguageSet.bitext_direction`
    monolingual: dict[str, Tensor]  # by language code


class RoundRobinDataset(FairseqDataset):
    """The streams of batches continue across epochs, so an epoch can have any `step_count`."""

    def __init__(
        self,
        bitext: BucketBatchSampler,
        monolingual: Mapping[Language, BucketBatchSampler],
        step_count: int,
        shard_count: int = 1,
    ) -> None:
        self.bitext, self.monolingual = bitext, monolingual
        self._step_count, self._shard_count, self._epoch = step_count, shard_count, 1

    def set_epoch(self, epoch: int) -> None:
        self._epoch = epoch

    def __len__(self) -> int:
        return self._step_count

    def __getitem__(self, index: int) -> StepSample:
        step = (self._epoch - 1) * self._step_count + index
        # A shard's stream continues from the end of the last epoch that used the shard.
        shard_step = (self._epoch - 1) // self._shard_count * self._step_count + index
        return StepSample(
            step=step,
            parallel=self.bitext.get_batch(step),
            monolingual={
                language.code: sampler.get_batch(shard_step)[0]
                for language, sampler in self.monolingual.items()
            },
        )

    def collater(self, samples: list[StepSample]) -> Mapping[str, object]:
        return samples[0] if samples else {}

    def create_iterator(self, epoch: int = 1, **options: object) -> EpochBatchIterator:
        """Iterate in order, in this process: transferring a step costs more than building it.

        `options` are those of `FairseqTask.get_batch_iterator`.
        """
        self.set_epoch(epoch)
        supported = ("num_shards", "shard_id", "skip_remainder_batch")
        return _ResumableIterator(
            self,
            self.collater,
            [[index] for index in range(len(self))],
            epoch=epoch,
            disable_shuffling=True,
            **{name: options[name] for name in supported if name in options},
        )


class _ResumableIterator(EpochBatchIterator):
    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Start the next epoch if larger batches or more ranks have ended this one earlier."""
        if state_dict.get("iterations_in_epoch", 0) >= len(self) - self.skip_remainder_batch > 0:
            state_dict = {**state_dict, "epoch": state_dict["epoch"] + 1, "iterations_in_epoch": 0}
        super().load_state_dict(state_dict)
