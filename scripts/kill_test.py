"""Send SIGKILL to `vmt train` and `fairseq-train` at random times, and verify the resumed runs.

Each command is restarted until it finishes. Its final weights must be bit-identical to those of
an uninterrupted run.
"""

import argparse
import random
import subprocess
import tempfile
import time
from pathlib import Path

import torch

COMMON_FLAGS = (
    "--arch vae_seq2seq_tiny --encoder-embed-dim 32 --encoder-layers 1 --decoder-layers 1 "
    "--max-tokens 100 --max-update 400 --impute-interval 7 --precision fp32"
)
# Each command's own flags, and the path of its last checkpoint below --save-dir.
COMMANDS = {
    "vmt train": ("", "checkpoints/checkpoint_last.pt"),
    "fairseq-train": (
        "--user-dir vmt_fairseq --task variational_translation --criterion variational_elbo "
        "--optimizer muon --lr-scheduler decay_to_zero --save-interval-updates 1 "
        "--keep-interval-updates 1 --no-epoch-checkpoints --disable-validation",
        "checkpoint_last.pt",
    ),
}


def verify_resuming(command: str, data: Path, kill_count: int, directory: Path) -> None:
    flags, checkpoint_name = COMMANDS[command]
    expected_path, actual_path = (directory / run / checkpoint_name for run in ("intact", "killed"))

    def start_run(name: str) -> subprocess.Popen[bytes]:
        arguments = [data, *f"{COMMON_FLAGS} {flags}".split(), "--save-dir", directory / name]
        return subprocess.Popen(
            [*command.split(), *arguments], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )

    def get_modification_time() -> int:
        return actual_path.stat().st_mtime_ns if actual_path.exists() else 0

    assert start_run("intact").wait() == 0, "the uninterrupted run failed"
    rng, saved_updates = random.Random(0), []
    for index in range(kill_count):
        previous_time, process = get_modification_time(), start_run("killed")
        # Every third kill is during start-up; the others follow a new checkpoint.
        while index % 3 and get_modification_time() == previous_time and process.poll() is None:
            time.sleep(0.01)
        time.sleep(rng.uniform(0, 0.8 if index % 3 else 4))
        assert process.poll() is None, f"a restart failed, or --kills {kill_count} is too many"
        process.kill()
        process.wait()
        checkpoint = torch.load(actual_path) if actual_path.exists() else None
        saved_updates.append(
            checkpoint["optimizer_history"][-1]["num_updates"] if checkpoint else 0
        )
    assert start_run("killed").wait() == 0, "the last restart failed"
    actual, expected = (torch.load(path)["model"] for path in (actual_path, expected_path))
    torch.testing.assert_close(actual, expected, atol=0, rtol=0)
    print(f"{command}: identical weights after {kill_count} kills, at updates {saved_updates}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a small data directory with monolingual text")
    parser.add_argument("--kills", type=int, default=10, help="number of kills per command")
    args = parser.parse_args()
    for command in COMMANDS:
        with tempfile.TemporaryDirectory() as directory:
            verify_resuming(command, args.data, args.kills, Path(directory))


if __name__ == "__main__":
    main()
