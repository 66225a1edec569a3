"""Score sentence pairs, for filtering and mining. Shapes: B pairs, T tokens."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from vmt_fairseq.data.collation import collate_subwords, group_by_length
from vmt_fairseq.data.language_set import Direction, Language
from vmt_fairseq.models.encoder_decoder import DecoderRequest
from vmt_fairseq.modules.cross_entropy import compute_cross_entropy
from vmt_fairseq.modules.gaussian import DiagonalGaussian

from .latent_space import BATCH_TOKENS, LatentSpace, Sentence

type Pair = Sequence[Sentence]  # source and target
type _Tokens = dict[Language, Tensor]  # (B, T) for each side


class PairScorer:
    """Scores pairs in `direction`.

    `length_ratio` is the training bitext's, in the order of `LanguageSet.bitext_direction`.
    """

    def __init__(self, space: LatentSpace, direction: Direction, length_ratio: float) -> None:
        self._space, self._direction = space, direction
        self._encoder, self._decoder, self._languages = (
            space.model.encoder,
            space.model.decoder,
            space.languages,
        )
        self._length_ratio = (
            length_ratio if direction == space.languages.bitext_direction else 1 / length_ratio
        )

    def score_pairs(self, pairs: Sequence[Pair], sample_count: int) -> list[dict[str, float]]:
        """Return the columns that `Translator.score` describes, for each pair."""
        results, (source, target) = {}, self._direction
        for indices, tokens in self._batch_pairs(pairs):
            posteriors = {
                each: self._encoder.compute_posterior(each, tokens[each]) for each in tokens
            }
            first, second = map(self._space.get_embeddings, posteriors.values())
            columns = {"agreement": (first * second).sum(1)}
            for name, given, predicted in (
                ("forward", source, target),
                ("backward", target, source),
            ):
                q, targets = posteriors[given], tokens[predicted]
                log_likelihood = self._compute_log_likelihood(
                    targets, predicted, q.mean, q.token_mask
                )
                columns[name] = log_likelihood / targets.ne(self._languages.pad_id).sum(1)
            penalties = torch.tensor([self._compute_penalty(*pairs[index]) for index in indices])
            lower = torch.minimum(columns["forward"], columns["backward"])
            columns = {"score": lower + 2 * columns["agreement"] - penalties.to(lower), **columns}
            if self._space.has_sentence_latent and sample_count:
                columns |= self._estimate_joint_likelihood(posteriors[source], tokens, sample_count)
            rows = torch.stack(list(columns.values()), 1).tolist()
            for index, values in zip(indices, rows, strict=True):
                results[index] = dict(zip(columns, values, strict=True))
        return [results[index] for index in range(len(pairs))]

    def compute_information_gain(self, pairs: Sequence[Pair]) -> np.ndarray:
        """Return log p(y | x) - log p(y | masked x) for each pair, in its lower direction.

        The likelihood alone would favor common sentences, which resemble each other by chance.
        """
        languages, results = self._languages, np.zeros(len(pairs))
        for indices, tokens in self._batch_pairs(pairs):
            gains = []
            for source, target in (self._direction, self._direction.reverse()):
                is_word = tokens[source].ne(languages.pad_id) & tokens[source].ne(languages.eos_id)
                inputs = torch.cat(
                    [tokens[source], tokens[source].masked_fill(is_word, languages.unk_id)]
                )
                q = self._encoder.compute_posterior(source, inputs)
                log_likelihoods = self._compute_log_likelihood(
                    tokens[target].repeat(2, 1), target, q.mean, q.token_mask
                )
                conditional, masked = log_likelihoods.chunk(2)
                gains.append(conditional - masked)
            results[indices] = torch.minimum(*gains).cpu().numpy()
        return results

    def _batch_pairs(self, pairs: Sequence[Pair]) -> Iterator[tuple[list[int], _Tokens]]:
        for indices in group_by_length([max(map(len, pair)) + 1 for pair in pairs], BATCH_TOKENS):
            sides = zip(*(pairs[index] for index in indices), strict=True)
            tokens = {
                language: collate_subwords(side, language.dictionary, self._space.device)
                for language, side in zip(self._direction, sides, strict=True)
            }
            yield indices, tokens

    def _compute_log_likelihood(
        self, targets: Tensor, language: Language, z: Tensor, z_mask: Tensor
    ) -> Tensor:
        """Return log p(`targets` | `z`), of shape (B,)."""
        token_mask, memory = (
            targets.ne(self._languages.pad_id),
            self._encoder.create_memory(z, z_mask),
        )
        [features] = self._decoder.compute_features([DecoderRequest(language, targets, memory)])
        weight = self._decoder.get_embedding_weight(language)
        nll = compute_cross_entropy(
            features.flatten(0, 1), weight, targets.flatten(), token_mask.flatten()
        ).nll
        return -(nll.view_as(targets) * token_mask).sum(1)

    def _compute_penalty(self, source: Sentence, target: Sentence) -> float:
        """Penalize what likelihoods miss: a model can copy, and can complete half a sentence."""
        length_mismatch = abs(math.log((len(target) + 1) / (len(source) + 1) / self._length_ratio))
        overlap = (Counter(source) & Counter(target)).total() / max(1, len(source), len(target))
        return 5 * length_mismatch + 50 * max(0, overlap - 0.8)

    def _estimate_joint_likelihood(
        self, q: DiagonalGaussian, tokens: _Tokens, sample_count: int
    ) -> dict[str, Tensor]:
        """Estimate log p(s, t) from the importance weights w = p(s|z) p(t|z) p(z) / q(z|s).

        The mean of log w is the ELBO, and the log of the mean of w converges to the true value.
        """
        samples = []
        for _ in range(sample_count):
            z = q.sample()
            log_likelihood = sum(
                self._compute_log_likelihood(tokens[each], each, z, q.token_mask) for each in tokens
            )
            samples.append(
                log_likelihood + q.get_prior().compute_log_density(z) - q.compute_log_density(z)
            )
        log_weights = torch.stack(samples)
        return {
            "elbo": log_weights.mean(0),
            "log_likelihood": log_weights.logsumexp(0) - math.log(sample_count),
        }
