"""`vae_seq2seq`: Fairseq's pre-norm Transformer around the bottleneck."""

from argparse import Namespace
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

from fairseq.data import Dictionary
from fairseq.models import register_model, register_model_architecture
from fairseq.models.transformer import (
    TransformerConfig,
    TransformerDecoderBase,
    TransformerEncoderBase,
)
from fairseq.modules import PositionalEmbedding
from omegaconf import DictConfig
from torch import Tensor, nn

from vmt_fairseq.errors import Refusal
from vmt_fairseq.modules.attention import Attention, IncrementalState, PackedAttentionMask
from vmt_fairseq.modules.batch_layout import BatchLayout
from vmt_fairseq.modules.device_utils import get_matmul_dtype
from vmt_fairseq.modules.dropout import replace_dropout_modules
from vmt_fairseq.modules.transformer_layer import DecoderLayer, EncoderLayer
from vmt_fairseq.options import define_option, get_flag, validate_range

from .encoder_decoder import LatentMemory
from .variational import VariationalConfig, VariationalModel

_DIMENSION_OPTIONS = ("embed_dim", "ffn_embed_dim", "attention_heads")


@dataclass
class VaeSeq2SeqConfig(VariationalConfig):
    encoder_layers: int | None = define_option(None, "number of encoder layers")
    encoder_ffn_embed_dim: int | None = define_option(None, "encoder feed-forward dimension")
    encoder_attention_heads: int | None = define_option(None, "number of encoder attention heads")
    decoder_layers: int | None = define_option(None, "number of decoder layers")
    decoder_embed_dim: int | None = define_option(None, "must equal the encoder's, its default")
    decoder_ffn_embed_dim: int | None = define_option(None, "default: the encoder's")
    decoder_attention_heads: int | None = define_option(None, "default: the encoder's")
    attention_dropout: float = define_option(0.0, "dropout on attention weights")
    activation_dropout: float = define_option(0.0, "dropout inside the feed-forward layers")


def _create_preset(
    embed_dim: int, ffn_dim: int, heads: int, layers: tuple[int, int]
) -> dict[str, int]:
    return {
        "encoder_embed_dim": embed_dim,
        "encoder_ffn_embed_dim": ffn_dim,
        "encoder_attention_heads": heads,
        "encoder_layers": layers[0],
        "decoder_layers": layers[1],
    }


class Encoder(TransformerEncoderBase):
    def __init__(self, cfg: VariationalConfig, dictionary: Dictionary, embed: nn.Embedding) -> None:
        super().__init__(_create_fairseq_config(cfg), dictionary, embed)
        _adapt_network(self)

    def build_encoder_layer(self, cfg: TransformerConfig) -> EncoderLayer:
        return EncoderLayer(cfg)


class Decoder(TransformerDecoderBase):
    def __init__(self, cfg: VariationalConfig, dictionary: Dictionary, embed: nn.Embedding) -> None:
        super().__init__(_create_fairseq_config(cfg), dictionary, embed)
        _adapt_network(self)
        # With tied embeddings, an untrained decoder would otherwise predict its own input token.
        self.layer_norm.weight.data[::2] *= -1

    def build_decoder_layer(self, cfg: TransformerConfig, no_encoder_attn: bool) -> DecoderLayer:
        return DecoderLayer(cfg)


