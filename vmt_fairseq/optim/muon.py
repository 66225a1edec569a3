"""The optimizer `muon`: batched Muon for weight matrices, and fused AdamW for other parameters."""

from argparse import ArgumentParser
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, List

import torch
from fairseq.dataclass import FairseqDataclass
from fairseq.optim import FairseqOptimizer, register_optimizer
from omegaconf import II
from torch import Tensor
from torch.optim.adamw import adamw

from vmt_fairseq.modules.device_utils import has_fast_bfloat16
from vmt_fairseq.options import define_option, validate_range

_HYPERPARAMETERS = ("momentum", "weight_decay", "embedding_decay", "adam_lr_ratio")


def orthogonalize(matrices: Tensor) -> Tensor:
    """Move the singular values of `matrices` (N, R, C), with R <= C, close to 1.

    Five Newton-Schulz steps with the coefficients of Jordan et al. 2024. `torch.optim.Muon` takes
    one matrix at a time and always uses bfloat16, which most CPUs only emulate.
    """
    x = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    x = x.bfloat16() if has_fast_bfloat16(x.device) else x.float()
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(
            x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445
        )
    return x


class MuonWithAdam(torch.optim.Optimizer):
    """`defaults` are `lr` and the fields of `MuonConfig`."""

    def __init__(self, params: Iterable[Tensor], **defaults: float) -> None:
        groups: dict[bool, list[Tensor]] = defaultdict(list)
        for p in params:
            groups[p.ndim == 2 and getattr(p, "param_group", None) != "embedding"].append(p)
        super().__init__(
            [{"params": group, "muon": key} for key, group in groups.items()], defaults
        )

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        for group in self.param_groups:
            group.setdefault("embedding_decay", 0.0)  # Format 1 has none.

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            if gradients := {p: p.grad for p in group["params"] if p.grad is not None}:
                update = self._update_with_muon if group["muon"] else self._update_with_adam
                update(list(gradients), list(gradients.values()), group)

    def _get_state(self, params: list[Tensor], name: str, is_scalar: bool = False) -> list[Tensor]:
        for p in params:
            if name not in self.state[p]:
                self.state[p][name] = p.new_zeros(() if is_scalar else p.shape)
        return [self.state[p][name] for p in params]

    def _update_with_muon(
        self, params: list[Tensor], grads: list[Tensor], group: Mapping[str, float]
    ) -> None:
        momenta = self._get_state(params, "momentum")
        torch._foreach_lerp_(momenta, grads, 1 - group["momentum"])
        nesterov_updates = torch._foreach_lerp(grads, momenta, group["momentum"])
        torch._foreach_mul_(params, 1 - group["lr"] * group["weight_decay"])
        by_shape: dict[torch.Size, list[tuple[Tensor, Tensor]]] = defaultdict(list)
        for p, update in zip(params, nesterov_updates, strict=True):
            by_shape[p.shape].append((p, update))
        for (row_count, column_count), members in by_shape.items():
            stack = torch.stack([update for _, update in members])
            updates = (
                orthogonalize(stack.mT).mT if row_count > column_count else orthogonalize(stack)
            )
            torch._foreach_add_(
                [p for p, _ in members],
                updates.to(stack.dtype, memory_format=torch.contiguous_format).unbind(),
                alpha=-group["lr"] * max(1, row_count / column_count) ** 0.5,
            )

    def _update_with_adam(
        self, params: list[Tensor], grads: list[Tensor], group: Mapping[str, float]
    ) -> None:
        for embedding_weight in (p for p in params if p.ndim == 2):
            embedding_weight.mul_(1 - group["lr"] * group["embedding_decay"])
        adamw(
            params,
            grads,
            self._get_state(params, "exp_avg"),
            self._get_state(params, "exp_avg_sq"),
            [],
            self._get_state(params, "updates", is_scalar=True),
            fused=True,
            amsgrad=False,
            beta1=0.9,
            beta2=0.98,
            lr=group["lr"] * group["adam_lr_ratio"],
            weight_decay=0.0,
            eps=1e-9,
            maximize=False,
        )


@dataclass
class MuonConfig(FairseqDataclass):
    momentum: float = define_option(0.95, "Nesterov momentum of Muon")
    weight_decay: float = define_option(0.05, "decoupled weight decay of the weight matrices")
    embedding_decay: float = define_option(
        0.1, "decoupled weight decay of the embeddings, times --lr"
    )
    adam_lr_ratio: float = define_option(
        0.7, "learning rate of embeddings and vectors, relative to --lr"
    )
    lr: List[float] = II("optimization.lr")


@register_optimizer("muon", dataclass=MuonConfig)
class Muon(FairseqOptimizer):
    @classmethod
    def add_args(cls, parser: ArgumentParser) -> None:
        super().add_args(parser)
        parser.set_defaults(lr="0.01")

    def __init__(self, cfg: MuonConfig, params: Iterable[Tensor]) -> None:
        super().__init__(cfg)
        validate_range(cfg, ["weight_decay", "embedding_decay", "adam_lr_ratio"], 0)
        validate_range(cfg, ["momentum"], 0, 0.999)
        self._optimizer = MuonWithAdam(params, **self.optimizer_config)

    @property
    def optimizer_config(self) -> dict[str, float]:
        return {
            "lr": self.cfg.lr[0],
            **{name: getattr(self.cfg, name) for name in _HYPERPARAMETERS},
        }
