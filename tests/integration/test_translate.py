"""`vmt translate`, `evaluate` and `export`."""

import json
import os
import pty
import random
import select
import shutil
import statistics
import subprocess
import sys

import ctranslate2
import pytest
import sacrebleu
import torch
from helpers import read_text_lines, run_command, run_rejected, run_vmt, write_text

from vmt_fairseq import Translator

ENGINES = pytest.mark.parametrize("engine", ["auto", "fairseq"])


@pytest.fixture
def model_copy(model, tmp_path):
    return shutil.copytree(
        model, tmp_path / "my модель", ignore=shutil.ignore_patterns("checkpoints")
    )


def translate_lines(model, sentences, engine="auto", **options):
    return list(Translator(model, engine).translate(sentences, "en", "hi", **options))


def test_blank_lines_are_preserved(model):
    output = run_command("vmt translate", model, "-s en -t hi", input="hello\n\n \nworld").stdout
    assert [bool(line) for line in output.split("\n")] == [True, False, False, True, False]


@ENGINES
def test_any_input_line_gives_exactly_one_output_line(model, engine):
    rng = random.Random(0)
    fragments = ["the girl", " ", "\r", "\t", "\u2028", "☃", "<unk>", "</s>", ".", "\u200b", "ŋ"]
    sentences = ["".join(rng.choices(fragments, k=rng.randint(0, 12))) for _ in range(30)]
    output = translate_lines(model, sentences, engine, buffer=7, beam=2)
    assert len(output) == 30
    assert not any("<unk>" in line or "⁇" in line or len(line.splitlines()) > 1 for line in output)


@ENGINES
def test_paragraph_is_translated_sentence_by_sentence(model, text, engine):
    sentences = read_text_lines(text / "test.en")[:120]
    assert translate_lines(model, [" ".join(sentences)], engine) == [
        " ".join(translate_lines(model, sentences, engine))
    ]


def test_long_line_without_sentence_boundaries_is_not_truncated(model, text, tmp_path):
    line = " ".join(read_text_lines(text / "test.en")[:150]).lower().replace(".", "")
    assert len(translate_lines(model, [line])[0].split()) > 0.6 * len(line.split())
    error = run_vmt(
        "translate",
        model,
        "-s en -t hi --no-split",
        write_text(tmp_path / "in", ["The boy."] * 5000 + [line]),
        ok=False,
    )
    assert "line 5001 has" in error


def test_translation_does_not_depend_on_its_batch(model, text):
    sentences = read_text_lines(text / "test.en")[:30]
    assert translate_lines(model, sentences, buffer=1) == translate_lines(model, sentences)


def test_terminal_input_is_translated_line_by_line(model, text):
    sentence = read_text_lines(text / "test.en")[0]
    controller, terminal = pty.openpty()
    command = ["vmt", "translate", model, "-s", "en", "-t", "hi"]
    with subprocess.Popen(command, stdin=terminal, stdout=subprocess.PIPE) as process:
        os.write(controller, f"{sentence}\n".encode())
        readable = select.select([process.stdout], [], [], 60)[0]
        os.write(controller, b"\x04")
        assert (
            readable
            and process.stdout.read().decode() == translate_lines(model, [sentence])[0] + "\n"
        )


def test_unknown_languages_directories_and_encodings_are_rejected(model, data, tmp_path):
    source = write_text(tmp_path / "in", ["fine"] * 5000 + ["café"], "cp1252")
    assert "knows en and hi, not fr" in run_vmt("translate", model, "-s en -t fr", source, ok=False)
    assert "not a model directory" in run_vmt("translate", data, "-s en -t hi", source, ok=False)
    assert "line 5001" in run_vmt("translate", model, "-s en -t hi", source, ok=False)


def test_evaluate_gives_sacrebleus_score_on_the_raw_files(model, text, tmp_path):
    references = [
        line.replace("।", " ☃ ।", n % 2) for n, line in enumerate(read_text_lines(text / "test.hi"))
    ]
    path = write_text(tmp_path / "ref", "\r\n".join(references) + "\r\n")
    result = json.loads(run_vmt("evaluate", model, "-s en -t hi --json", text / "test.en", path))
    hypotheses = translate_lines(model, read_text_lines(text / "test.en"))
    assert result["bleu"] == round(sacrebleu.corpus_bleu(hypotheses, [references]).score, 2)
    assert result["chrf"] == round(sacrebleu.corpus_chrf(hypotheses, [references]).score, 2)
    assert "tok:13a" in result["bleu_signature"]
    short = write_text(tmp_path / "short", references[:-1])
    assert "has 199" in run_vmt("evaluate", model, "-s en -t hi", text / "test.en", short, ok=False)


def test_export_decodes_greedily_like_fairseq_without_importing_torch(model, text, tmp_path):
    run_vmt("export", model, "--destdir", tmp_path / "export")
    for source, target in (("en", "hi"), ("hi", "en")):
        flags = f"-s {source} -t {target} --beam 1", text / f"test.{source}"
        expected = run_vmt("translate", model, "--engine fairseq", *flags)
        assert run_vmt("translate", tmp_path / "export", *flags) == expected
    code = (
        "import sys, vmt_fairseq\n"
        "assert all(vmt_fairseq.Translator(sys.argv[1]).translate(['The boy.'], 'en', 'hi'))\n"
        "assert not {'torch', 'fairseq'} & set(sys.modules)"
    )
    run_command([sys.executable, "-c", code, tmp_path / "export"])


