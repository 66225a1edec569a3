"""`--user-dir examples/custom_architecture/vae_conv --arch vae_conv`

A gated convolutional encoder and Fairseq's Transformer decoder around the bottleneck.
"""

from argparse import Namespace
from dataclasses import dataclass, field

from fairseq.data import Dictionary
from fairseq.models import FairseqEncoder, register_model
from fairseq.models.transformer import TransformerDecoder, base_architecture
from fairseq.modules import PositionalEmbedding
from torch import Tensor, nn

from vmt_fairseq.models import LatentMemory, VariationalConfig, VariationalModel


@dataclass
class VaeConvConfig(VariationalConfig):
    conv_layers: int = field(default=3, metadata={"help": "gated convolutions in the encoder"})


class ConvEncoder(FairseqEncoder):
    def __init__(self, cfg: VaeConvConfig, dictionary: Dictionary, embed: nn.Embedding) -> None:
        super().__init__(dictionary)
        embed_dim = cfg.encoder_embed_dim
        self.embed_tokens = embed
        self.positions = PositionalEmbedding(cfg.max_source_positions, embed_dim, dictionary.pad())
        self.layers = nn.ModuleList(
            nn.Conv1d(embed_dim, 2 * embed_dim, 3, padding=1) for _ in range(cfg.conv_layers)
        )
        self.dropout, self.norm = nn.Dropout(cfg.dropout), nn.LayerNorm(embed_dim)

    def forward(self, tokens: Tensor) -> Tensor:
        token_mask = tokens.ne(self.dictionary.pad())[:, None]
        x = self.embed_tokens(tokens) * self.embed_tokens.embedding_dim**0.5
        x = (x + self.positions(tokens)).transpose(1, 2)
        for layer in self.layers:
            x = x + nn.functional.glu(layer(self.dropout(x) * token_mask), dim=1)
        return self.norm(x.transpose(1, 2))


@register_model("vae_conv", dataclass=VaeConvConfig)
class VaeConv(VariationalModel):
    config = VaeConvConfig
    build_encoder = ConvEncoder

    @classmethod
    def build_decoder(
        cls, cfg: VaeConvConfig, dictionary: Dictionary, embed: nn.Embedding
    ) -> TransformerDecoder:
        args = Namespace(**vars(cfg), decoder_layers=1, decoder_ffn_embed_dim=256)
        args.decoder_normalize_before = args.share_decoder_input_output_embed = True
        base_architecture(args)
        return TransformerDecoder(args, dictionary, embed)

    @classmethod
    def read(cls, encoder: ConvEncoder, tokens: Tensor) -> Tensor:
        return encoder(tokens)

    @classmethod
    def write(
        cls,
        decoder: TransformerDecoder,
        prefix: Tensor,
        memory: LatentMemory,
        incremental_state: dict | None,
    ) -> tuple[Tensor, None]:
        encoder_out = {
            "encoder_out": [memory.states.transpose(0, 1)],
            "encoder_padding_mask": [~memory.present],
        }
        return decoder.extract_features(prefix, encoder_out, incremental_state)[0], None
