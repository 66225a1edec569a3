"""Fairseq's Transformer layers with packed attention."""

from fairseq.models.transformer import TransformerConfig
from fairseq.modules.transformer_layer import (
    TransformerDecoderLayerBase,
    TransformerEncoderLayerBase,
)
from torch import nn

from .attention import Attention
from .distance_bias import create_distance_table


class EncoderLayer(TransformerEncoderLayerBase):
    def __init__(self, cfg: TransformerConfig) -> None:
        super().__init__(cfg)
        # Fairseq 0.12.2 adds a second copy of the weights, for a fast path that cannot run.
        for name, _ in list(self.named_parameters(recurse=False)):
            delattr(self, name)

    _load_from_state_dict = nn.Module._load_from_state_dict  # Fairseq's would fill that copy.

    def build_self_attention(self, embed_dim: int, cfg: TransformerConfig) -> Attention:
        head_count = cfg.encoder.attention_heads
        distances = create_distance_table(head_count, is_causal=False)
        return Attention(embed_dim, head_count, cfg.attention_dropout, distances)


class DecoderLayer(TransformerDecoderLayerBase):
    def __init__(self, cfg: TransformerConfig) -> None:
        super().__init__(cfg)
        self.need_attn = False  # --print-alignment sets it.

    def build_self_attention(
        self, embed_dim: int, cfg: TransformerConfig, **unused: bool
    ) -> Attention:
        head_count = cfg.decoder.attention_heads
        distances = create_distance_table(head_count, is_causal=True)
        return Attention(embed_dim, head_count, cfg.attention_dropout, distances)

    def build_encoder_attention(self, embed_dim: int, cfg: TransformerConfig) -> Attention:
        return Attention(embed_dim, cfg.decoder.attention_heads, cfg.attention_dropout, None)
