"""`vmt embed`, `mine`, `score`, `sample` and `report`, on synthetic text."""

import csv
from html.parser import HTMLParser

import numpy as np
import pytest
import torch
from helpers import SMALL, decode_binarized, read_text_lines, run_command, run_vmt, write_text

from vmt_fairseq import Translator


def test_nearest_embedding_of_a_sentence_is_its_translation(model, text, tmp_path):
    vectors = []
    for code in ("en", "hi"):
        source = write_text(tmp_path / code, [*read_text_lines(text / f"test.{code}"), ""])
        run_vmt("embed", model, "--lang", code, source, "--output", tmp_path / f"{code}.npy")
        vectors.append(np.load(tmp_path / f"{code}.npy"))
        assert np.linalg.norm(vectors[-1], axis=1) == pytest.approx([1] * 200 + [0], abs=1e-5)
    assert np.mean((vectors[0] @ vectors[1].T).argmax(1)[:200] == np.arange(200)) > 0.9
    assert "exists" in run_vmt("embed", model, "--lang hi", source, "--output", source, ok=False)


def test_mine_finds_pairs_among_distractors(model, text, tmp_path):
    en, hi = read_text_lines(text / "test.en")[:50], read_text_lines(text / "test.hi")[:50]
    source = write_text(
        tmp_path / "a", ["", *read_text_lines(text / "mono.en")[:100], *en, *en[:5] * 5]
    )
    target = write_text(tmp_path / "b", [*hi[::-1], *read_text_lines(text / "mono.hi")[:100], ""])
    rows = [
        row.split("\t")
        for row in run_vmt("mine", model, "-s en -t hi", source, target).splitlines()
    ]
    assert len({(a, b) for _, a, b in rows[:55]} & set(zip(en, hi, strict=True))) >= 40
    margins = [float(row[0]) for row in rows]
    assert margins == sorted(margins, reverse=True)


