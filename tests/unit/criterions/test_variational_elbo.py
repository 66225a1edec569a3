"""The criterion against reference computations that share no code with it."""

import math
from collections import Counter
from dataclasses import replace

import pytest
import torch
from helpers import SMALL
from torch.distributions import Normal, kl_divergence
from torch.nn.functional import cosine_similarity, cross_entropy, kl_div

from vmt_fairseq import Refusal
from vmt_fairseq.criterions import ElboConfig, TrainingBatch, VariationalElbo
from vmt_fairseq.data.batch import BackTranslatedBatch, MonolingualBatch, ParallelBatch
from vmt_fairseq.testing import build_components, create_random_tokens

PAD_ID = 1
WEIGHT_OPTIONS = {
    "tr": "tr_weight",
    "ae": "ae_weight",
    "mono": "mono_weight",
    "imputed": "imputed_weight",
    "kl_prior": "kl_weight",
    "kl_agree": "agreement_weight",
    "contrastive": "contrastive_weight",
}


def build_float64(*flags):
    """Return the languages, a model without dropout, and the criterion."""
    torch.manual_seed(0)
    flags = f"{SMALL} --dropout 0 {' '.join(flags)}".split()
    task, model, criterion = build_components("vae_seq2seq_tiny", *flags)
    for parameter in model.double().parameters():  # Break the symmetries of the initialization.
        parameter.data += 0.05 * torch.randn_like(parameter)
    return task.languages, model, criterion


def create_batch(languages):
    def create_sentences(language, lengths):
        noised = create_random_tokens([length + language.index for length in lengths])
        return MonolingualBatch(language, create_random_tokens(lengths), noised)

    sides = (create_sentences(language, [4, 6 - language.index, 3, 5]) for language in languages)
    return TrainingBatch(
        (ParallelBatch(*sides),),
        tuple(create_sentences(language, [5, 2]) for language in languages),
        tuple(
            BackTranslatedBatch(
                each, create_random_tokens([4, 5]), create_random_tokens([3, 4]), True
            )
            for each in languages.directions
        ),
    )


def compute_log_likelihood(model, z, language, target, smoothing=0.0):
    """Score one unpadded `target` for each row of `z`, through the interface of the generator."""
    memory = model.encoder.create_memory(z, torch.ones(z.shape[:2], dtype=torch.bool))
    targets = target.expand(len(z), -1)
    logits = model.decoder.bind_language(language)(targets.roll(1, 1), memory)[0]
    return -cross_entropy(logits.mT, targets, label_smoothing=smoothing, reduction="none").sum(1)


def compute_posterior(model, language, tokens):
    q = model.encoder.compute_posterior(language, tokens[tokens != PAD_ID][None])
    return Normal(q.mean[0], (q.log_variance[0] / 2).exp())


class ReferenceObjective:
    """Accumulates each term's loss and logged total, one sentence at a time."""

    def __init__(self, model, latent, smoothing, free_bits):
        self.model, self.latent, self.smoothing, self.free_bits = (
            model,
            latent,
            smoothing,
            free_bits,
        )
        self.losses, self.totals = Counter(), Counter()

    def encode_rows(self, language, tokens, is_sampled=True):
        """Yield the row index, z, and log p(length) - KL. Noise is consumed as the model does."""
        batched = self.model.encoder.compute_posterior(language, tokens).mean
        noise = torch.randn_like(batched) if is_sampled else torch.zeros_like(batched)
        for row, sentence in enumerate(tokens):
            q = compute_posterior(self.model, language, sentence)
            kl = kl_divergence(q, Normal(0.0, 1.0)).sum()
            self.totals["kl_prior"] += kl
            self.losses["kl_prior"] += kl.clamp(min=self.free_bits * q.mean.numel())
            length = (
                0 if self.latent == "sentence" else math.log((31 / 32) ** (len(q.mean) - 1) / 32)
            )
            yield row, (q.mean + q.stddev * noise[row, : len(q.mean)])[None], length - kl

    def add_prediction(self, name, z, language, target):
        target = target[target != PAD_ID]
        self.losses[name] -= compute_log_likelihood(
            self.model, z, language, target, self.smoothing
        )[0]
        log_likelihood = compute_log_likelihood(self.model, z, language, target)[0]
        self.totals[name] -= log_likelihood
        return log_likelihood

    def pool_rows(self, language, tokens):
        posteriors = [compute_posterior(self.model, language, sentence) for sentence in tokens]
        if self.latent == "sentence":
            return posteriors
        return [Normal(q.mean.mean(0), q.variance.mean(0).sqrt()) for q in posteriors]

    def add_unweighted(self, name, value):
        self.losses[name] = self.totals[name] = self.totals[name] + value

    def add_contrastive(self, queries, keys):
        vectors = torch.stack([key.mean.flatten() for key in keys])
        for row, query in enumerate(queries):
            cosines = cosine_similarity(query.mean.flatten()[None], vectors)
            margins = 0.2 * torch.eye(len(keys), dtype=cosines.dtype)[row]
            self.add_unweighted("contrastive", -((cosines - margins) / 0.05).log_softmax(0)[row])

    def add_batch(self, batch, reconstructed_row_count):
        [pair] = batch.parallel
        for source, target in ((pair.source, pair.target), (pair.target, pair.source)):
            own, other = (
                self.pool_rows(side.language, side.encoder_input) for side in (source, target)
            )
            self.add_contrastive(own, other)
            for row, z, bound in self.encode_rows(source.language, source.encoder_input):
                translation = self.add_prediction("tr", z, target.language, target.tokens[row])
                self.add_unweighted(
                    "kl_agree", agreement := kl_divergence(own[row], other[row]).sum()
                )
                if row < reconstructed_row_count:
                    bound = bound + self.add_prediction(
                        "ae", z, source.language, source.tokens[row]
                    )
                    self.totals["elbo_mono"] += bound
                    self.totals["elbo"] += bound + translation - agreement
        for sentences in batch.monolingual:
            for row, z, bound in self.encode_rows(sentences.language, sentences.encoder_input):
                reconstruction = self.add_prediction(
                    "mono", z, sentences.language, sentences.tokens[row]
                )
                self.totals["elbo_mono"] += bound + reconstruction
        for pairs in batch.back_translated:
            source, target = pairs.direction
            for row, z, _ in self.encode_rows(source, pairs.source_input):
                self.add_prediction("imputed", z, target, pairs.target_tokens[row])
            list(self.encode_rows(target, pairs.target_tokens, is_sampled=False))
            own, other = (
                self.pool_rows(source, pairs.source_input),
                self.pool_rows(target, pairs.target_tokens),
            )
            self.add_contrastive(own, other)
            self.add_contrastive(other, own)