@register_model("vae_seq2seq", dataclass=VaeSeq2SeqConfig)
class VaeSeq2Seq(VariationalModel):
    config = VaeSeq2SeqConfig
    packs_batches = True
    presets: ClassVar[Mapping[str, Mapping[str, object]]] = {
        "vae_seq2seq": _create_preset(512, 2048, 8, (6, 6)),
        "vae_seq2seq_small": _create_preset(256, 1024, 4, (3, 3)),
        "vae_seq2seq_deep": _create_preset(128, 512, 4, (5, 3)),
        "vae_seq2seq_tiny": _create_preset(128, 512, 4, (2, 2)),
        "vae_seq2seq_sentence": {
            **_create_preset(128, 512, 4, (2, 2)),
            "latent": "sentence",
            "latent_vectors": 8,
            "latent_size": 16,
        },
    }

    @classmethod
    def resolve_config(cls, cfg: DictConfig) -> VariationalConfig:
        config = super().resolve_config(cfg)
        for name in _DIMENSION_OPTIONS:
            if getattr(config, f"decoder_{name}") is None:
                setattr(config, f"decoder_{name}", getattr(config, f"encoder_{name}"))
        sizes = [name for name in vars(config) if name.startswith(("encoder_", "decoder_"))]
        validate_range(config, sizes, 1)
        validate_range(config, ["attention_dropout", "activation_dropout"], 0, 0.99)
        embed_dim = config.encoder_embed_dim
        if config.decoder_embed_dim != embed_dim:
            raise Refusal(
                f"--decoder-embed-dim must equal --encoder-embed-dim, {embed_dim}, because the "
                f"embeddings are shared, but is {config.decoder_embed_dim}."
            )
        for name in ("encoder_attention_heads", "decoder_attention_heads"):
            if embed_dim % (head_count := getattr(config, name)):
                raise Refusal(
                    f"{get_flag(name)} must divide --encoder-embed-dim, {embed_dim}, "
                    f"but is {head_count}."
                )
        return config

    @classmethod
    def build_encoder(
        cls, cfg: VariationalConfig, dictionary: Dictionary, embed: nn.Embedding
    ) -> Encoder:
        return Encoder(cfg, dictionary, embed)

    @classmethod
    def build_decoder(
        cls, cfg: VariationalConfig, dictionary: Dictionary, embed: nn.Embedding
    ) -> Decoder:
        return Decoder(cfg, dictionary, embed)

    @classmethod
    def encode_batches(cls, encoder: Encoder, batches: Sequence[Tensor]) -> list[Tensor]:
        layout = BatchLayout.from_batches(batches)
        mask = PackedAttentionMask(
            layout, layout, [tokens.ne(encoder.padding_idx) for tokens in batches]
        )
        x = _embed_batches(encoder, batches, layout)
        for layer in encoder.layers:
            x = layer(x, mask)
        return layout.unpack(encoder.layer_norm(x))

    @classmethod
    def decode_batches(
        cls, decoder: Decoder, batches: Sequence[tuple[Tensor, LatentMemory]]
    ) -> list[Tensor]:
        prefixes, memories = zip(*batches, strict=True)
        layout = BatchLayout.from_batches(prefixes)
        memory_layout = BatchLayout.from_batches(memory.present for memory in memories)
        causal_mask = PackedAttentionMask(layout, layout, None)
        memory_mask = PackedAttentionMask(
            layout, memory_layout, [memory.present for memory in memories]
        )
        z = memory_layout.pack([memory.states for memory in memories])
        z = z.to(get_matmul_dtype(z))
        x = _embed_batches(decoder, prefixes, layout)
        for layer in decoder.layers:
            x = layer(x, z, memory_mask, self_attn_padding_mask=causal_mask)[0]
        return layout.unpack(decoder.layer_norm(x))

    @classmethod
    def write(
        cls,
        decoder: Decoder,
        prefix: Tensor,
        memory: LatentMemory,
        incremental_state: IncrementalState | None,
    ) -> tuple[Tensor, Tensor | None]:
        encoder_out = {
            "encoder_out": [memory.states.transpose(0, 1)],
            "encoder_padding_mask": [~memory.present],
        }
        # Attention weights need the unfused kernel. No layer has the index -1, so that skips them.
        needs_alignment = decoder.layers[-1].need_attn and not decoder.training
        features, extra = decoder.extract_features(
            prefix, encoder_out, incremental_state, alignment_layer=None if needs_alignment else -1
        )
        return features, extra["attn"][0]


for _name in sorted(VaeSeq2Seq.presets.keys() - {"vae_seq2seq"}):
    register_model_architecture("vae_seq2seq", _name)(lambda cfg: None)


def _create_fairseq_config(cfg: VariationalConfig) -> TransformerConfig:
    return TransformerConfig.from_namespace(
        Namespace(
            **vars(cfg),
            no_token_positional_embeddings=True,
            encoder_normalize_before=True,
            decoder_normalize_before=True,
            decoder_input_dim=cfg.encoder_embed_dim,
            decoder_output_dim=cfg.encoder_embed_dim,
            share_decoder_input_output_embed=True,
        )
    )


def _adapt_network(network: Encoder | Decoder) -> None:
    replace_dropout_modules(network)
    _exclude_buffers_from_state_dict(network)
    network.register_load_state_dict_pre_hook(_adopt_stored_position_encoding)


def _adopt_stored_position_encoding(
    network: Encoder | Decoder, state_dict: Mapping[str, Tensor], prefix: str, *_: object
) -> None:
    """Weights that began in format 1 have no distance tables, and need sinusoidal positions."""
    if f"{prefix}layers.0.self_attn.distances" in state_dict:
        return
    embedding = network.embed_tokens
    positions = PositionalEmbedding(
        network.max_positions(), embedding.embedding_dim, embedding.padding_idx
    )
    _exclude_buffers_from_state_dict(positions)
    network.embed_positions = positions.to(embedding.weight)
    for layer in network.layers:
        layer.self_attn.distances = None


def _exclude_buffers_from_state_dict(network: nn.Module) -> None:
    """Fairseq's buffers differ between its versions, and hold nothing that is learned."""
    for module in network.modules():
        for name, buffer in list(module.named_buffers(recurse=False)):
            module.register_buffer(name, buffer, persistent=isinstance(module, Attention))


def _embed_batches(
    network: Encoder | Decoder, batches: Sequence[Tensor], layout: BatchLayout
) -> Tensor:
    """Return (M, 1, C). One lookup for all batches creates one embedding gradient, not one each."""
    tokens = layout.pack([batch[:, :, None] for batch in batches])[:, :, 0]
    x = network.embed_scale * network.embed_tokens(tokens)
    if network.embed_positions is not None:
        x = x + layout.pack([network.embed_positions(batch) for batch in batches])
    return network.dropout_module(x)
