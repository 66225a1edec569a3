"""The base class that puts a Gaussian bottleneck between any Fairseq encoder and decoder.

Shapes: B sentences, T tokens, C = `encoder_embed_dim`.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Protocol, Self, runtime_checkable

from fairseq.data import Dictionary
from fairseq.dataclass import ChoiceEnum, FairseqDataclass
from fairseq.models import FairseqEncoder, FairseqEncoderDecoderModel, FairseqIncrementalDecoder
from fairseq.models.transformer import Embedding
from omegaconf import DictConfig, open_dict
from torch import Tensor, nn

from vmt_fairseq.data.batch import TrainingBatch
from vmt_fairseq.data.language_set import Direction, LanguageSet
from vmt_fairseq.errors import Refusal
from vmt_fairseq.modules.attention import IncrementalState
from vmt_fairseq.modules.bottleneck import (
    Bottleneck,
    SentenceBottleneck,
    TokenBottleneck,
    exclude_from_muon,
)
from vmt_fairseq.options import define_option, resolve_config, validate_range
from vmt_fairseq.text.manifest import FORMAT_VERSION, validate_format_version
from vmt_fairseq.text.tokenizer import MAX_POSITIONS

from .encoder_decoder import LanguageModules, LatentDecoder, LatentEncoder, LatentMemory
from .output import ModelOutput
from .training_pass import PredictionConfig, run_training_pass

LatentKind: Any = ChoiceEnum(["tokens", "sentence", "none"])


@dataclass
class VariationalConfig(FairseqDataclass):
    """The options of every architecture. Those left at None come from its preset."""

    encoder_embed_dim: int | None = define_option(None, "embedding and model dimension")
    dropout: float | None = define_option(None, "dropout probability")
    latent: LatentKind | None = define_option(
        None, "z is one vector per token, a fixed number of vectors per sentence, or absent"
    )
    latent_vectors: int | None = define_option(None, "number of vectors in a sentence latent")
    latent_size: int | None = define_option(None, "dimension of each vector of a sentence latent")
    separate_encoders: bool = define_option(False, "use one encoder for each language")
    separate_decoders: bool = define_option(False, "use one decoder for each language")
    trained_on: str | None = define_option(None, "set by training: languages and dictionary hashes")
    format_version: int | None = define_option(None, "set by training: the checkpoint format")

    def __post_init__(self) -> None:
        # Fairseq's networks read these. They are options of the task, so they are no fields here.
        self.max_source_positions = self.max_target_positions = MAX_POSITIONS


@runtime_checkable
class TaskWithLanguages(Protocol):
    """What a model needs from the task `variational_translation`."""

    languages: LanguageSet
    direction: Direction
    max_length: int


class VariationalModel(FairseqEncoderDecoderModel):
    """Subclasses define `config`, `build_encoder`, `build_decoder`, `read` and `write`.

    Both networks must keep their embeddings in `embed_tokens`, as Fairseq's do.
    """

    config: ClassVar[type[VariationalConfig]] = VariationalConfig
    defaults: ClassVar[Mapping[str, object]] = {
        "encoder_embed_dim": 128,
        "dropout": 0.1,
        "latent": "tokens",
        "latent_vectors": 1,
        "latent_size": 64,
    }
    presets: ClassVar[Mapping[str, Mapping[str, object]]] = {}  # overrides of `defaults`, by --arch
    # Whether matrix products have few distinct shapes, without which bfloat16 is slow on a CPU.
    packs_batches: ClassVar[bool] = False

    encoder: LatentEncoder
    decoder: LatentDecoder

    def __init__(
        self, encoder: LatentEncoder, decoder: LatentDecoder, cfg: VariationalConfig
    ) -> None:
        super().__init__(encoder, decoder)
        self.cfg, self.num_updates = cfg, 0

    @classmethod
    def build_encoder(
        cls, cfg: VariationalConfig, dictionary: Dictionary, embed: nn.Embedding
    ) -> FairseqEncoder:
        raise NotImplementedError

    @classmethod
    def build_decoder(
        cls, cfg: VariationalConfig, dictionary: Dictionary, embed: nn.Embedding
    ) -> FairseqIncrementalDecoder:
        raise NotImplementedError

    @classmethod
    def read(cls, encoder: FairseqEncoder, tokens: Tensor) -> Tensor:
        """Encode `tokens` (B, T), padded on the right, into states (B, T, C)."""
        raise NotImplementedError

    @classmethod
    def write(
        cls,
        decoder: FairseqIncrementalDecoder,
        prefix: Tensor,
        memory: LatentMemory,
        incremental_state: IncrementalState | None,
    ) -> tuple[Tensor, Tensor | None]:
        """Return features (B, T, C) for `prefix` (B, T), and the attention over z or None.

        With an `incremental_state`, return only the features of the last token, (B, 1, C).
        """
        raise NotImplementedError

    @classmethod
    def encode_batches(cls, encoder: FairseqEncoder, batches: Sequence[Tensor]) -> list[Tensor]:
        """Apply `read` to all inputs of `encoder` in a step. Override it to make a single pass."""
        return [cls.read(encoder, tokens) for tokens in batches]

    @classmethod
    def decode_batches(
        cls, decoder: FairseqIncrementalDecoder, batches: Sequence[tuple[Tensor, LatentMemory]]
    ) -> list[Tensor]:
        """Apply `write` to all (prefix, memory) inputs of `decoder` in a step."""
        return [cls.write(decoder, prefix, memory, None)[0] for prefix, memory in batches]

    @classmethod
    def resolve_config(cls, cfg: DictConfig) -> VariationalConfig:
        """Return the options as a plain `config`, with the preset's values for those not given."""
        return resolve_config(cls.config, cfg, {**cls.defaults, **cls.presets.get(cfg._name, {})})

    @classmethod
    def record_metadata(cls, cfg: DictConfig, languages: LanguageSet) -> None:
        """Complete `cfg`, which Fairseq saves, so that a checkpoint does not depend on presets."""
        resolved = cls.resolve_config(cfg)
        with open_dict(cfg):
            for item in fields(resolved):
                if getattr(cfg, item.name, None) is None:
                    cfg[item.name] = getattr(resolved, item.name)
            cfg.trained_on, cfg.format_version = languages.signature, FORMAT_VERSION

    @staticmethod
    def validate_checkpoint(cfg: DictConfig, languages: LanguageSet) -> None:
        """Reject the model config of a checkpoint that has other languages or dictionaries."""
        validate_format_version(cfg.format_version, "the checkpoint")
        if cfg.trained_on != languages.signature:
            raise Refusal(
                "the checkpoint was trained on other languages or with another dictionary: it has "
                f"{cfg.trained_on}, but the data has {languages.signature}. Use the data that it "
                "was trained on, or prepare the new text with vmt prepare --vocab-from."
            )

    @classmethod
    def build_model(cls, cfg: DictConfig, task: object) -> Self:
        if not isinstance(task, TaskWithLanguages):
            raise Refusal(f"--arch {cfg._name} requires --task variational_translation.")
        config, languages = cls.resolve_config(cfg), task.languages
        config.max_source_positions = config.max_target_positions = task.max_length
        validate_range(config, ["encoder_embed_dim", "latent_vectors", "latent_size"], 1)
        validate_range(config, ["dropout"], 0, 0.99)
        embeddings = _build_embeddings(config, languages)
        encoders = _build_networks(
            cls.build_encoder, config, languages, embeddings, config.separate_encoders
        )
        decoders = _build_networks(
            cls.build_decoder, config, languages, embeddings, config.separate_decoders
        )
        return cls(
            LatentEncoder(
                cls, encoders, _build_bottlenecks(config, languages), task.direction.source
            ),
            LatentDecoder(cls, decoders, task.direction.target),
            config,
        )

    def forward(
        self,
        src_tokens: Tensor | None = None,
        src_lengths: Tensor | None = None,
        prev_output_tokens: Tensor | None = None,
        *,
        batch: TrainingBatch | None = None,
        prediction_config: PredictionConfig | None = None,
    ) -> ModelOutput | tuple[Tensor, object]:
        """With Fairseq's usual arguments, return the logits at the posterior mean.

        With `batch`, return every distribution of a training step from samples of z.
        DistributedDataParallel requires all of them to come from one call.
        """
        if batch is None:
            return self.decoder(prev_output_tokens, self.encoder(src_tokens))
        return run_training_pass(
            self.encoder, self.decoder, batch, prediction_config or PredictionConfig()
        )

    def bind_direction(self, direction: Direction) -> Self:
        """Return a model for `direction` that shares all parameters. This model is unchanged."""
        encoder = self.encoder.bind_language(direction.source)
        view = type(self)(encoder, self.decoder.bind_language(direction.target), self.cfg)
        for module in (view, view.encoder, view.decoder):  # `train` would also visit every network.
            module.training = self.training
        return view

    def set_num_updates(self, num_updates: int) -> None:
        self.num_updates = num_updates

    def upgrade_state_dict_named(self, state_dict: dict[str, Tensor], name: str) -> None:
        """Skip Fairseq's upgrades, which are for its own checkpoints and vary by version."""


