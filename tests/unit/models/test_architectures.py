import re

import pytest
import torch
from fairseq.models.transformer import TransformerDecoderBase, TransformerEncoderBase
from helpers import ROOT, SMALL, write_text
from torch.testing import assert_close

from vmt_fairseq.models.lstm import VaeLstm
from vmt_fairseq.testing import build_components, check_architecture, create_random_tokens


@pytest.mark.parametrize(
    "arguments",
    [
        "vae_seq2seq_tiny",
        "vae_seq2seq_deep",
        "vae_seq2seq_sentence",
        f"vae_seq2seq_small {SMALL} --latent none",
        f"vae_seq2seq {SMALL} --separate-encoders",
        f"vae_seq2seq {SMALL} --latent sentence --separate-encoders --separate-decoders",
        "vae_lstm",
        "vae_lstm --latent sentence --separate-decoders --decoder-layers 2",
    ],
)
def test_builtin_architecture_satisfies_the_contract(arguments):
    check_architecture(*arguments.split())


def test_example_architecture_satisfies_the_contract():
    check_architecture(
        "vae_conv", "--user-dir", str(ROOT / "examples/custom_architecture/vae_conv")
    )


def test_architecture_in_the_docs_satisfies_the_contract(tmp_path):
    source = re.search(
        r"```python\n(.*?)```", (ROOT / "docs/extending.md").read_text("utf-8"), re.S
    )[1]
    (plugin := tmp_path / "documented_plugin").mkdir()
    write_text(plugin / "__init__.py", source)
    check_architecture("vae_gru", "--user-dir", str(plugin))


def test_check_architecture_fails_when_decoder_bypasses_latent(monkeypatch):
    leaked, read, write = {}, VaeLstm.read, VaeLstm.write

    def read_and_leak(encoder, tokens):
        leaked["first_tokens"] = tokens[:, :1, None].float()
        return read(encoder, tokens)

    def write_with_leak(decoder, prefix, memory, incremental_state):
        features, attention = write(decoder, prefix, memory, incremental_state)
        return features + leaked["first_tokens"].mean(), attention

    monkeypatch.setattr(VaeLstm, "read", read_and_leak)
    monkeypatch.setattr(VaeLstm, "write", write_with_leak)
    with pytest.raises(AssertionError, match=r"must not depend on its batch|only z"):
        check_architecture("vae_lstm")


@pytest.mark.parametrize("max_length", [7, 70])  # Long sentences use the fused kernel.
def test_model_at_the_mean_equals_fairseqs_transformer_with_an_attention_bias(max_length):
    _, model, _ = build_components("vae_seq2seq_tiny")
    networks = model.eval().encoder.networks[0], model.decoder.networks[0]
    upstream_encoder, upstream_decoder = upstream_networks = [
        network_class(network.cfg, network.dictionary, network.embed_tokens).eval()
        for network_class, network in zip(
            (TransformerEncoderBase, TransformerDecoderBase), networks, strict=True
        )
    ]

    def create_bias_hook(table):
        def add_bias(attention, args, kwargs):
            positions = range(len(kwargs["query"]))
            columns = [[16 + max(-16, min(16, k - q)) for k in positions] for q in positions]
            causal_mask = 0 if kwargs["attn_mask"] is None else kwargs["attn_mask"]
            mask = (table[:, torch.tensor(columns)] + causal_mask).repeat(3, 1, 1)
            return args, {**kwargs, "attn_mask": mask}

        return add_bias

    for upstream, network in zip(upstream_networks, networks, strict=True):
        for name, parameter in network.named_parameters():
            upstream.get_parameter(name).data = parameter.data
        for upstream_layer, layer in zip(upstream.layers, network.layers, strict=True):
            hook = create_bias_hook(layer.self_attn.distances)
            upstream_layer.self_attn.register_forward_pre_hook(hook, with_kwargs=True)
    sources, targets = (
        create_random_tokens([3, max_length, 5]),
        create_random_tokens([max_length] * 3),
    )
    prefix = targets.roll(1, 1)  # starts with </s>, the start token of the second language
    expected = upstream_decoder(prefix, upstream_encoder(sources))[0]
    assert_close(model(sources, None, prefix)[0], expected, atol=1e-4, rtol=1e-4)


def test_bfloat16_gradient_is_close_to_float32():
    _, model, criterion = build_components("vae_seq2seq_tiny", "--latent", "none", "--dropout", "0")
    sources, targets = create_random_tokens([3, 9, 5]), create_random_tokens([8, 2, 6])
    gradients = []
    for is_enabled in (False, True):
        with torch.autocast("cpu", torch.bfloat16, is_enabled):
            loss = criterion(model, {"net_input": {"src_tokens": sources}, "target": targets})[0]
        parts = torch.autograd.grad(loss, list(model.parameters()))
        gradients.append(torch.cat([part.flatten() for part in parts]))
    assert 0 < (gradients[0] - gradients[1]).norm() < 0.1 * gradients[0].norm()


def test_separate_dictionaries_share_all_but_the_embeddings():
    def count_parameters(**options):
        return sum(
            p.numel() for p in build_components("vae_seq2seq_tiny", **options)[1].parameters()
        )

    assert count_parameters(word_counts=(20, 30)) == count_parameters() + 34 * 128


def test_bind_direction_shares_parameters_and_leaves_the_model_unchanged():
    task, model, _ = build_components("vae_seq2seq_tiny", *SMALL.split(), "--separate-encoders")
    tokens = create_random_tokens([4, 6])
    before = model.eval()(tokens, None, tokens)[0]
    reverse = model.bind_direction(task.direction.reverse())
    assert list(map(id, reverse.parameters())) == list(map(id, model.parameters()))
    assert not reverse.training and not torch.allclose(reverse(tokens, None, tokens)[0], before)
    assert torch.equal(model(tokens, None, tokens)[0], before)