@pytest.mark.parametrize(
    ("latent", "flags"),
    [("tokens", ""), ("sentence", "--latent-vectors 2 --separate-encoders --separate-decoders")],
)
def test_each_term_and_its_gradient_match_the_reference(latent, flags):
    languages, model, criterion = build_float64(
        f"--latent {latent} {flags} --label-smoothing 0.2 --ae-share 0.5 --kl-anneal none",
        "--consistency-weight 0",
    )
    batch, parameters = create_batch(languages), list(model.parameters())
    # A floor that some sentences are above and others below.
    posteriors = model(batch=batch).posteriors
    kls = torch.cat([q.compute_prior_kl() / q.count_vectors() / q.mean.size(2) for q in posteriors])
    reference = ReferenceObjective(model, latent, 0.2, free_bits=kls.mean().item())
    torch.manual_seed(1)
    reference.add_batch(batch, reconstructed_row_count=2)
    for name, option in WEIGHT_OPTIONS.items():
        weights = dict.fromkeys(WEIGHT_OPTIONS.values(), 0) | {option: 0.7}
        criterion.weights = replace(criterion.weights, free_bits=reference.free_bits, **weights)
        torch.manual_seed(1)
        loss, sample_size, logging_output = criterion(model, batch)
        expected = 0.7 * reference.losses[name]
        torch.testing.assert_close(loss, expected, msg=name)
        gradients = torch.autograd.grad(
            expected, parameters, retain_graph=True, materialize_grads=True
        )
        assert any(gradient.abs().max() > 1e-4 for gradient in gradients)
        torch.testing.assert_close(
            torch.autograd.grad(loss, parameters), gradients, atol=1e-8, rtol=1e-6
        )
    assert reference.totals.keys() == {*WEIGHT_OPTIONS, "elbo", "elbo_mono"}
    for name, total in reference.totals.items():
        torch.testing.assert_close(logging_output[f"_total_{name}"], total.detach(), msg=name)
    [pair] = batch.parallel
    assert sample_size == sum((side.tokens != PAD_ID).sum() for side in (pair.source, pair.target))


@pytest.mark.parametrize("flags", ["", "--separate-decoders"])
def test_consistency_term_is_the_kl_to_the_other_samples_predictions(flags):
    disabled = " ".join(f"--{name}-weight 0" for name in ("kl", "agreement", "contrastive"))
    languages, model, criterion = build_float64(
        flags, disabled, "--ae-share 0 --consistency-weight 3"
    )
    tokens = {
        language: create_random_tokens([4, 6 - language.index, 3, 5]) for language in languages
    }
    torch.manual_seed(1)
    loss, _, logging_output = criterion(model, TrainingBatch.from_pairs(tokens))
    torch.manual_seed(1)
    smoothed_nll = consistency_kl = 0
    for source, target in languages.directions:
        q, targets = model.encoder.compute_posterior(source, tokens[source]), tokens[target]
        memories = [model.encoder.create_memory(q.sample(), q.token_mask) for _ in range(2)]
        logits = [
            model.decoder.bind_language(target)(targets.roll(1, 1), each)[0] for each in memories
        ]
        log_probs = [each[targets != PAD_ID].log_softmax(1) for each in logits]
        for own, other in (log_probs, log_probs[::-1]):
            smoothed_nll += cross_entropy(
                own, targets[targets != PAD_ID], reduction="sum", label_smoothing=0.1
            )
            consistency_kl += kl_div(own, other.detach(), reduction="sum", log_target=True)
    assert consistency_kl > 1e-3
    expected, parameters = (smoothed_nll + 3 * consistency_kl) / 2, list(model.parameters())
    torch.testing.assert_close(
        [loss, logging_output["_total_consistency"]], [expected, consistency_kl]
    )
    torch.testing.assert_close(*(torch.autograd.grad(x, parameters) for x in (loss, expected)))


