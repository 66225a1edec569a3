"""The encoder and decoder that Fairseq's generator calls. Only z passes between them.

Each holds the networks of all languages. Its `forward` uses the language that it is bound to; the
other methods take a language. Shapes: B sentences, T tokens, N vectors of z, D dimensions of z,
C channels, V vocabulary entries.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

import torch
from fairseq.models import FairseqEncoder, FairseqIncrementalDecoder
from torch import Tensor, nn

from vmt_fairseq.data.language_set import Language
from vmt_fairseq.modules.attention import IncrementalState
from vmt_fairseq.modules.bottleneck import Bottleneck
from vmt_fairseq.modules.device_utils import disable_autocast
from vmt_fairseq.modules.gaussian import DiagonalGaussian


class LatentMemory(NamedTuple):
    """z, projected for the decoder's attention."""

    states: Tensor  # (B, N, C)
    present: Tensor  # (B, N), false at padding

    def select_rows(self, rows: Tensor | slice) -> LatentMemory:
        return LatentMemory(self.states[rows], self.present[rows])


class EncoderInput(NamedTuple):
    language: Language
    tokens: Tensor  # (B, T), padded on the right


class DecoderRequest(NamedTuple):
    language: Language
    targets: Tensor  # (B, T), padded on the right
    memory: LatentMemory


class Architecture(Protocol):
    """The class methods of `VariationalModel` that run its networks."""

    def encode_batches(
        self, encoder: FairseqEncoder, batches: Sequence[Tensor]
    ) -> list[Tensor]: ...

    def decode_batches(
        self, decoder: FairseqIncrementalDecoder, batches: Sequence[tuple[Tensor, LatentMemory]]
    ) -> list[Tensor]: ...

    def write(
        self,
        decoder: FairseqIncrementalDecoder,
        prefix: Tensor,
        memory: LatentMemory,
        incremental_state: IncrementalState | None,
    ) -> tuple[Tensor, Tensor | None]: ...


class LanguageModules[Module: nn.Module](nn.ModuleList):
    """Modules of which the language with index i uses `modules[module_indices[i]]`."""

    def __init__(self, modules: Sequence[Module], module_indices: Sequence[int]) -> None:
        super().__init__(modules)
        self._module_indices = tuple(module_indices)

    def get_module(self, language: Language) -> Module:
        return self[self._module_indices[language.index]]  # type: ignore[return-value]

    def group_by_module(self, languages: Sequence[Language]) -> Iterator[tuple[Module, list[int]]]:
        """Yield each module in use, with the indices into `languages` that use it."""
        for module in self:
            if indices := [
                i for i, each in enumerate(languages) if self.get_module(each) is module
            ]:
                yield module, indices  # type: ignore[misc]


class LatentEncoder(FairseqEncoder):
    def __init__(
        self,
        architecture: Architecture,
        networks: LanguageModules[FairseqEncoder],
        bottlenecks: LanguageModules[Bottleneck],
        language: Language,
    ) -> None:
        super().__init__(language.dictionary)
        self.architecture, self.language = architecture, language
        self.networks, self.bottlenecks = networks, bottlenecks

    @property
    def shared_bottleneck(self) -> Bottleneck:
        """For every method but `compute_posterior`, the only one that can differ by language."""
        return self.bottlenecks.get_module(self.language)

    def bind_language(self, language: Language) -> LatentEncoder:
        """Return an encoder for `language` that shares all parameters."""
        return LatentEncoder(self.architecture, self.networks, self.bottlenecks, language)

    def compute_posteriors(self, inputs: Sequence[EncoderInput]) -> list[DiagonalGaussian]:
        """Return q(z|x) for each of `inputs`, with one pass through each network."""
        posteriors = {}
        for network, indices in self.networks.group_by_module([each.language for each in inputs]):
            outputs = self.architecture.encode_batches(network, [inputs[i].tokens for i in indices])
            for index, states in zip(indices, outputs, strict=True):
                language, tokens = inputs[index]
                token_mask = tokens.ne(self.dictionary.pad())
                with disable_autocast(states):
                    bottleneck = self.bottlenecks.get_module(language)
                    posteriors[index] = bottleneck.compute_posterior(
                        states.to(self._dtype), token_mask
                    )
        return [posteriors[index] for index in range(len(inputs))]

    def compute_posterior(self, language: Language, tokens: Tensor) -> DiagonalGaussian:
        """Return q(z|x) for `tokens` (B, T), padded on the right."""
        return self.compute_posteriors([EncoderInput(language, tokens)])[0]

    def create_memory(self, z: Tensor, token_mask: Tensor) -> LatentMemory:
        """Project `z` (B, N, D), in the same way for all languages. `token_mask` is (B, N)."""
        with disable_autocast(z):
            return LatentMemory(
                self.shared_bottleneck.project_latent(z.to(self._dtype)), token_mask
            )

    def forward(self, src_tokens: Tensor, src_lengths: Tensor | None = None) -> LatentMemory:
        """Encode `src_tokens` (B, T), padded on the right, and return z at the posterior mean."""
        posterior = self.compute_posterior(self.language, src_tokens)
        return self.create_memory(posterior.mean, posterior.token_mask)

    def reorder_encoder_out(self, encoder_out: LatentMemory, new_order: Tensor) -> LatentMemory:
        return LatentMemory(*(part.index_select(0, new_order) for part in encoder_out))

    def max_positions(self) -> int:
        return self.networks.get_module(self.language).max_positions()

    @property
    def _dtype(self) -> torch.dtype:
        return self.networks.get_module(self.language).embed_tokens.weight.dtype