def test_export_scores_long_sentences_like_fairseq(model, text, tmp_path):
    run_vmt("export", model, "--destdir", tmp_path / "export")
    pair = [" ".join(read_text_lines(text / f"test.{code}")[:9]) for code in ("en", "hi")]
    translator = Translator(model)
    source, target = translator.directory.tokenizer.encode(pair, "en")
    assert len(source) > 64
    engine = ctranslate2.Translator(str(tmp_path / "export"))
    [exported] = engine.score_batch([source], [["</s>", *target]])
    [scores] = translator.score([pair], "en", "hi")
    assert statistics.mean(exported.log_probs) == pytest.approx(scores["forward"], abs=1e-3)


def test_int8_export_gives_nearly_the_same_output(model, text, tmp_path):
    run_vmt("export", model, "--int8 --destdir", tmp_path / "export")
    directories = tmp_path / "export", model
    compute_types = [
        Translator(directory).backend.translator.compute_type for directory in directories
    ]
    assert compute_types == ["int8_float32", "float32"]
    quantized, exact = (
        translate_lines(directory, read_text_lines(text / "test.en")) for directory in directories
    )
    assert sacrebleu.corpus_bleu(quantized, [exact]).score > 98


def test_sentence_latent_model_translates_but_cannot_be_exported(sentence_model, tmp_path):
    assert translate_lines(sentence_model, ["The boy sees the book."])[0].endswith("।")
    assert "sentence latent" in run_vmt(
        "export", sentence_model, "--destdir", tmp_path / "x", ok=False
    )
    assert not any(tmp_path.iterdir())


def test_stale_export_is_not_used(model_copy, text):
    sentences = read_text_lines(text / "test.en")[:3]
    before = translate_lines(model_copy, sentences)
    state = torch.load(model_copy / "model.pt")
    state["model"]["encoder.networks.0.layer_norm.weight"].zero_()
    torch.save(state, model_copy / "model.pt")
    assert (
        translate_lines(model_copy, sentences)
        == translate_lines(model_copy, sentences, "fairseq")
        != before
    )


@ENGINES
def test_short_sentences_on_one_line_are_all_translated(model, text, engine):
    sentences = read_text_lines(text / "test.en")[:3]
    outputs = translate_lines(model, sentences, engine)
    templates = ["{} {} {}", "“{} {}” ({})", "  - {}\t{}\t\t{}", '1. "{}" [{} {}]']
    lines = [template.format(*sentences) for template in templates]
    assert translate_lines(model, lines, engine) == [
        template.format(*outputs) for template in templates
    ]


def test_invisible_characters_and_language_spelling_do_not_change_the_translation(model, text):
    sentence = read_text_lines(text / "test.en")[0]
    variants = [sentence[:6] + mark + sentence[6:] for mark in "\xad\u200e\u202b\u2066\ufeff\u200b"]
    translations = Translator(model).translate(variants, "English (India)", "hin_Deva")
    assert set(translations) == set(translate_lines(model, [sentence]))


def test_lines_without_known_letters_are_copied(model):
    lines = ["42", "* * *", "  3.14\t$20", "00:01:05,200 --> 00:01:07,900", "1.", "?", "你好。"]
    assert translate_lines(model, lines) == lines


def test_evaluate_reads_a_table_like_two_files(model, text, tmp_path):
    paths = text / "test.en", text / "test.hi"
    rows = zip(*map(read_text_lines, paths[::-1]), strict=True)
    table = write_text(tmp_path / "test.tsv", ["Hindi\tEnglish", *map("\t".join, rows), "A note"])
    command = "evaluate", model, "-s eng -t hi"
    assert run_vmt(*command, table) == run_vmt(*command, *paths)
    precomposed = write_text(
        tmp_path / "ref", paths[1].read_text().replace("\u091c\u093c", "\u095b")
    )
    assert run_vmt(*command, paths[0], precomposed) == run_vmt(*command, *paths)
    assert "give the en file first" in run_vmt(*command, *paths[::-1], ok=False)


@pytest.mark.parametrize(
    ("redirection", "message"),
    [
        ("in >/dev/full", "No space left"),
        ("in >&-", "standard output is closed"),
        ("in >>in", "same file as the input"),
        ("<in >>in", "same file as standard input"),
    ],
)
def test_unusable_standard_output_gives_one_message(model, tmp_path, redirection, message):
    source = write_text(tmp_path / "in", ["The boy."])
    command = ["sh", "-c", f'vmt translate "$0" -s en -t hi {redirection}', model]
    error = run_rejected(command, cwd=tmp_path)
    assert message in error and error.count("\n") == 1
    assert read_text_lines(source) == ["The boy."]


FORK_AFTER_USE = """
import logging, os, pickle, signal, sys
from vmt_fairseq import Translator

translator = Translator(*sys.argv[1:])
lines = ["The boy sees the book."] * 200
expected = list(translator.translate(lines, "en", "hi"))
if os.fork() == 0:
    signal.alarm(60)
    sys.exit(list(translator.translate(lines, "en", "hi")) != expected)
assert os.wait()[1] == 0
assert list(pickle.loads(pickle.dumps(translator)).translate(lines, "en", "hi")) == expected
assert not logging.root.handlers
"""


@ENGINES
def test_translator_works_after_fork_and_prints_nothing(model, engine):
    environment = {**os.environ, "OMP_NUM_THREADS": "2"}
    result = run_command([sys.executable, "-c", FORK_AFTER_USE, model, engine], env=environment)
    assert result.stdout == ""
