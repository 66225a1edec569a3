"""Embed, sample and interpolate with a model's latent variable."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from vmt_fairseq.data.collation import batch_subwords, collate_subwords
from vmt_fairseq.data.language_set import Direction, Language
from vmt_fairseq.errors import Refusal
from vmt_fairseq.generation.sampling import DEFAULT_LENGTH_LIMIT, generate_sequences
from vmt_fairseq.modules.device_utils import get_device
from vmt_fairseq.modules.gaussian import DiagonalGaussian

from .model_directory import ModelDirectory

type Sentence = Sequence[str]  # subwords

BATCH_TOKENS = 4000


class LatentSpace:
    """A loaded model, applied to lists of sentences in subwords."""

    def __init__(self, directory: ModelDirectory, device: str) -> None:
        self.model, task = directory.load_model(device)
        self.languages, self.max_length = task.languages, task.max_length
        self.device, self.bottleneck = get_device(self.model), self.model.encoder.shared_bottleneck
        self.has_sentence_latent = task.latent_kind == "sentence"
        self._length_percentile = directory.manifest.usual_length
        cfg = self.model.cfg
        assert cfg.latent_vectors and cfg.latent_size and cfg.encoder_embed_dim
        self._latent_shape = cfg.latent_vectors, cfg.latent_size
        sentence_size = cfg.latent_vectors * cfg.latent_size
        self.embedding_size = sentence_size if self.has_sentence_latent else cfg.encoder_embed_dim

    def require_sentence_latent(self, purpose: str) -> None:
        if not self.has_sentence_latent:
            raise Refusal(
                f"{purpose} needs a sentence latent: train with --arch vae_seq2seq_sentence."
            )

    def compute_posteriors(
        self, sentences: Sequence[Sentence], language: Language
    ) -> Iterator[tuple[list[int], DiagonalGaussian]]:
        """Yield the indices and the posteriors of batches of `sentences`."""
        for indices, tokens in batch_subwords(
            sentences, language.dictionary, self.device, BATCH_TOKENS
        ):
            yield indices, self.model.encoder.compute_posterior(language, tokens)

    def get_embeddings(self, posterior: DiagonalGaussian) -> Tensor:
        """Return the means of the sentence posteriors as unit vectors, (B, `embedding_size`)."""
        mean = self.bottleneck.get_sentence_posterior(posterior).mean.flatten(1)
        return torch.nn.functional.normalize(mean, dim=1)

    def embed_sentences(self, sentences: Sequence[Sentence], language: Language) -> np.ndarray:
        """Return (N, `embedding_size`) unit vectors, or zeros for an empty sentence."""
        vectors = np.zeros((len(sentences), self.embedding_size), dtype=np.float32)
        for indices, posterior in self.compute_posteriors(sentences, language):
            vectors[indices] = self.get_embeddings(posterior).cpu().numpy()
        vectors[[not sentence for sentence in sentences]] = 0
        return vectors

    def sample_posterior(
        self, sentences: Sequence[Sentence], direction: Direction, spread: float
    ) -> list[Sentence]:
        """Decode one z for each sentence, sampled with `spread` times the standard deviation."""
        if not self.bottleneck.is_stochastic:
            raise Refusal("sampling needs a latent, but the model was trained with --latent none.")
        source, target = direction
        results: dict[int, Sentence] = {}
        for indices, tokens in batch_subwords(
            sentences, source.dictionary, self.device, BATCH_TOKENS
        ):
            posterior = self.model.encoder.compute_posterior(source, tokens)
            z = posterior.mean.lerp(posterior.sample(), spread)
            max_lengths = DEFAULT_LENGTH_LIMIT.compute_limits(tokens, self.languages.pad_id)
            results.update(
                zip(
                    indices, self._decode(z, posterior.token_mask, target, max_lengths), strict=True
                )
            )
        return [results[index] for index in range(len(sentences))]

    def sample_prior(self, count: int, language: Language, spread: float) -> list[Sentence]:
        """Decode `count` samples of z ~ N(0, `spread`^2 I). Requires a sentence latent."""
        return self._decode_sentence_latents(
            spread * torch.randn(count, *self._latent_shape).to(self.device), language
        )

    def interpolate(
        self, endpoints: Sequence[Sentence], direction: Direction, count: int
    ) -> list[Sentence]:
        """Decode `count` evenly spaced points between the posterior means of two `endpoints`."""
        self.require_sentence_latent("interpolation")
        tokens = collate_subwords(endpoints, direction.source.dictionary, self.device)
        first, last = self.model.encoder.compute_posterior(direction.source, tokens).mean
        fractions = torch.linspace(0, 1, count).to(first)[:, None, None]
        return self._decode_sentence_latents(first.lerp(last, fractions), direction.target)

    def _decode_sentence_latents(self, z: Tensor, language: Language) -> list[Sentence]:
        max_lengths = torch.full((len(z),), 2 * self._length_percentile, device=z.device)
        return self._decode(z, z.new_ones(z.shape[:2], dtype=torch.bool), language, max_lengths)

    def _decode(
        self, z: Tensor, token_mask: Tensor, language: Language, max_lengths: Tensor
    ) -> list[Sentence]:
        memory = self.model.encoder.create_memory(z, token_mask)
        rows = generate_sequences(self.model.decoder.bind_language(language), memory, max_lengths)
        return [[language.dictionary[token] for token in row.tolist()] for row in rows]