def test_exact_objective_of_each_direction_is_at_most_the_log_likelihood():
    languages, model, criterion = build_float64(
        "--objective exact --latent sentence --latent-size 1 "
        "--separate-encoders --separate-decoders"
    )
    pair = {language: create_random_tokens([3 + language.index])[0] for language in languages}
    grid = torch.linspace(-8, 8, 1601, dtype=torch.float64)
    z, spacing = grid[:, None, None], grid[1] - grid[0]

    def repeat_pair(count):
        return TrainingBatch.from_pairs(
            {key: tokens.repeat(count, 1) for key, tokens in pair.items()}
        )

    optimizer, gaps = torch.optim.Adam(model.encoder.parameters(), 0.02), []
    for _ in range(2):  # as initialized, and with posteriors that are trained to tighten the bound
        with torch.no_grad():
            joint = sum(compute_log_likelihood(model, z, *item) for item in pair.items())
            log_likelihood = (joint + Normal(0.0, 1.0).log_prob(grid)).logsumexp(0) + spacing.log()
            posteriors = [compute_posterior(model, *item) for item in pair.items()]
            bounds = [
                (q.log_prob(grid)[0].exp() * spacing * joint).sum()
                - kl_divergence(q, Normal(0.0, 1.0)).sum()
                - kl_divergence(q, other).sum()
                for q, other in (posteriors, posteriors[::-1])
            ]
            assert max(bounds) <= log_likelihood
            gaps.append(log_likelihood - min(bounds))
            loss, _, logging_output = criterion(model, repeat_pair(2000))
            assert -loss.item() / 2000 == pytest.approx(sum(bounds).item(), abs=0.1)
            assert logging_output["_total_elbo"].item() == pytest.approx(-loss.item())
        for _ in range(80):
            optimizer.zero_grad()
            criterion(model, repeat_pair(64))[0].backward()
            optimizer.step()
    assert gaps[1] < 0.5 < gaps[0]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("log_variance", [12, -12, 100])
def test_loss_is_finite_in_half_precision_at_an_extreme_variance(dtype, log_variance):
    languages, model, criterion = build_float64()
    model.encoder.shared_bottleneck.log_variance.bias.data.fill_(log_variance)
    model.set_num_updates(10**6)
    assert criterion(model.to(dtype), create_batch(languages))[0].isfinite()


def test_annealing_scales_both_kl_terms_only_in_training():
    languages, model, criterion = build_float64(
        "--kl-anneal linear --kl-anneal-updates 10 --kl-weight 0.5"
    )
    batch, losses = create_batch(languages), []
    for update in (0, 5, 10):
        model.set_num_updates(update)
        torch.manual_seed(0)
        loss, _, logging_output = criterion(model, batch)
        assert logging_output["_total_kl_weight"] == update / 20
        losses.append(loss.item())
    assert losses[0] < losses[1] == pytest.approx((losses[0] + losses[2]) / 2)
    model.set_num_updates(0)
    assert criterion(model.eval(), batch)[2]["_total_kl_weight"] == 0.5


def test_terms_override_with_the_signature_of_0_4_0_is_rejected():
    class OutdatedElbo(VariationalElbo):
        def terms(self, model, step, writings, out):
            return super().terms(model, step, writings, out)

    task, _, _ = build_components("vae_seq2seq_tiny", *SMALL.split())
    with pytest.raises(Refusal, match=r"OutdatedElbo.terms must take \(model, batch, output\)"):
        OutdatedElbo(ElboConfig(), task)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--ae-weight -1", "--ae-weight must be at least 0, but is -1"),
        ("--kl-weight nan", "--kl-weight must be at least 0, but is nan"),
        ("--label-smoothing 2", "--label-smoothing must be from 0 to 1, but is 2"),
        ("--kl-anneal cosine", "invalid choice"),
        ("--kl-anneal-updates -5", "--kl-anneal-updates must be at least 0"),
        ("--objective exact --free-bits 1", "exact fixes --free-bits"),
        ("--objective exact --latent none", "--latent none has no KL"),
        ("--mono-mask 1.5", "--mono-mask must be from 0 to 1"),
        ("--encoder-attention-heads 5", "--encoder-attention-heads must divide"),
        ("--criterion cross_entropy", "--criterion must be variational_elbo"),
        ("--arch transformer", "--arch must be a VariationalModel"),
        ("--ddp-backend fully_sharded", "whole weights"),
    ],
)
def test_invalid_option_is_rejected(flags, message):
    with pytest.raises(Refusal, match=message):
        build_float64(flags)
