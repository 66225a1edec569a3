from argparse import Namespace

import pytest
import torch
from helpers import SMALL

from vmt_fairseq.generation.sampling import LengthLimit, translate_tokens
from vmt_fairseq.testing import build_components, create_random_tokens


def test_greedy_decoding_equals_fairseqs_beam_of_one_at_the_same_length_limit():
    torch.manual_seed(3)
    task, model, _ = build_components("vae_seq2seq_tiny", *SMALL.split())
    # An untrained model could otherwise choose <s>, which only Fairseq's generator allows.
    model.eval().decoder.get_embedding_weight(task.direction.target).data[:2] = 0
    lengths = [2, 9, 4, 6, 3, 8, 5, 7]
    sources = create_random_tokens(lengths)
    outputs = translate_tokens(model, sources, LengthLimit(1, 1))
    for source, length, output in zip(sources, lengths, outputs, strict=True):
        generator = task.build_generator([model], Namespace(beam=1, max_len_b=length + 1))
        sample = {"net_input": {"src_tokens": source[None, :length]}}
        assert output.tolist() == generator.generate([model], sample)[0][0]["tokens"].tolist()


@pytest.mark.parametrize("temperature", [0, 1])
def test_output_has_only_allowed_tokens_and_is_never_empty(temperature):
    torch.manual_seed(0)
    task, model, _ = build_components("vae_seq2seq_tiny", *SMALL.split())
    sources, allowed_token_ids = create_random_tokens([5] * 40), torch.tensor([0, 1, 2, 7, 11, 12])
    outputs = translate_tokens(
        model.eval(), sources, LengthLimit(2, 0), temperature, allowed_token_ids
    )
    assert {token for row in outputs for token in row[:-1].tolist()} <= {7, 11, 12}
    assert all(len(row) > 1 and row[-1] == task.languages.eos_id for row in outputs)
