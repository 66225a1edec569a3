"""Run the real commands, and read what they write."""

import contextlib
import io
import json
import subprocess
import time
from pathlib import Path

from vmt_fairseq.training_log import parse_log

ROOT = Path(__file__).parent.parent
TASK = "--user-dir vmt_fairseq --task variational_translation"
SMALL = "--encoder-embed-dim 32 --encoder-ffn-embed-dim 128 --encoder-layers 1 --decoder-layers 1"
TRAIN = (
    f"{TASK} --criterion variational_elbo --optimizer muon --lr-scheduler decay_to_zero "
    "--warmup-updates 5 --max-tokens 150 --max-tokens-valid 4000 --no-epoch-checkpoints "
    "--log-format json --log-interval 1"
)
TINY = f"--arch vae_seq2seq_tiny {SMALL}"
QUICK = f"{SMALL} --max-tokens 100 --impute-interval 4"


def split_arguments(parts):
    """Split strings at spaces. Paths, and strings in a list, stay whole."""
    nested = ([p] if isinstance(p, Path) else p.split() if isinstance(p, str) else p for p in parts)
    return [str(argument) for part in nested for argument in part]


def run_command(*parts, ok=True, **options):
    result = subprocess.run(
        split_arguments(parts), capture_output=True, encoding="utf-8", timeout=600, **options
    )
    assert (result.returncode == 0) == ok, result.stdout[-2000:] + result.stderr[-4000:]
    return result


def run_rejected(*parts, **options):
    """Return the error output of a command that must fail without a traceback."""
    error = run_command(*parts, ok=False, **options).stderr
    assert "Traceback" not in error, error
    return error


def run_vmt(*parts, ok=True):
    """Run `vmt` in this process, which saves importing torch. Return its output, or its error."""
    from vmt_fairseq.cli import main

    output, error = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(output), contextlib.redirect_stderr(error):
        status = main(split_arguments(parts))
    assert status == (0 if ok else 1), error.getvalue()
    if not ok:
        assert not output.getvalue() and error.getvalue().count("\n") == 1
    return output.getvalue() if ok else error.getvalue()


def run_fairseq_train(data, save_directory, *flags, **options):
    command = "fairseq-train", data, TRAIN, "--save-dir", save_directory, *flags
    return run_command(*command, **options).stdout


def wait_until_logged(process, log_path, update):
    """Block until the running `process` has logged an update of at least `update`."""
    while not log_path.exists() or not any(
        step["num_updates"] >= update for step in read_metrics(log_path.read_text("utf-8"))
    ):
        assert process.poll() is None
        time.sleep(0.01)


def read_metrics(log, tag="train_inner"):
    return parse_log(log, tag)


def read_details(directory):
    return json.loads((directory / "vmt.json").read_bytes())["details"]


def parse_generate_output(output, kind="D"):
    """Return the last field of fairseq-generate's lines of one `kind`, in input order."""
    rows = [line.split("\t") for line in output.splitlines() if line.startswith(f"{kind}-")]
    return [row[-1] for row in sorted(rows, key=lambda row: int(row[0][2:]))]


def read_text_lines(path):
    return path.read_text(encoding="utf-8").split("\n")[:-1]


def write_text(path, content, encoding="utf-8"):
    """Write a string, or an iterable of lines."""
    text = content if isinstance(content, str) else "".join(f"{line}\n" for line in content)
    path.write_bytes(text.encode(encoding))
    return path


def load_weights(checkpoint):
    import torch

    return torch.load(checkpoint, weights_only=True)["model"]


def assert_same_weights(first, second, tolerance=0.0):
    import torch

    torch.testing.assert_close(load_weights(first), load_weights(second), atol=tolerance, rtol=0)


def decode_binarized(directory, prefix):
    """Return the sentences of one binarized corpus side, such as `train.en-de.en`."""
    from fairseq.data import Dictionary, data_utils

    from vmt_fairseq.text.tokenizer import SubwordTokenizer

    language = prefix.rpartition(".")[2]
    dictionary = Dictionary.load(str(directory / f"dict.{language}.txt"))
    tokenizer = SubwordTokenizer.load(directory)
    dataset = data_utils.load_indexed_dataset(str(directory / prefix))
    sentences = (dictionary.string(dataset[index]).split() for index in range(len(dataset)))
    return [tokenizer.decode(subwords, language) for subwords in sentences]
