"""Run the benchmark's commands, accumulate their times, and store their results."""

import json
import os
import subprocess
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock

from vmt_fairseq.file_io import write_atomically
from vmt_fairseq.text.readers import read_lines

type Record = dict[str, Any]  # a JSON object


def run_command(*command: object, env: Mapping[str, str] | None = None) -> str:
    """Run `command`, and return its standard output."""
    return subprocess.check_output(list(map(str, command)), encoding="utf-8", env=env)


def write_lines(path: Path, lines: list[str]) -> None:
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")


@contextmanager
def record_time(time_log: Path) -> Iterator[None]:
    """Append the block's wall and CPU seconds to `time_log`, so that resumed runs accumulate."""
    wall_start, cpu_start = time.monotonic(), sum(os.times()[:4])
    try:
        yield
    finally:
        with time_log.open("a") as file:
            print(time.monotonic() - wall_start, sum(os.times()[:4]) - cpu_start, file=file)


def sum_minutes(*time_logs: Path) -> dict[str, float]:
    rows = [map(float, line.split()) for path in time_logs for line in read_lines(path)]
    wall, cpu = (round(sum(column) / 60, 1) for column in zip(*rows, strict=True))
    return {"wall_minutes": wall, "cpu_minutes": cpu}


def load_records(path: Path) -> dict[str, Record]:
    return json.loads(path.read_text("utf-8")) if path.exists() else {}


def save_record(path: Path, name: str, record: Record, work_directory: Path) -> None:
    """Add `record` to the JSON file `path`, under a lock that concurrent runs share."""
    with filelock.FileLock(work_directory / "results.lock"):
        records = dict(sorted((load_records(path) | {name: record}).items()))
        with write_atomically(path) as file:
            file.write(f"{json.dumps(records, indent=1)}\n".encode())
    print(json.dumps({name: record}, indent=1))
