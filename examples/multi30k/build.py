"""Build the multi30k-5k benchmark from Multi30k (Elliott, Frank, Sima'an and Specia 2016).

Multi30k is for non-commercial research and education. Of its 29,000 images, shuffled with seed 0,
5,000 give the bitext, the next 12,000 give English captions, and the last 12,000 German ones.
So no image is described in two of the three corpora.
"""

import argparse
import random
import urllib.request
from pathlib import Path

from vmt_fairseq import Refusal
from vmt_fairseq.text.readers import read_lines

UPSTREAM_URL = "https://raw.githubusercontent.com/multi30k/dataset/a3d2e0d"


def read_upstream_file(upstream: Path, name: str, download: bool) -> list[str]:
    task, stem = name.split("/")
    relative_path = f"data/{task}/raw/{stem}.gz"
    path = upstream / relative_path
    if download and not path.exists():
        try:
            with urllib.request.urlopen(f"{UPSTREAM_URL}/{relative_path}", timeout=60) as response:
                content = response.read()
        except OSError as error:
            raise Refusal(f"cannot download {relative_path}: {error}. Give --upstream.") from None
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    return [line.strip() for line in read_lines(path)]


def build_benchmark(upstream: Path, directory: Path, download: bool = False) -> None:
    images = list(range(29_000))
    random.Random(0).shuffle(images)
    captions = {
        "en": (images[5000:17_000], [f"task2/train.{n}.en" for n in range(1, 6)]),
        "de": (images[17_000:], ["task1/train.de", *(f"task2/train.{n}.de" for n in range(2, 6))]),
    }
    for language, (image_indices, sources) in captions.items():
        train = read_upstream_file(upstream, f"task1/train.{language}", download)
        splits = {
            "train": [train[image] for image in images[:5000]],
            "valid": read_upstream_file(upstream, f"task1/val.{language}", download),
            "test": read_upstream_file(upstream, f"task1/test_2016_flickr.{language}", download),
        }
        held_out = {"", *splits["valid"], *splits["test"]}
        files = [read_upstream_file(upstream, name, download) for name in sources]
        lines = (file[image] for image in image_indices for file in files)
        splits["mono"] = [line for line in lines if line not in held_out]
        directory.mkdir(parents=True, exist_ok=True)
        for name, sentences in splits.items():
            (directory / f"{name}.{language}").write_text(
                "\n".join(sentences) + "\n", encoding="utf-8"
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path, help="where to write the benchmark")
    parser.add_argument("--upstream", type=Path, help="a copy of the dataset (default: download)")
    args = parser.parse_args()
    try:
        upstream = args.upstream or args.output_directory / "upstream"
        build_benchmark(upstream, args.output_directory, download=not args.upstream)
    except Refusal as error:
        parser.exit(1, f"error: {error}\n")
