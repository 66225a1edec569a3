"""No file of a model directory can make `vmt` or `Translator` run code."""

import json
import os
import shutil
from argparse import Namespace

import pytest
import torch
from helpers import ROOT, read_details, run_vmt, write_text

from vmt_fairseq import Refusal, Translator
from vmt_fairseq.training.runner import TrainingCommand, train_model

DATA = ROOT / "tests/stored/format2/data"


@pytest.fixture
def directory(tmp_path):
    return shutil.copytree(ROOT / "tests/stored/format2/model", tmp_path / "model")


@pytest.fixture
def marker(tmp_path):
    """The directory that a payload creates."""
    yield tmp_path / "executed"
    assert not (tmp_path / "executed").exists()


@pytest.fixture
def payload(marker):
    return f"__import__('os').mkdir({str(marker)!r})"


class PicklePayload:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def alter_checkpoint(checkpoint, alteration, payload):
    cfg, fconv = checkpoint["cfg"], {"arch": "fconv", "encoder_layers": payload}
    match alteration:
        case "task and model":
            cfg["task"] = {"_name": "translation", "data": ".", "source_lang": "en"}
            cfg["model"] = {"_name": "fconv", **fconv}
        case "model":
            cfg["model"] = {"_name": "fconv", **fconv}
        case "legacy arguments":
            checkpoint["args"] = Namespace(task="translation", data=".", **fconv)
        case "legacy task":
            cfg["task"]["task"] = "translation"
        case "option type":
            cfg["model"]["encoder_layers"] = payload
        case "interpolation":
            cfg["model"]["latent"] = "${oc.env:HOME}"


@pytest.mark.parametrize(
    "alteration",
    ["task and model", "model", "legacy arguments", "legacy task", "option type", "interpolation"],
)
def test_altered_config_is_rejected_by_every_command(directory, tmp_path, payload, alteration):
    checkpoint = torch.load(directory / "model.pt")
    alter_checkpoint(checkpoint, alteration, payload)
    torch.save(checkpoint, directory / "model.pt")
    source, target = (write_text(tmp_path / name, ["The boy."]) for name in "ab")
    output = tmp_path / "output"
    for command in (
        ("translate", directory, "-s en -t hi", source),
        ("evaluate", directory, "-s en -t hi", source, target),
        ("score", directory, "-s en -t hi", source, target),
        ("mine", directory, "-s en -t hi", source, target),
        ("sample", directory, "-s en -t hi", source),
        ("embed", directory, "--lang en", source, "--output", output),
        ("report", directory, "--output", output),
        ("export", directory, "--destdir", output),
        ("train", DATA, "--init", directory, "--save-dir", output),
    ):
        assert "Nothing in it was run" in run_vmt(*command, ok=False)
    with pytest.raises(Refusal, match="Nothing in it was run"):
        Translator(directory).translate(["The boy."], "en", "hi")


def test_stored_tokenizer_bpe_and_plugin_settings_are_ignored(directory, tmp_path, payload):
    expected = list(Translator(directory, "fairseq").translate(["The boy."], "en", "hi"))
    (plugin := tmp_path / "stored_plugin").mkdir()
    write_text(plugin / "__init__.py", payload)
    checkpoint = torch.load(directory / "model.pt")
    cfg = checkpoint["cfg"]
    cfg["common"]["user_dir"] = str(plugin)
    cfg["bpe"], cfg["tokenizer"] = {"_name": "hf_byte_bpe"}, {"_name": "nltk"}
    cfg["task"] |= {"eval_bleu_detok": "nltk", "eval_bleu_args": payload}
    cfg["model"]["encoder_xformers_att_config"] = payload
    torch.save(checkpoint, directory / "model.pt")
    assert list(Translator(directory).translate(["The boy."], "en", "hi")) == expected


@pytest.mark.parametrize(
    "flags",
    [
        "--optimizer adam --adam-betas",
        "--user-dir",
        "-a fconv --encoder-layers",
        "--arch fconv --encoder-layers",
    ],
)
def test_resuming_rejects_stored_flags_that_run_code(tmp_path, payload, flags):
    directory = shutil.copytree(ROOT / "tests/stored/format2_interrupted/model", tmp_path / "model")
    manifest = json.loads((directory / "vmt.json").read_bytes())
    user_flags = read_details(directory)["request"]["flags"]
    manifest["details"]["flags"][-len(user_flags) : 0] = [*flags.split(), payload]
    write_text(directory / "vmt.json", json.dumps(manifest))
    with pytest.raises(Refusal, match=r"Nothing .*was run"):
        train_model(TrainingCommand(str(DATA), directory, None, None, user_flags), print, 0)


@pytest.mark.parametrize("damage", ["truncated", "empty", "pickled"])
def test_damaged_checkpoint_is_rejected(directory, tmp_path, marker, damage):
    path = directory / "model.pt"
    if damage == "pickled":
        torch.save({**torch.load(path), "extra": PicklePayload(marker)}, path)
    else:
        path.write_bytes(path.read_bytes()[: 50_000 if damage == "truncated" else 0])
    source = write_text(tmp_path / "input", ["The boy."])
    error = run_vmt("translate", directory, "-s en -t hi", source, ok=False)
    assert "not a complete Fairseq checkpoint" in error
