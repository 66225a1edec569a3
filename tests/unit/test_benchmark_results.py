"""The bootstrap behind docs/results.md, and that the page agrees with the results files."""

import random

import numpy as np
import pytest
from compare import bootstrap_bleu
from results_page import DOCS_DIRECTORY, load_runs, render_tables

from vmt_fairseq.scoring import create_bleu


def test_bootstrap_starts_with_the_corpus_score_and_pairs_its_resamples():
    rng = random.Random(0)
    references = [" ".join(rng.choices("abcdefgh", k=rng.randint(2, 12))) for _ in range(200)]
    worse = [line.replace("a", "x") for line in references]
    better, bleu = references[:10] + worse[10:], create_bleu(references)
    low, high = (np.array(bootstrap_bleu(bleu, each, references)) for each in (worse, better))
    assert low[0] == pytest.approx(bleu.corpus_score(worse, [references]).score)
    # With unpaired resamples, a gain this small would often be lost in the variance.
    assert (high >= low).all() and high[0] - low[0] < 2 * low[1:].std()


def test_page_shows_every_recorded_run():
    page = (DOCS_DIRECTORY / "results.md").read_text("utf-8")
    assert render_tables(page) == page
    assert all(f"| `{run.arguments}` |" in page for run in load_runs().values())
