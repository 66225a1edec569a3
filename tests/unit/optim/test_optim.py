import torch

from vmt_fairseq.optim.lr_scheduler import get_lr_factor
from vmt_fairseq.optim.muon import MuonWithAdam


def test_muon_with_adam_matches_torchs_optimizers():
    torch.manual_seed(0)
    initial = [
        torch.randn(shape) for shape in [(16, 16), (16, 16), (48, 16), (16, 48), (16,), (30, 16)]
    ]
    actual, expected = ([p.clone().requires_grad_() for p in initial] for _ in range(2))
    actual[5].param_group = "embedding"
    optimizers = [
        MuonWithAdam(
            actual, lr=0.01, momentum=0.9, weight_decay=0.1, embedding_decay=2, adam_lr_ratio=0.5
        ),
        torch.optim.Muon(expected[:4], lr=0.01, momentum=0.9, weight_decay=0.1),
        torch.optim.Adam(expected[4:5], lr=0.005, betas=(0.9, 0.98)),
        torch.optim.AdamW(expected[5:], lr=0.005, betas=(0.9, 0.98), weight_decay=4),
    ]
    for _ in range(5):
        for a, b in zip(actual, expected, strict=True):
            a.grad = torch.randn_like(a)
            b.grad = a.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    for a, b, before in zip(actual, expected, initial, strict=True):
        assert (a - b).norm() < 0.05 * (b - before).norm()


def test_learning_rate_warms_up_holds_and_decays_to_zero():
    factors = [get_lr_factor(update, 2, 10, 0.4) for update in range(12)]
    assert factors == [0.5, 1, 1, 1, 1, 1, 1, 0.75, 0.5, 0.25, 0, 0]