def _get_module_indices(languages: LanguageSet, is_shared: bool) -> list[int]:
    return [0 if is_shared else language.index for language in languages]


def _build_embeddings(cfg: VariationalConfig, languages: LanguageSet) -> list[nn.Embedding]:
    """Return the embedding of each language: the same one for a joined dictionary."""
    embeddings: list[nn.Embedding] = []
    for language in languages:
        if embeddings and languages.has_joined_dictionary:
            embeddings.append(embeddings[0])
        else:
            embeddings.append(
                Embedding(len(language.dictionary), cfg.encoder_embed_dim, languages.pad_id)
            )
            exclude_from_muon(embeddings[-1].weight)
    return embeddings


def _build_networks[Network: nn.Module](
    build_network: Callable[[VariationalConfig, Dictionary, nn.Embedding], Network],
    cfg: VariationalConfig,
    languages: LanguageSet,
    embeddings: Sequence[nn.Embedding],
    is_separate: bool,
) -> LanguageModules[Network]:
    indices = _get_module_indices(languages, languages.has_joined_dictionary and not is_separate)
    networks = [
        build_network(cfg, language.dictionary, embeddings[language.index])
        for language in languages
        if language.index in indices
    ]
    for network in () if is_separate else networks[1:]:
        _share_all_but_embeddings(networks[0], network)
    return LanguageModules(networks, indices)


