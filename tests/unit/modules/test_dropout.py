import pytest
import torch

from vmt_fairseq.modules.dropout import FastDropout


@pytest.mark.parametrize("p", [0.1, 0.5])
def test_dropout_zeroes_the_fraction_p_and_preserves_the_mean(p):
    torch.manual_seed(0)
    output = FastDropout(p)(torch.ones(50_001, 4))
    torch.testing.assert_close(
        (output == 0).float().mean(0), torch.full((4,), p), atol=0.01, rtol=0
    )
    assert output.unique().tolist() == pytest.approx([0, 1 / (1 - p)])
