"""The learning rate scheduler `decay_to_zero`."""

from dataclasses import dataclass
from typing import List

from fairseq.dataclass import FairseqDataclass
from fairseq.optim import FairseqOptimizer
from fairseq.optim.lr_scheduler import FairseqLRScheduler, register_lr_scheduler
from omegaconf import II

from vmt_fairseq.errors import Refusal
from vmt_fairseq.options import define_option, validate_range


def get_lr_factor(
    update: int, warmup_updates: int, total_updates: int, decay_fraction: float
) -> float:
    """Rise linearly to 1, hold, and fall to 0 over the last `decay_fraction` of the run."""
    warmup = (update + 1) / max(1, warmup_updates)
    decay = (total_updates - update) / max(1.0, decay_fraction * total_updates)
    return max(0.0, min(1.0, warmup, decay))


@dataclass
class DecayToZeroConfig(FairseqDataclass):
    warmup_updates: int = define_option(30, "number of updates of linear warmup")
    decay_share: float = define_option(0.9, "final fraction of --max-update with linear decay to 0")
    max_update: int = II("optimization.max_update")
    lr: List[float] = II("optimization.lr")


@register_lr_scheduler("decay_to_zero", dataclass=DecayToZeroConfig)
class DecayToZero(FairseqLRScheduler):
    def __init__(self, cfg: DecayToZeroConfig, optimizer: FairseqOptimizer) -> None:
        super().__init__(cfg, optimizer)
        validate_range(cfg, ["warmup_updates"], 0)
        validate_range(cfg, ["decay_share"], 0, 1)
        if cfg.max_update <= 0:
            raise Refusal(
                f"--max-update must be positive for decay_to_zero, but is {cfg.max_update}."
            )
        self._peak_lr = cfg.lr[0]
        self._schedule = cfg.warmup_updates, cfg.max_update, cfg.decay_share

    def step_update(self, num_updates: int) -> float:
        self.optimizer.set_lr(self._peak_lr * get_lr_factor(num_updates, *self._schedule))
        return self.optimizer.get_lr()
