import os
import signal
import sys
from pathlib import Path

# Two test workers share the machine.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"

import filelock
import pytest
from helpers import ROOT, SMALL, run_command, run_vmt

# A shell's background job ignores SIGINT, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def build_once(tmp_path_factory):
    """Returns `get_directory(name, build)`, which calls `build(directory)` once for all workers."""
    root = tmp_path_factory.getbasetemp()
    root = root.parent if "PYTEST_XDIST_WORKER" in os.environ else root

    def get_directory(name, build):
        with filelock.FileLock(root / f"{name}.lock"):
            if not (root / f"{name}.done").exists():
                build(root / name)
                (root / f"{name}.done").touch()
        return root / name

    return get_directory


@pytest.fixture(scope="session")
def text(build_once):
    """The quickstart's synthetic English-Hindi corpus."""
    script = ROOT / "examples/quickstart/make_corpus.py"
    return build_once("text", lambda directory: run_command([sys.executable], script, directory))


@pytest.fixture(scope="session")
def data(build_once, text):
    inputs = ["--mono-source", text / "mono.en", "--mono-target", text / "mono.hi"]
    for split in ("train", "valid", "test"):
        inputs += [f"--{split}", text / f"{split}.en", text / f"{split}.hi"]
    command = "prepare -s en -t hi --vocab-size 600", *inputs, "--destdir"
    return build_once("data", lambda directory: run_vmt(*command, directory))


@pytest.fixture(scope="session")
def model(build_once, data):
    """A model directory that has learned both directions."""
    flags = "--max-update 600 --max-tokens 400 --mono-ratio 0.5 --encoder-embed-dim 64"
    command = "vmt train", data, SMALL, flags, "--save-dir"
    return build_once("model", lambda directory: run_command(*command, directory))


@pytest.fixture(scope="session")
def sentence_model(build_once, data):
    flags = "--arch vae_seq2seq_sentence --latent-vectors 4 --max-update 200 --max-tokens 300"
    command = "vmt train", data, SMALL, flags, "--mono-ratio 0 --save-dir"
    return build_once("sentence_model", lambda directory: run_command(*command, directory))
