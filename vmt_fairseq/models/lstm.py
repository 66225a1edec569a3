"""`vae_lstm`: Fairseq's LSTM around the bottleneck, built like any external architecture."""

from dataclasses import dataclass

from fairseq.data import Dictionary
from fairseq.models import register_model
from fairseq.models.lstm import LSTMDecoder, LSTMEncoder
from torch import Tensor, nn

from vmt_fairseq.modules.attention import IncrementalState
from vmt_fairseq.options import define_option

from .encoder_decoder import LatentMemory
from .variational import VariationalConfig, VariationalModel


@dataclass
class VaeLstmConfig(VariationalConfig):
    encoder_layers: int = define_option(1, "number of bidirectional encoder layers")
    decoder_layers: int = define_option(1, "number of decoder layers")


class Encoder(LSTMEncoder):
    def __init__(self, cfg: VariationalConfig, dictionary: Dictionary, embed: nn.Embedding) -> None:
        embed_dim = embed.embedding_dim
        super().__init__(
            dictionary,
            embed_dim=embed_dim,
            hidden_size=embed_dim,
            num_layers=cfg.encoder_layers,
            dropout_in=cfg.dropout,
            dropout_out=cfg.dropout,
            bidirectional=True,
            left_pad=False,
            pretrained_embed=embed,
        )
        # The prior expects states with about unit variance.
        self.merge = nn.Sequential(nn.Linear(2 * embed_dim, embed_dim), nn.LayerNorm(embed_dim))


class Decoder(LSTMDecoder):
    def __init__(self, cfg: VariationalConfig, dictionary: Dictionary, embed: nn.Embedding) -> None:
        embed_dim = embed.embedding_dim
        super().__init__(
            dictionary,
            embed_dim=embed_dim,
            hidden_size=embed_dim,
            out_embed_dim=embed_dim,
            num_layers=cfg.decoder_layers,
            dropout_in=cfg.dropout,
            dropout_out=cfg.dropout,
            encoder_output_units=embed_dim,
            pretrained_embed=embed,
            share_input_output_embed=True,
        )
        self.norm = nn.LayerNorm(embed_dim)


@register_model("vae_lstm", dataclass=VaeLstmConfig)
class VaeLstm(VariationalModel):
    config = VaeLstmConfig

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
    def read(cls, encoder: Encoder, tokens: Tensor) -> Tensor:
        lengths = tokens.ne(encoder.padding_idx).sum(1)
        states = encoder(tokens[:, : int(lengths.max())], lengths, enforce_sorted=False)[0]
        states = nn.functional.pad(states.transpose(0, 1), (0, 0, 0, tokens.size(1) - len(states)))
        return encoder.merge(states)

    @classmethod
    def write(
        cls,
        decoder: Decoder,
        prefix: Tensor,
        memory: LatentMemory,
        incremental_state: IncrementalState | None,
    ) -> tuple[Tensor, Tensor | None]:
        # Fairseq initializes the decoder from the encoder's last state, which would bypass z.
        states = memory.states.transpose(0, 1)
        initial_state = states.new_zeros(decoder.num_layers, *states.shape[1:])
        encoder_out = (states, initial_state, initial_state, ~memory.present.T)
        features, attention = decoder.extract_features(prefix, encoder_out, incremental_state)
        return decoder.norm(features), attention
