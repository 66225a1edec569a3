"""How much monolingual text is used, and which is rejected."""

import json
import random
import shutil

import pytest
from helpers import (
    QUICK,
    decode_binarized,
    read_details,
    read_metrics,
    read_text_lines,
    run_command,
    run_vmt,
    write_text,
)

from vmt_fairseq.text.tokenizer import SubwordTokenizer


def create_other_domain(line_count):
    rng = random.Random(0)
    lexicon = ["".join(rng.choices("aeioustnrlh", k=rng.randint(3, 7))) for _ in range(400)]
    return [" ".join(rng.choices(lexicon, k=8)).capitalize() + "." for _ in range(line_count)]


def prepare(text, directory, *flags, ok=True):
    inputs = "--train", text / "train.en", text / "train.hi"
    inputs += "--valid", text / "valid.en", text / "valid.hi"
    return run_vmt("prepare -s en -t hi --destdir", directory, *inputs, *flags, ok=ok)


@pytest.mark.parametrize("line_count", [20, 80, 5000])
def test_relevance_depends_on_the_domain_and_not_on_the_size(text, tmp_path, line_count):
    texts = {"same": read_text_lines(text / "mono.en"), "other": create_other_domain(5000)}
    for name, lines in texts.items():
        path = write_text(tmp_path / f"{name}.txt", lines[:line_count])
        output = prepare(text, tmp_path / name, "--mono-source", path)
        assert ("differs in domain" in output) == (name == "other")
    assert read_details(tmp_path / "same")["relevance"]["en"] == pytest.approx(0.5, abs=0.1)
    prepare(text, tmp_path / "bitext")
    other, bitext = (SubwordTokenizer.load(tmp_path / name) for name in ("other", "bitext"))
    assert other.get_symbols() == bitext.get_symbols()


def test_only_the_language_of_another_domain_is_left_out(text, tmp_path):
    other, data = write_text(tmp_path / "other", create_other_domain(500)), tmp_path / "data"
    prepare(text, data, "--mono-source", other, "--mono-target", text / "mono.hi")

    def train(name, *flags):
        flags = "--save-dir", tmp_path / name, QUICK, "--max-update 4", *flags
        output = run_command("vmt train", data, *flags).stdout
        assert read_metrics((tmp_path / name / "train.log").read_text())[0]["mono"] > 0
        return output

    output = train("forced", "--mono-ratio 1")
    assert "500 monolingual en" in output and "says little" not in output
    # Version 0.4.0 and fairseq-preprocess store no estimate.
    for name in ("stored", "estimated"):
        output = train(name)
        assert "monolingual en text says little" in output and "hi text says" not in output
        assert "no monolingual en lines, 5000 monolingual hi lines" in output
        manifest = json.loads((data / "vmt.json").read_bytes())
        manifest["details"].pop("relevance", None)
        write_text(data / "vmt.json", json.dumps(manifest))


def test_text_binarized_with_a_smaller_dictionary_is_rejected(data, text, tmp_path):
    prepare(text, tmp_path / "foreign", "--vocab-size 450 --mono-source", text / "mono.en")
    mixed = shutil.copytree(data, tmp_path / "mixed")
    for path in (tmp_path / "foreign").glob("train.en-None.*"):
        shutil.copy(path, mixed)
    error = run_vmt("train", mixed, "--save-dir", tmp_path / "model", ok=False)
    assert "with another dictionary" in error


def test_swapped_files_and_tables_are_rejected(text, tmp_path):
    unnamed = shutil.copy(text / "mono.hi", tmp_path / "news.txt")
    rows = zip(*(read_text_lines(text / f"test.{code}") for code in ("en", "hi")), strict=True)
    table = write_text(tmp_path / "pairs.txt", map("\t".join, rows))
    for path, message in (
        (text / "mono.hi", "Give it to --mono-target"),
        (unnamed, "Give it to --mono-target"),
        (table, "is a table"),
    ):
        assert message in prepare(text, tmp_path / "data", "--mono-source", path, ok=False)


def test_paragraphs_are_split_before_held_out_sentences_are_removed(text, tmp_path):
    sentences = read_text_lines(text / "mono.en")[:200]
    paragraph = " ".join([*sentences, read_text_lines(text / "valid.en")[0]])
    path = write_text(tmp_path / "paragraph", [paragraph])
    output = prepare(text, tmp_path / "data", "--mono-source", path)
    assert "mono en: kept 200, dropped 1 held out" in output
    assert decode_binarized(tmp_path / "data", "train.en-None.en") == sentences
