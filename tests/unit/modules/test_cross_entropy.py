import pytest
import torch
from torch.nn.functional import cross_entropy, kl_div

from vmt_fairseq.modules.cross_entropy import compute_cross_entropy
from vmt_fairseq.modules.sampled_softmax import sample_vocabulary


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16, torch.float16])
def test_fused_cross_entropy_matches_torch_across_chunks(dtype):
    torch.manual_seed(0)
    features = torch.randn(700, 16).to(dtype).requires_grad_()
    embedding_weight = (torch.randn(9000, 16) / 2).to(dtype).requires_grad_()
    targets, weights = torch.randint(9000, (700,)), torch.rand(700).double()
    targets[1:600:2], weights[1:600:2] = targets[:600:2], weights[:600:2]  # 300 consistency pairs
    loss, nll, _ = compute_cross_entropy(
        features, embedding_weight, targets, weights, 0.1, 300, 0.5
    )
    logits = features.double() @ embedding_weight.double().T
    log_probs = logits[:600].log_softmax(1)
    kls = kl_div(
        log_probs, log_probs.detach()[torch.arange(600) ^ 1], reduction="none", log_target=True
    )
    expected_loss = cross_entropy(logits, targets, label_smoothing=0.1, reduction="none") @ weights
    expected_loss = expected_loss + 0.5 * kls.sum(1) @ weights[:600]
    actual = [loss, nll, *torch.autograd.grad(loss, (features, embedding_weight))]
    expected = [expected_loss, cross_entropy(logits, targets, reduction="none")]
    expected += torch.autograd.grad(expected_loss, (features, embedding_weight))
    for a, b in zip(actual, expected, strict=True):
        assert (a - b).double().norm() / b.double().norm() < (1e-12 if dtype.itemsize > 2 else 0.01)


def test_sampled_softmax_estimates_the_loss_and_its_gradient():
    torch.manual_seed(0)
    features = torch.randn(200, 16, requires_grad=True)
    embedding_weight = (torch.randn(6000, 16) / 6).requires_grad_()
    targets, importance = torch.randint(6000, (200,)), 1 + 4 * torch.rand(6000)

    def compute_nll_and_gradients(sample):
        output = compute_cross_entropy(
            features, embedding_weight, targets, torch.ones(200), 0.1, vocabulary_sample=sample
        )
        return output.nll, *torch.autograd.grad(output.loss, (features, embedding_weight))

    samples = [sample_vocabulary(targets, importance, 0.2) for _ in range(200)]
    assert all(len(ids) == 1536 and torch.isin(targets, ids).all() for ids, _ in samples)
    is_negative = ~torch.isin(torch.arange(6000), targets)
    results = zip(*map(compute_nll_and_gradients, samples), strict=True)
    estimated_nll, *estimated_gradients = (torch.stack(each).mean(0) for each in results)
    nll, *gradients = compute_nll_and_gradients(None)
    assert (estimated_nll - nll).abs().max() < 0.02
    for estimate, expected in zip(estimated_gradients, gradients, strict=True):
        assert (estimate - expected).norm() < 0.01 * expected.norm()
    negative_error = (estimated_gradients[1] - gradients[1])[is_negative]
    assert negative_error.norm() < 0.3 * gradients[1][is_negative].norm()
    assert sample_vocabulary(targets, importance, 1.0) is None

    float32 = compute_nll_and_gradients(samples[0])
    with torch.autocast("cpu", torch.bfloat16):
        mixed = compute_nll_and_gradients(samples[0])
    features, embedding_weight = features.bfloat16(), embedding_weight.bfloat16()
    for results in (mixed, compute_nll_and_gradients(samples[0])):
        assert all((a - b).norm() < 0.02 * b.norm() for a, b in zip(results, float32, strict=True))
