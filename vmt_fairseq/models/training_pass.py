"""Compute every distribution of a training step with one encoder pass and one decoder pass."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from torch import Tensor

from vmt_fairseq.data.batch import MonolingualBatch, TrainingBatch
from vmt_fairseq.data.language_set import Direction, Language
from vmt_fairseq.modules.gaussian import DiagonalGaussian

from .encoder_decoder import (
    DecoderRequest,
    EncoderInput,
    LatentDecoder,
    LatentEncoder,
    LatentMemory,
)
from .output import (
    BackTranslatedOutput,
    DirectionOutput,
    ModelOutput,
    MonolingualOutput,
    ParallelOutput,
    Prediction,
)


@dataclass(frozen=True)
class PredictionConfig:
    """Which predictions of a parallel batch the criterion needs besides the translations."""

    reconstruction_fraction: float = 1.0  # of the rows
    translates_twice: bool = False


def run_training_pass(
    encoder: LatentEncoder, decoder: LatentDecoder, batch: TrainingBatch, config: PredictionConfig
) -> ModelOutput:
    """Each stage traverses `batch` in the same order, consuming the previous stage's results."""
    posteriors = encoder.compute_posteriors(list(_list_encoder_inputs(batch)))
    requests = list(_list_decoder_requests(encoder, batch, iter(posteriors), config))
    features = iter(decoder.compute_features(list(filter(None, requests))))
    predictions = (
        Prediction(request.language, request.targets, next(features)) if request else None
        for request in requests
    )
    return _assemble_output(batch, iter(posteriors), predictions)


def _list_encoder_inputs(batch: TrainingBatch) -> Iterator[EncoderInput]:
    sides = [side for pair in batch.parallel for side in (pair.source, pair.target)]
    for sentences in (*sides, *batch.monolingual):
        yield EncoderInput(sentences.language, sentences.encoder_input)
    for pairs in batch.back_translated:
        yield EncoderInput(pairs.direction.source, pairs.source_input)
        if pairs.encodes_target:
            yield EncoderInput(pairs.direction.target, pairs.target_tokens)


def _list_decoder_requests(
    encoder: LatentEncoder,
    batch: TrainingBatch,
    posteriors: Iterator[DiagonalGaussian],
    config: PredictionConfig,
) -> Iterator[DecoderRequest | None]:
    """Yield None for an optional prediction that is not needed."""

    def sample_memory(posterior: DiagonalGaussian) -> LatentMemory:
        z = posterior.sample() if encoder.shared_bottleneck.is_stochastic else posterior.mean
        return encoder.create_memory(z, posterior.token_mask)

    def create_request(language: Language, targets: Tensor, memory: LatentMemory) -> DecoderRequest:
        return DecoderRequest(language, targets, memory.select_rows(slice(len(targets))))

    for pair in batch.parallel:
        for source, target in ((pair.source, pair.target), (pair.target, pair.source)):
            memory = sample_memory(posterior := next(posteriors))
            yield create_request(target.language, target.tokens, memory)
            if config.translates_twice:
                yield create_request(target.language, target.tokens, sample_memory(posterior))
            else:
                yield None
            row_count = math.ceil(config.reconstruction_fraction * len(source.tokens))
            yield (
                create_request(source.language, source.tokens[:row_count], memory)
                if row_count
                else None
            )
    for sentences in batch.monolingual:
        yield create_request(sentences.language, sentences.tokens, sample_memory(next(posteriors)))
    for pairs in batch.back_translated:
        yield create_request(
            pairs.direction.target, pairs.target_tokens, sample_memory(next(posteriors))
        )
        if pairs.encodes_target:
            next(posteriors)


def _assemble_output(
    batch: TrainingBatch,
    posteriors: Iterator[DiagonalGaussian],
    predictions: Iterator[Prediction | None],
) -> ModelOutput:
    def take_required() -> Prediction:
        prediction = next(predictions)
        assert prediction
        return prediction

    def take_direction(source: MonolingualBatch, target: MonolingualBatch) -> DirectionOutput:
        return DirectionOutput(
            direction=Direction(source.language, target.language),
            posterior=next(posteriors),
            translation=take_required(),
            second_translation=next(predictions),
            reconstruction=next(predictions),
        )

    return ModelOutput(
        parallel=tuple(
            ParallelOutput(
                take_direction(pair.source, pair.target), take_direction(pair.target, pair.source)
            )
            for pair in batch.parallel
        ),
        monolingual=tuple(
            MonolingualOutput(next(posteriors), take_required()) for _ in batch.monolingual
        ),
        back_translated=tuple(
            BackTranslatedOutput(
                next(posteriors),
                next(posteriors) if pairs.encodes_target else None,
                take_required(),
            )
            for pairs in batch.back_translated
        ),
    )