def test_score_ranks_true_pairs_above_corrupted_ones(model, text, tmp_path):
    en, hi = read_text_lines(text / "test.en")[:40], read_text_lines(text / "test.hi")[:40]
    targets = [*hi, *hi[1:], hi[0], *en, *(line[: len(line) // 2] for line in hi), ""]
    table = write_text(
        tmp_path / "a.tsv", map("\t".join, zip([*en * 4, "Alone."], targets, strict=True))
    )
    header, *rows = (
        row.split("\t") for row in run_vmt("score", model, "-s en -t hi", table).splitlines()
    )
    assert header == ["score", "agreement", "forward", "backward", "en", "hi"]
    assert [row[5] for row in rows] == [line.strip() for line in targets]
    scores = np.array([float(row[0]) for row in rows])
    assert np.mean(scores[:40, None] > scores[None, 40:]) > 0.98


def test_importance_weighting_agrees_with_numerical_integration(data, tmp_path):
    flags = "--latent sentence --latent-size 1 --objective exact --max-update 100 --mono-ratio 0"
    run_command("vmt train", data, "--save-dir", tmp_path, SMALL, flags, "--max-tokens 100")
    translator, pair = Translator(tmp_path), ("The boy.", "लड़का।")
    model, task = translator.directory.load_model()
    grid = torch.linspace(-7, 7, 701)
    memory = model.encoder.create_memory(grid[:, None, None], torch.ones(701, 1, dtype=torch.bool))
    density = torch.distributions.Normal(0, 1).log_prob(grid) + np.log(0.02)
    for language, sentence in zip(task.languages, pair, strict=True):
        [subwords] = translator.directory.tokenizer.encode([sentence], language.code)
        tokens = language.dictionary.encode_line(" ".join(subwords)).long().expand(701, -1)
        logits = model.decoder.bind_language(language)(tokens.roll(1, 1), memory)[0]
        density += logits.log_softmax(2).gather(2, tokens[:, :, None]).sum((1, 2))
    torch.manual_seed(0)
    [result] = translator.score([pair], "en", "hi", samples=600)
    assert result["log_likelihood"] == pytest.approx(density.logsumexp(0).item(), abs=0.1)
    assert result["elbo"] < result["log_likelihood"]


def test_sample_is_seeded_and_more_diverse_with_a_larger_spread(model, text, tmp_path):
    source = write_text(tmp_path / "in", [*read_text_lines(text / "test.en")[:10], ""])

    def run_sample(flags):
        return run_vmt("sample", model, source, "-s en -n 4", flags).split("\n")[:-1]

    greedy = run_vmt("translate", model, source, "-s en -t hi --beam 1").split("\n")[:-1]
    assert run_sample("-t hi --spread 1e-6") == [line for line in greedy for _ in range(4)]
    diverse = run_sample("-t hi --spread 4")
    assert diverse == run_sample("-t hi --spread 4") != run_sample("-t hi --spread 4 --seed 2")
    assert len(set(diverse)) > 20
    assert all(line.isascii() for line in run_sample("-t en --spread 0.1"))


def test_sentence_latent_samples_from_the_prior_and_interpolates(sentence_model, model, tmp_path):
    assert len(set(run_vmt("sample", sentence_model, "-t en --prior -n 8").splitlines())) > 4
    endpoints = ["The boy sees the book.", "Two tall queens sold five hats in the old city."]
    path = run_vmt("sample", sentence_model, "-s en -t hi --interpolate", endpoints).splitlines()
    source = write_text(tmp_path / "in", endpoints)
    assert (
        path[::4]
        == run_vmt("translate", sentence_model, source, "-s en -t hi --beam 1").splitlines()
    )
    assert "sentence latent" in run_vmt("sample", model, "-t en --prior", ok=False)


def test_report_draws_every_chart_and_escapes_sentences(model, text, tmp_path):
    markup = '<script>alert("x")</script> & <img src=x>'
    sides = [[markup, *read_text_lines(text / f"valid.{code}")[:20]] for code in ("en", "hi")]
    valid = write_text(tmp_path / "valid.tsv", map("\t".join, zip(*sides, strict=True)))
    inputs = "--train", text / "train.en", text / "train.hi", "--valid", valid
    run_vmt("prepare -s en -t hi --vocab-from", model, *inputs, "--destdir", tmp_path / "data")
    run_vmt("report", model, "--data", tmp_path / "data", "--output", tmp_path / "report.html")
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.append(tag), texts.append
    parser.feed((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert tags.count("svg") == 9 and not {"script", "img", "link"} & set(tags)
    assert markup in texts
    assert all(f"■ {key}" in texts for key in ("tr", "imputed", "kl_weight", "valid_bleu_hi_en"))


def test_overlong_line_is_skipped_and_reported_by_every_tool(model, text, tmp_path, caplog):
    sides = [read_text_lines(text / f"test.{code}")[:30] for code in ("en", "hi")]
    sides[0][28] = "boy " * 2000
    source, target = (write_text(tmp_path / f"in{i}", side) for i, side in enumerate(sides))
    rows = run_vmt("score", model, "-s en -t hi", source, target).splitlines()[1:]
    scores = [float(row.split("\t")[0]) for row in rows]
    assert len(scores) == 30 and scores.pop(28) == -9999 and min(scores) > -20
    run_vmt("embed", model, "--lang en", source, "--output", tmp_path / "vectors.npy")
    assert np.load(tmp_path / "vectors.npy").any(1).tolist() == [True] * 28 + [False, True]
    assert run_vmt("mine", model, "-s en -t hi", source, target).count("\n") > 20
    samples = run_vmt("sample", model, "-s en -t hi -n 1", source).splitlines()
    assert list(map(bool, samples)) == [True] * 28 + [False, True]
    assert sum("skipped 1" in line and "line 29" in line for line in caplog.messages) == 4


@pytest.mark.parametrize("command", ["score", "mine --threshold -9"])
def test_tables_hold_no_formula_and_prepare_reads_them_back(model, text, tmp_path, command):
    prefixes = ["=1+1 ", "+", "- ", "@", '"=1+1" ', "'=", "''-", "'", '"', ""]
    sides = [
        list(map(str.__add__, prefixes, read_text_lines(text / f"test.{code}"), strict=False))
        for code in ("en", "hi")
    ]
    paths = [write_text(tmp_path / f"in{index}", side) for index, side in enumerate(sides)]
    output = run_vmt(command, model, "-s en -t hi", *paths)
    rows = list(csv.reader(output.splitlines(), delimiter="\t"))
    assert len(rows) >= 10 and not any(cell[0] in "=+-@" for row in rows for cell in row[-2:])
    inputs = (
        "--train",
        write_text(tmp_path / "out.tsv", output),
        "--columns 2 3" * (command != "score"),
    )
    valid = "--valid", text / "valid.en", text / "valid.hi"
    run_vmt("prepare -s en -t hi --destdir", tmp_path / "data", *inputs, *valid)
    for code, side in zip(("en", "hi"), sides, strict=True):
        assert sorted(decode_binarized(tmp_path / "data", f"train.en-hi.{code}")) == sorted(side)
