"""`variational_elbo`: the training objective, which docs/method.md derives.

    monolingual x:      E log p(x|z) - KL(q_x || prior)
    pair, s to t:       AE + TR - KL(q_s || prior) - KL(q_s || q_t),   and likewise t to s
    back-translated s:  TR - KL(q_s || prior)

The loss is the negative of their weighted sum. All values are in nats.
"""

import inspect
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import torch
from fairseq.criterions import FairseqCriterion, register_criterion
from fairseq.logging import metrics
from torch import Tensor

from vmt_fairseq.data.batch import PairSample, TrainingBatch, get_tokens_by_language
from vmt_fairseq.data.language_set import Direction, LanguageSet
from vmt_fairseq.errors import Refusal
from vmt_fairseq.models.output import ModelOutput, Prediction
from vmt_fairseq.models.training_pass import PredictionConfig
from vmt_fairseq.models.variational import VariationalModel
from vmt_fairseq.modules.bottleneck import Bottleneck
from vmt_fairseq.modules.gaussian import (
    DiagonalGaussian,
    compute_contrastive_loss,
    count_active_units,
)

from .config import ElboConfig, resolve_loss_weights
from .kl_annealing import get_annealing_factor
from .reconstruction import ReconstructionLoss, ReconstructionOutput

type LoggingOutput = dict[str, Tensor | int]
type _PosteriorPair = tuple[DiagonalGaussian, DiagonalGaussian]  # of aligned sentences


@dataclass
class Term:
    """Adds `loss` to the step's loss, and logs `total / count` under its name."""

    loss: Tensor | float
    total: Tensor | float
    count: Tensor | float


@runtime_checkable
class TaskWithLatent(Protocol):
    """What the criterion needs from the task `variational_translation`."""

    languages: LanguageSet
    direction: Direction
    total_updates: int
    latent_kind: str


@register_criterion("variational_elbo", dataclass=ElboConfig)
class VariationalElbo(FairseqCriterion):
    def __init__(self, cfg: ElboConfig, task: object) -> None:
        super().__init__(task)
        if not isinstance(task, TaskWithLatent):
            raise Refusal("--criterion variational_elbo requires --task variational_translation.")
        try:
            (signature := inspect.signature(self.terms)).bind("model", "batch", "output")
        except TypeError:
            raise Refusal(
                f"{type(self).__name__}.terms must take (model, batch, output), but takes "
                f"({', '.join(signature.parameters)}). See the changelog of 0.5.0."
            ) from None
        self.weights = resolve_loss_weights(cfg, task.latent_kind, task.total_updates)
        self._direction = task.direction
        self._reconstruction_loss = ReconstructionLoss(task.languages)

    def forward(
        self, model: VariationalModel, sample: TrainingBatch | PairSample, reduce: bool = True
    ) -> tuple[Tensor, Tensor, LoggingOutput]:
        """Return the summed loss, the sample size and the logging output.

        `sample` is a training batch, or a batch of a `LanguagePairDataset`.
        """
        batch = sample
        if not isinstance(batch, TrainingBatch):
            batch = TrainingBatch.from_pairs(get_tokens_by_language(batch, self._direction))
        config = PredictionConfig()
        if model.training:
            config = PredictionConfig(self.weights.ae_share, bool(self.weights.consistency_weight))
        terms = self.terms(model, batch, model(batch=batch, prediction_config=config))
        loss = sum(term.loss for term in terms.values())
        assert isinstance(loss, Tensor)
        # Only bitext tokens normalize the gradient, so that monolingual text does not dilute it.
        sample_size = torch.as_tensor(terms["tr"].count).clone()

        def to_tensor(value: Tensor | float) -> Tensor:
            return value.detach() if isinstance(value, Tensor) else loss.new_full((), value)

        logging_output: LoggingOutput = {
            "loss": loss.detach().clone(),
            "sample_size": sample_size.clone(),
            "ntokens": to_tensor(terms["decoding"].count),
            "nsentences": sum(len(pair.source.tokens) for pair in batch.parallel),
        }
        for name, term in terms.items():
            # Ranks sum their logs by position, so the keys and the value types must never vary.
            logging_output[f"_total_{name}"] = to_tensor(term.total)
            logging_output[f"_count_{name}"] = to_tensor(term.count)
        return loss, sample_size, logging_output

    def terms(
        self, model: VariationalModel, batch: TrainingBatch, output: ModelOutput
    ) -> dict[str, Term]:
        """Return every term by its log key. A subclass adds its own to the result."""
        bottleneck = model.encoder.shared_bottleneck
        reconstruction = self._reconstruction_loss(
            model.decoder, output, self.weights, model.training
        )
        pool = bottleneck.get_sentence_posterior
        pairs = [
            (pool(pair.forward.posterior), pool(pair.backward.posterior))
            for pair in output.parallel
        ]
        back_translated_pairs = [
            (pool(each.target_posterior), pool(each.posterior))
            for each in output.back_translated
            if each.target_posterior
        ]
        terms = _get_reconstruction_terms(output, reconstruction)
        terms["contrastive"] = self._compute_contrastive_term([*pairs, *back_translated_pairs])
        if not bottleneck.is_stochastic:
            return terms

        # Validation uses the final weights, or its loss would favor early checkpoints.
        weights, schedule = self.weights, str(self.weights.kl_anneal) if model.training else "none"
        annealing = get_annealing_factor(schedule, model.num_updates, weights.kl_anneal_updates)
        posteriors = output.posteriors
        prior_kls = [posterior.compute_prior_kl() for posterior in posteriors]
        prior_kl = torch.cat(prior_kls)
        dimensions = torch.cat([q.count_vectors() * q.mean.size(2) for q in posteriors])
        floored_kl = torch.maximum(
            prior_kl, weights.free_bits * dimensions.to(prior_kl.dtype)
        ).sum()
        terms["kl_prior"] = Term(
            annealing * weights.kl_weight * floored_kl, prior_kl.sum(), len(prior_kl)
        )
        agreement_kls = [q.compute_kl(other) for pair in pairs for q, other in (pair, pair[::-1])]
        agreement_kl = torch.cat(agreement_kls)
        total = agreement_kl.sum()
        terms["kl_agree"] = Term(
            annealing * weights.agreement_weight * total, total, len(agreement_kl)
        )
        terms["kl_weight"] = Term(0, annealing * weights.kl_weight, 1)
        with torch.no_grad():
            active_units = [count_active_units(q) for pair in pairs for q in pair]
            terms["active_units"] = Term(0, sum(active_units), len(active_units))
            terms |= _compute_bounds(bottleneck, output, reconstruction, prior_kls, agreement_kls)
        return terms

    def _compute_contrastive_term(self, pairs: Sequence[_PosteriorPair]) -> Term:
        total = sum(
            compute_contrastive_loss(a.mean.flatten(1), b.mean.flatten(1)) for a, b in pairs
        )
        sentence_count = sum(2 * len(first.mean) for first, _ in pairs)
        return Term(self.weights.contrastive_weight * total, total, sentence_count)

    @classmethod
    def reduce_metrics(cls, logging_outputs: list[LoggingOutput]) -> None:
        sums: dict[str, float] = defaultdict(float)
        for logging_output in logging_outputs:
            values = [torch.as_tensor(value) for value in logging_output.values()]
            # One transfer from the device for all values.
            numbers = torch.stack([v.to(values[0].device, torch.float32) for v in values]).tolist()
            for key, number in zip(logging_output, numbers, strict=True):
                sums[key] += number
        averages = {"loss": (sums["loss"], sums["sample_size"])}
        for key, total in sums.items():
            if (name := key.removeprefix("_total_")) != key:
                averages[name] = total, sums[f"_count_{name}"]
        for name, (total, count) in averages.items():
            metrics.log_scalar(name, total / count if count else 0.0, count, round=4)

    @staticmethod
    def logging_outputs_can_be_summed() -> bool:
        return True