def _share_all_but_embeddings(source: nn.Module, destination: nn.Module) -> None:
    embedding_weight = source.get_parameter("embed_tokens.weight")
    for name, child in source.named_children():
        if not any(parameter is embedding_weight for parameter in child.parameters()):
            setattr(destination, name, child)
    for name, parameter in source.named_parameters(recurse=False):
        setattr(destination, name, parameter)


def _build_bottlenecks(
    cfg: VariationalConfig, languages: LanguageSet
) -> LanguageModules[Bottleneck]:
    indices = _get_module_indices(languages, not cfg.separate_encoders)
    first, *others = (_build_bottleneck(cfg) for _ in set(indices))
    if isinstance(first, SentenceBottleneck):
        for other in others:  # Only the posteriors are separate: z means the same in all languages.
            other.expand, other.slots = first.expand, first.slots
    return LanguageModules([first, *others], indices)


def _build_bottleneck(cfg: VariationalConfig) -> Bottleneck:
    assert cfg.encoder_embed_dim and cfg.latent_vectors and cfg.latent_size
    if str(cfg.latent) == "sentence":
        return SentenceBottleneck(cfg.encoder_embed_dim, cfg.latent_vectors, cfg.latent_size)
    return TokenBottleneck(cfg.encoder_embed_dim) if str(cfg.latent) == "tokens" else Bottleneck()
