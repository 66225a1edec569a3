"""Files written by a released version keep loading, with the same output. Never edit them."""

import json
import shutil

import pytest
import torch
from helpers import (
    ROOT,
    TASK,
    decode_binarized,
    parse_generate_output,
    read_details,
    read_metrics,
    run_command,
    run_vmt,
    write_text,
)
from sacrebleu import corpus_chrf

from vmt_fairseq.text.manifest import FORMAT_VERSION
from vmt_fairseq.text.validation_split import TrainingFilter, hash_pairs

STORED = ROOT / "tests/stored"
FORMATS = [f"format{version}" for version in range(1, FORMAT_VERSION + 1)]
RAW_TEXT_VARIANTS = ["format2_sentence_latent", "format2_lstm", "format2_separate_networks"]
VARIANTS = [*RAW_TEXT_VARIANTS, "format2_separate_dictionaries"]
DIRECTIONS = [("en", "hi"), ("hi", "en")]


@pytest.fixture
def directory(name, tmp_path):
    """A copy of the fixture `name`. One without prepared data was trained on that of format2."""
    copy = shutil.copytree(STORED / name, tmp_path / "stored")
    if not (copy / "data").exists():
        shutil.copytree(STORED / "format2/data", copy / "data")
    return copy


@pytest.fixture
def expected(directory):
    return json.loads((directory / "expected.json").read_bytes())


@pytest.mark.parametrize("name", [*FORMATS, *RAW_TEXT_VARIANTS, "format2_training_filter"])
def test_model_directory_gives_its_recorded_translations(directory, expected):
    for source, target in DIRECTIONS:
        sentences = write_text(directory / "input", expected["text"][source])
        flags = directory / "model", f"-s {source} -t {target}", sentences
        recorded = expected["translations"][target]
        assert run_vmt("translate", *flags, "--engine fairseq").splitlines() == recorded
        translations = run_vmt("translate", *flags).splitlines()
        if "eight_bits" in expected:  # int8 rounding depends on the processor.
            assert corpus_chrf(translations, [expected["eight_bits"][target]]).score > 80
        else:
            assert translations == recorded


@pytest.mark.parametrize("name", FORMATS)
def test_prepared_data_and_checkpoint_give_their_recorded_output(directory, expected):
    assert decode_binarized(directory / "data", "test.en-hi.hi") == expected["text"]["hi"]
    output = run_command(
        "fairseq-generate data", TASK, "--path checkpoint_last.pt", cwd=directory
    ).stdout
    assert parse_generate_output(output) == expected["checkpoint"]


@pytest.mark.parametrize("name", VARIANTS)
def test_checkpoint_of_each_variant_gives_its_recorded_output(directory, expected):
    for source, target in DIRECTIONS:
        flags = f"-s {source} -t {target} --path checkpoint_last.pt"
        output = run_command("fairseq-generate data", TASK, flags, cwd=directory).stdout
        assert parse_generate_output(output) == expected["checkpoint"][target]


@pytest.mark.parametrize("name", FORMATS + VARIANTS)
def test_checkpoint_resumes_with_its_pending_back_translations(directory):
    details, checkpoint = read_details(directory / "model"), directory / "checkpoint_last.pt"
    before = torch.load(checkpoint)["task_state"]["imputer"]
    next_update = details["updates"] + 1
    flags = f"--user-dir vmt_fairseq --save-dir . --max-update {next_update} --log-interval 1"
    [step] = read_metrics(
        run_command("fairseq-train data", details["flags"], flags, cwd=directory).stdout
    )
    assert step["num_updates"] == next_update and step["tr"] < 2 and step["imputed"] > 0
    after = torch.load(checkpoint)["task_state"]["imputer"]
    assert after["drawn"] == before["drawn"] and after["pending"][0]
    torch.testing.assert_close(after["pending"], [before["pending"][0][:-1]], atol=0, rtol=0)


@pytest.mark.parametrize("name", ["format2_interrupted"])
def test_interrupted_run_resumes_with_its_original_command(directory):
    flags = read_details(directory / "model")["request"]["flags"]
    assert "resuming" in run_command("vmt train data --save-dir model", flags, cwd=directory).stdout
    updates = [
        step["num_updates"] for step in read_metrics((directory / "model/train.log").read_text())
    ]
    assert (updates[0], updates[-1]) == (88, 100)
    assert read_details(directory / "model")["finished"]


@pytest.mark.parametrize("name", ["format2_training_filter"])
def test_stored_hashes_still_identify_the_training_data(directory):
    flags = read_details(directory / "model")["request"]["flags"]
    output = run_command("vmt train data --save-dir model", flags, cwd=directory).stdout
    assert "already trained" in output
    training_filter = TrainingFilter.load(directory / "model")
    for split, is_trained in (("train", True), ("test", False)):
        sides = (decode_binarized(directory / "data", f"{split}.en-hi.{c}") for c in ("en", "hi"))
        hashes = hash_pairs(zip(*sides, strict=True), ("en", "hi"))
        assert set(training_filter.contains(hashes)) == {is_trained}


@pytest.mark.parametrize("name", FORMATS)
def test_model_is_exported_and_fine_tuned_with_its_own_position_encoding(directory, expected):
    run_vmt("export", directory / "model", "--destdir", directory / "export")
    run_command(
        "vmt train data --save-dir next --init model --max-update 2 --lr 1e-9", cwd=directory
    )
    sentences = write_text(directory / "input", expected["text"]["en"])
    for model, engine in (("export", "auto"), ("next", "fairseq")):
        output = run_vmt("translate", directory / model, "-s en -t hi --engine", engine, sentences)
        assert output.splitlines() == expected["translations"]["hi"]


@pytest.mark.parametrize("name", ["format1"])
def test_later_format_is_rejected(directory):
    manifest = json.loads((directory / "model/vmt.json").read_bytes())
    write_text(
        directory / "model/vmt.json",
        json.dumps({**manifest, "format": FORMAT_VERSION + 1, "new": 0}),
    )
    assert "Upgrade" in run_vmt("translate", directory / "model", "-s en -t hi", ok=False)
