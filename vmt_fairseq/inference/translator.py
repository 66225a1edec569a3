"""The Python interface to a trained model."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import batched, islice
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from vmt_fairseq.errors import Refusal
from vmt_fairseq.text.manifest import ModelManifest
from vmt_fairseq.text.records import format_line_numbers

from .backends import Backend, CTranslate2Backend, FairseqBackend, Subwords
from .model_directory import ModelDirectory
from .pipeline import TranslationPipeline

if TYPE_CHECKING:
    import numpy as np

    from vmt_fairseq.data.language_set import Direction, Language

    from .latent_space import LatentSpace
    from .pair_scorer import PairScorer

logger = logging.getLogger(__name__)

DEFAULT_BUFFER_SIZE = 4096  # lines read at a time
DEFAULT_MARGIN_THRESHOLD = 1.4
# Finite, so that sorting, thresholds and spreadsheets all treat it as the lowest score.
UNSCORED = -9999.0

_PRIOR_BATCH_SIZE = 256


class MinedPair(NamedTuple):
    margin: float
    source: int  # indices into the two inputs
    target: int


class Translator:
    """A trained model. Methods accept any iterable of lines, and yield results in order.

    A language argument is any code or name of one of the model's languages.

    Args:
        folder: A model directory or an export.
        engine: "auto" (CTranslate2 on a CPU, where the model allows it) or "fairseq".
        device: "cpu" or "cuda".
    """

    def __init__(
        self, folder: str | PathLike[str], engine: str = "auto", device: str = "cpu"
    ) -> None:
        if engine not in ("auto", "fairseq"):
            raise Refusal(f"engine must be 'auto' or 'fairseq', but is {engine!r}.")
        self.directory, self.device = ModelDirectory(Path(folder)), device
        self.languages = self.directory.manifest.languages
        self._engine = engine

    def __reduce__(self) -> tuple[type[Translator], tuple[Path, str, str]]:
        """Let `multiprocessing` send a translator to a worker, which loads the model again."""
        return type(self), (self.directory.path, self._engine, self.device)

    @cached_property
    def backend(self) -> Backend:
        # On a GPU, CTranslate2 needs CUDA 12, which torch no longer installs.
        prefers_export = self.device == "cpu" or self.directory.manifest.kind == "export"
        if (
            self._engine == "auto"
            and prefers_export
            and (export := self.directory.find_current_export())
        ):
            return CTranslate2Backend(*export, self.device)
        return FairseqBackend(self.directory, self.device)

    @cached_property
    def latent_space(self) -> LatentSpace:
        from .latent_space import LatentSpace

        return LatentSpace(self.directory, self.device)

    @property
    def embedding_size(self) -> int:
        return self.latent_space.embedding_size

    def create_pipeline(self, source: str, target: str, split: bool = True) -> TranslationPipeline:
        direction = self.directory.resolve_direction(source, target)
        return TranslationPipeline(self.directory, self.backend, *direction, split)

    def translate(
        self,
        lines: Iterable[str],
        source: str,
        target: str,
        beam: int = 5,
        split: bool = True,
        buffer: int = DEFAULT_BUFFER_SIZE,
    ) -> Iterator[str]:
        """Yield one line for each line, with its indentation, tabs and list markers.

        Args:
            beam: The beam size.
            split: Whether to translate a line sentence by sentence.
            buffer: The number of lines to read before translating any.
        """
        pipeline = self.create_pipeline(source, target, split)
        return (
            translation
            for index, batch in enumerate(_batch_lines(lines, buffer))
            for translation in pipeline.translate_lines(batch, beam, 1 + index * buffer)
        )

    def embed(self, lines: Iterable[str], language: str) -> Iterator[np.ndarray]:
        """Yield a float32 unit vector for each line, or zeros for an empty or overlong one."""
        resolved, space = self._get_language(language), self.latent_space
        batches = self._encode_lines(lines, resolved, DEFAULT_BUFFER_SIZE)
        return (vector for batch in batches for vector in space.embed_sentences(batch, resolved))

    def mine(
        self,
        sources: Iterable[str],
        targets: Iterable[str],
        source: str,
        target: str,
        threshold: float = DEFAULT_MARGIN_THRESHOLD,
        progress: Callable[[range], Iterable[int]] = iter,
    ) -> list[MinedPair]:
        """Return the lines that translate each other, best first. No line is in two pairs."""
        from .mining import mine_pairs

        direction = self._get_direction(*self.directory.resolve_direction(source, target))
        batches = {
            language: self._encode_lines(lines, language, DEFAULT_BUFFER_SIZE)
            for language, lines in zip(direction, (sources, targets), strict=True)
        }
        matches = mine_pairs(
            self.latent_space, self._create_scorer(direction), batches, threshold, progress
        )
        return list(map(MinedPair._make, matches))

    def score(
        self, pairs: Iterable[Sequence[str]], source: str, target: str, samples: int = 16
    ) -> Iterator[dict[str, float]]:
        """Yield the scores of each (source, target) pair. Higher is better throughout.

        `forward` and `backward` are the log-likelihoods per token of translating each side into
        the other, and `agreement` is the cosine of the two embeddings. `score` combines them with
        penalties for copies and length mismatch. A sentence latent adds `elbo` and
        `log_likelihood`, estimates of log p(source, target) from `samples` samples of z.
        Every value of a pair with an overlong side is -9999.
        """
        direction = self._get_direction(*self.directory.resolve_direction(source, target))
        return self._score_batches(_batch_lines(pairs, DEFAULT_BUFFER_SIZE), direction, samples)

    def sample(
        self, lines: Iterable[str], source: str, target: str, count: int = 5, spread: float = 1.0
    ) -> Iterator[list[str]]:
        """Yield `count` texts for each line, each from one sample of z.

        If `source` equals `target`, they are paraphrases. `spread` scales the posterior's standard
        deviation. Seed the samples with `torch.manual_seed`.
        """
        direction, space = self._get_direction(source, target), self.latent_space

        def sample_batch(sentences: Sequence[Subwords]) -> Iterator[list[str]]:
            repeated = [subwords for subwords in sentences if subwords for _ in range(count)]
            texts = iter(
                self._decode(space.sample_posterior(repeated, direction, spread), direction.target)
            )
            return (list(islice(texts, count)) if each else [""] * count for each in sentences)

        batches = self._encode_lines(lines, direction.source, max(1, DEFAULT_BUFFER_SIZE // count))
        return (texts for batch in batches for texts in sample_batch(batch))

    def sample_prior(self, language: str, count: int = 5, spread: float = 1.0) -> Iterator[str]:
        """Yield `count` texts from z ~ N(0, spread^2 I). Requires a sentence latent."""
        resolved, space = self._get_language(language), self.latent_space
        space.require_sentence_latent("sampling from the prior")
        return (
            text
            for batch in batched(range(count), _PRIOR_BATCH_SIZE, strict=False)
            for text in self._decode(space.sample_prior(len(batch), resolved, spread), resolved)
        )

    def interpolate(
        self, first: str, last: str, source: str, target: str, count: int = 5
    ) -> list[str]:
        """Decode `count` evenly spaced points between two sentences. Requires a sentence latent."""
        direction = self._get_direction(source, target)
        endpoints = self.directory.tokenizer.encode([first, last], direction.source.code)
        if (length := max(map(len, endpoints))) > self._max_length:
            raise Refusal(
                f"a sentence to interpolate must have at most {self._max_length} subwords, "
                f"but one has {length}."
            )
        return self._decode(
            self.latent_space.interpolate(endpoints, direction, count), direction.target
        )

    def report(self, data: str | PathLike[str] | None = None) -> str:
        """Return a self-contained HTML page about the run.

        It holds sentences only if `data` names a data directory, whose validation pairs it shows.
        """
        from .report import render_report

        return render_report(self, Path(data) if data else None)

    @property
    def _max_length(self) -> int:
        return self.latent_space.max_length - 1

    def _get_language(self, label: str) -> Language:
        code = self.directory.resolve_language(label)
        return self.latent_space.languages[code]

    def _get_direction(self, source: str, target: str) -> Direction:
        codes = map(self.directory.resolve_language, (source, target))
        return self.latent_space.languages.get_direction(*codes)

    def _create_scorer(self, direction: Direction) -> PairScorer:
        from .pair_scorer import PairScorer

        assert isinstance(self.directory.manifest, ModelManifest), "an export has no latent space"
        return PairScorer(self.latent_space, direction, self.directory.manifest.length_ratio)

    def _encode_lines(
        self, lines: Iterable[str], language: Language, batch_size: int
    ) -> Iterator[list[Subwords]]:
        """Yield batches of lines as subwords. An overlong line becomes empty, and is reported."""
        skipped = []
        for batch_index, batch in enumerate(_batch_lines(lines, batch_size)):
            sentences = self.directory.tokenizer.encode(batch, language.code)
            for index, subwords in enumerate(sentences):
                if len(subwords) > self._max_length:
                    subwords.clear()
                    skipped.append(batch_index * batch_size + index + 1)
            yield sentences
        self._report_overlong(f"{language.code} lines", skipped)

    def _score_batches(
        self, batches: Iterable[Sequence[Sequence[str]]], direction: Direction, sample_count: int
    ) -> Iterator[dict[str, float]]:
        scorer, pair_count, skipped = self._create_scorer(direction), 0, []
        for batch in batches:
            sides = (
                self.directory.tokenizer.encode([pair[index] for pair in batch], language.code)
                for index, language in enumerate(direction)
            )
            pairs = list(zip(*sides, strict=True))
            overlong = {i for i, pair in enumerate(pairs) if max(map(len, pair)) > self._max_length}
            pairs = [([], []) if index in overlong else pair for index, pair in enumerate(pairs)]
            for index, scores in enumerate(scorer.score_pairs(pairs, sample_count)):
                yield dict.fromkeys(scores, UNSCORED) if index in overlong else scores
            skipped += [pair_count + index + 1 for index in sorted(overlong)]
            pair_count += len(pairs)
        self._report_overlong("pairs", skipped)

    def _report_overlong(self, description: str, line_numbers: Sequence[int]) -> None:
        if line_numbers:
            logger.warning(
                f"skipped {len(line_numbers)} {description} with more than {self._max_length} "
                f"subwords: {format_line_numbers(line_numbers)}"
            )

    def _decode(self, sentences: Iterable[Sequence[str]], language: Language) -> list[str]:
        return [self.directory.tokenizer.decode(subwords, language.code) for subwords in sentences]


def _batch_lines[Item](items: Iterable[Item], batch_size: int) -> Iterator[Sequence[Item]]:
    if isinstance(items, str):
        raise TypeError("lines must be an iterable of strings, but is one string.")
    return batched(items, batch_size, strict=False)
