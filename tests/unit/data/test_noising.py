from collections import Counter

import pytest
import torch

from vmt_fairseq.data.noising import InputNoise
from vmt_fairseq.testing import create_random_tokens

PAD_ID, EOS_ID, MASK_ID = 1, 2, 3


@pytest.mark.parametrize("seed", range(5))
def test_noise_keeps_eos_last_and_adds_only_mask_tokens(seed):
    torch.manual_seed(seed)
    tokens = create_random_tokens(torch.randint(1, 30, (200,)).tolist())
    before = tokens.clone()
    noised = InputNoise(PAD_ID, EOS_ID, MASK_ID, 0.2, 0.1, 3)(tokens)
    assert torch.equal(tokens, before)
    for row, original in zip(noised.tolist(), tokens.tolist(), strict=True):
        end = row.index(EOS_ID)
        assert PAD_ID not in row[:end] and set(row[end + 1 :]) <= {PAD_ID}
        assert set(Counter(row[:end]) - Counter(original)) <= {MASK_ID}
    word_count = (tokens > MASK_ID).sum()
    assert (noised >= MASK_ID).sum() / word_count == pytest.approx(0.9, abs=0.03)
    assert (noised == MASK_ID).sum() / word_count == pytest.approx(0.18, abs=0.03)


def test_shuffling_moves_a_token_at_most_the_given_distance():
    torch.manual_seed(0)
    tokens = torch.tensor([[*range(10, 40), EOS_ID]] * 100)
    noised = InputNoise(PAD_ID, EOS_ID, MASK_ID, max_shuffle_distance=2)(tokens)
    assert (noised - tokens).abs().max() == 2