def _get_reconstruction_terms(
    output: ModelOutput, reconstruction: ReconstructionOutput
) -> dict[str, Term]:
    """`decoding` carries the loss of all of these; the others only log their part."""
    predictions: Mapping[str, Iterable[Prediction | None]] = {
        "tr": (each.translation for each in output.directions),
        "ae": (each.reconstruction for each in output.directions),
        "mono": (each.reconstruction for each in output.monolingual),
        "imputed": (each.translation for each in output.back_translated),
    }
    terms = {}
    for name, members in predictions.items():
        scores = [reconstruction.scores[prediction] for prediction in members if prediction]
        terms[name] = Term(
            0, sum(s.nll.sum() for s in scores), sum(s.token_counts.sum() for s in scores)
        )
    token_count = sum(term.count for term in terms.values())
    terms["decoding"] = Term(reconstruction.loss, reconstruction.loss, token_count)
    terms["consistency"] = Term(0, reconstruction.consistency_kl, terms["tr"].count)
    return terms


def _compute_bounds(
    bottleneck: Bottleneck,
    output: ModelOutput,
    reconstruction: ReconstructionOutput,
    prior_kls: Sequence[Tensor],
    agreement_kls: Sequence[Tensor],
) -> dict[str, Term]:
    """Return the unweighted ELBOs of log p(s, t) and log p(x) per token, on the auto-encoded rows.

    `prior_kls` follow `output.posteriors`, and `agreement_kls` follow `output.directions`.
    """
    pair_elbo, monolingual_elbo = Term(0, 0.0, 0.0), Term(0, 0.0, 0.0)

    def add_monolingual_bound(
        posterior: DiagonalGaussian, prediction: Prediction, kl: Tensor
    ) -> Tensor:
        nll, token_counts = reconstruction.scores[prediction]
        bound = -nll - (kl - bottleneck.compute_length_log_prior(posterior))[: len(nll)]
        monolingual_elbo.total += bound.sum()
        monolingual_elbo.count += token_counts.sum()
        return bound

    directions = output.directions
    for each, prior_kl, agreement_kl in zip(directions, prior_kls, agreement_kls, strict=False):
        if each.reconstruction:
            bound = add_monolingual_bound(each.posterior, each.reconstruction, prior_kl)
            source, target = (
                reconstruction.scores[p] for p in (each.reconstruction, each.translation)
            )
            rows = slice(len(bound))
            pair_elbo.total += (bound - target.nll[rows] - agreement_kl[rows]).sum()
            pair_elbo.count += (source.token_counts + target.token_counts[rows]).sum()
    for monolingual, prior_kl in zip(
        output.monolingual, prior_kls[len(directions) :], strict=False
    ):
        add_monolingual_bound(monolingual.posterior, monolingual.reconstruction, prior_kl)
    return {"elbo": pair_elbo, "elbo_mono": monolingual_elbo}