class LatentDecoder(FairseqIncrementalDecoder):
    """Its first input token tells a network the output language."""

    def __init__(
        self,
        architecture: Architecture,
        networks: LanguageModules[FairseqIncrementalDecoder],
        language: Language,
    ) -> None:
        super().__init__(language.dictionary)
        self.architecture, self.language = architecture, language
        self.networks = networks

    def bind_language(self, language: Language) -> LatentDecoder:
        """Return a decoder for `language` that shares all parameters."""
        return LatentDecoder(self.architecture, self.networks, language)

    def get_embedding_weight(self, language: Language) -> Tensor:
        """Return the embeddings (V, C), which also project features to logits."""
        return self.networks.get_module(language).embed_tokens.weight

    def compute_features(self, requests: Sequence[DecoderRequest]) -> list[Tensor]:
        """Return the teacher-forced features (B, T, C) that predict the targets of each request."""
        features: dict[int, Tensor] = {}
        for network, indices in self.networks.group_by_module([each.language for each in requests]):
            batches = [
                (_prepend_start_token(targets[:, :-1], language), memory)
                for language, targets, memory in (requests[index] for index in indices)
            ]
            features.update(
                zip(indices, self.architecture.decode_batches(network, batches), strict=True)
            )
        return [features[index] for index in range(len(requests))]

    def extract_features(
        self,
        prev_output_tokens: Tensor,
        encoder_out: LatentMemory,
        incremental_state: IncrementalState | None = None,
    ) -> tuple[Tensor, Tensor | None]:
        """Return features (B, T, C) and attention. The start token replaces the first token."""
        prefix = _prepend_start_token(prev_output_tokens[:, 1:], self.language)
        network = self.networks.get_module(self.language)
        return self.architecture.write(network, prefix, encoder_out, incremental_state)

    def forward(
        self,
        prev_output_tokens: Tensor,
        encoder_out: LatentMemory,
        incremental_state: IncrementalState | None = None,
    ) -> tuple[Tensor, dict[str, list[Tensor | None]]]:
        """Return logits (B, T, V), and the attention in the format of Fairseq's generator."""
        features, attention = self.extract_features(
            prev_output_tokens, encoder_out, incremental_state
        )
        logits = nn.functional.linear(features, self.get_embedding_weight(self.language))
        return logits, {"attn": [attention]}

    def reorder_incremental_state_scripting(
        self, incremental_state: IncrementalState, new_order: Tensor
    ) -> None:
        network = self.networks.get_module(self.language)
        network.reorder_incremental_state_scripting(incremental_state, new_order)

    def get_normalized_probs(
        self, net_output: tuple[Tensor, object], log_probs: bool, sample: object = None
    ) -> Tensor:
        logits = net_output[0].float()
        return logits.log_softmax(-1) if log_probs else logits.softmax(-1)

    def max_positions(self) -> int:
        return self.networks.get_module(self.language).max_positions()


def _prepend_start_token(tokens: Tensor, language: Language) -> Tensor:
    return nn.functional.pad(tokens, (1, 0), value=language.start_token_id)
