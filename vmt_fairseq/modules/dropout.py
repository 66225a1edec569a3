"""Dropout with fewer random numbers on a CPU."""

import torch
from fairseq.modules import FairseqDropout
from torch import Tensor, nn


class FastDropout(FairseqDropout):
    """Splits each 64-bit random number into four, where torch generates one for each element."""

    def forward(self, x: Tensor, inplace: bool = False) -> Tensor:
        if not (self.training and self.p > 0 and x.is_cpu):
            return super().forward(x, inplace)
        bits = torch.empty((x.numel() + 3) // 4, dtype=torch.int64).random_(-(2**63), None)
        uniform = bits.view(torch.int16)[: x.numel()].view(x.shape)
        # Writing the comparison in the dtype of x saves a conversion pass.
        keep_mask = torch.ge(uniform, round(self.p * 2**16) - 2**15, out=torch.empty_like(x))
        return x * keep_mask.mul_(1 / (1 - self.p))


def replace_dropout_modules(network: nn.Module) -> None:
    """Replace every `FairseqDropout` in `network` with a `FastDropout`."""
    for module in list(network.modules()):
        for name, child in module.named_children():
            if type(child) is FairseqDropout:
                setattr(module, name, FastDropout(child.p, child.module_name))
