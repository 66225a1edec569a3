import pytest

from vmt_fairseq.training.planner import (
    CorpusSize,
    CorpusStatistics,
    Measurement,
    PlanRequest,
    StepTimings,
    create_plan,
)

RELATIVE_COSTS = {"vae_seq2seq_tiny": 1, "vae_seq2seq_deep": 1.6, "vae_seq2seq_small": 5}


def make_plan(token_count=100_000, has_monolingual=True, **request):
    """Plan for a machine on which a default update of the tiny model takes half a second."""

    def measure(settings):
        max_tokens, ratio = settings["max_tokens"], settings.get("mono_ratio", 1.6)
        bitext = CorpusSize(token_count // 20, token_count, token_count // max_tokens)
        monolingual = {"de": CorpusSize(50_000, 1_000_000, int(1_000_000 / max_tokens / ratio))}
        seconds = 0.5 * RELATIVE_COSTS.get(settings["arch"], 150) * max_tokens / 600
        statistics = CorpusStatistics(bitext, monolingual if has_monolingual else {}, 1, ratio)
        return Measurement(statistics, StepTimings(seconds, seconds, 2), elapsed_seconds=10)

    return create_plan(PlanRequest(**request), measure)


@pytest.mark.parametrize("minutes", [2, 15, 60, 600])
def test_plan_fits_the_time_budget(minutes):
    plan = make_plan(minutes=minutes)
    assert 0.85 * 60 * minutes < plan.seconds + 10 <= 60 * minutes
    assert plan.settings["max_update"] == plan.updates == 20 * plan.settings["steps_per_epoch"]


@pytest.mark.parametrize(
    ("options", "architecture"),
    [
        ({"max_update": 300, "token_count": 10**8}, "vae_seq2seq_tiny"),
        ({"max_update": 5000}, "vae_seq2seq_deep"),
        ({"minutes": 15}, "vae_seq2seq_tiny"),
        ({"minutes": 60}, "vae_seq2seq_deep"),
        ({"minutes": 60, "token_count": 20_000, "has_monolingual": False}, "vae_seq2seq_tiny"),
        ({"minutes": 600, "token_count": 2 * 10**6}, "vae_seq2seq_small"),
        ({"minutes": 600, "architecture": "vae_seq2seq_tiny"}, "vae_seq2seq_tiny"),
    ],
)
def test_larger_model_needs_both_text_and_time(options, architecture):
    assert make_plan(**options).settings["arch"] == architecture


def test_long_budget_enlarges_batches_only_on_a_cpu_and_unless_given():
    options = ({}, {"has_batch_size": True}, {"uses_gpu": True})
    sizes = [make_plan(minutes=10_000, **each).settings["max_tokens"] for each in options]
    assert sizes == [2400, 600, 2000]


def test_short_budget_reduces_monolingual_text_and_says_why():
    plan = make_plan(minutes=3)
    assert plan.settings["mono_ratio"] == 0.48 and "passes over the bitext" in plan.messages[0]
    for other in (make_plan(minutes=3, has_mono_ratio=True), make_plan(minutes=60)):
        assert "mono_ratio" not in other.settings and not other.messages
