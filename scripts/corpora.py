"""Build the benchmark's corpora from copies of the upstream data. See docs/results.md."""

import random
import runpy
from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from run_records import run_command, write_lines

from vmt_fairseq.scoring import CorpusScores, compute_scores
from vmt_fairseq.text.bitext import read_aligned_lines
from vmt_fairseq.text.readers import read_lines

ROOT = Path(__file__).resolve().parent.parent
SPLITS = ("train", "valid", "test")
_MULTI30K_EXAMPLE = str(ROOT / "examples/multi30k/build.py")

type Files = dict[str, list[str]]  # lines by file name, such as train.en or mono.de
type CorpusBuilder = Callable[[Path], Files]


class PreparedCorpus(NamedTuple):
    text_directory: Path
    data_directory: Path
    languages: tuple[str, str]
    is_tokenized: bool

    def get_path(self, split: str, language: str) -> Path:
        return self.text_directory / f"{split}.{language}"

    def read_split(self, split: str, language: str) -> list[str]:
        return list(read_lines(self.get_path(split, language)))

    def compute_scores(self, hypotheses: list[str], split: str, target: str) -> CorpusScores:
        return compute_scores(hypotheses, self.read_split(split, target), target, self.is_tokenized)


def _unzip_splits(languages: Sequence[str], **splits: Sequence[Sequence[str]]) -> Files:
    return {
        f"{name}.{language}": [pair[index] for pair in pairs]
        for name, pairs in splits.items()
        for index, language in enumerate(languages)
    }


def _exclude_files(builder: CorpusBuilder, prefix: str) -> CorpusBuilder:
    return lambda corpora: {
        name: lines for name, lines in builder(corpora).items() if not name.startswith(prefix)
    }


def _read_sorbian_pairs(corpora: Path, stem: str) -> list[Sequence[str]]:
    return list(read_aligned_lines(*(corpora / f"sorbian/{stem}.{code}" for code in ("de", "dsb"))))


def _read_tatoeba_pairs(corpora: Path, name: str) -> list[list[str]]:
    return [line.split("\t")[:2] for line in read_lines(corpora / f"tatoeba/{name}.txt")]


def build_multi30k(corpora: Path) -> Files:
    with TemporaryDirectory() as directory:
        runpy.run_path(_MULTI30K_EXAMPLE)["build_benchmark"](corpora / "multi30k", Path(directory))
        return {path.name: list(read_lines(path)) for path in Path(directory).iterdir()}


def build_tokenized_multi30k(corpora: Path) -> Files:
    """All 29,000 pairs, lowercased, then normalized and tokenized with the Moses rules."""
    from sacremoses import MosesPunctNormalizer, MosesTokenizer

    files, read_upstream_file = {}, runpy.run_path(_MULTI30K_EXAMPLE)["read_upstream_file"]
    for language in ("en", "de"):
        normalizer, tokenizer = MosesPunctNormalizer(language), MosesTokenizer(language)
        for split, stem in zip(SPLITS, ("train", "val", "test_2016_flickr"), strict=True):
            lines = read_upstream_file(corpora / "multi30k", f"task1/{stem}.{language}", False)
            files[f"{split}.{language}"] = [
                tokenizer.tokenize(normalizer.normalize(line.lower()), return_str=True)
                for line in lines
            ]
    return files


def build_out_of_domain(corpora: Path) -> Files:
    """The Multi30k bitext, with Tatoeba's English and German news and literature."""
    english = sorted({pair[0] for pair in _read_tatoeba_pairs(corpora, "spa")})
    return {
        **build_multi30k(corpora),
        "mono.en": random.Random(0).sample(english, 60_000),
        "mono.de": [pair[0] for pair in _read_sorbian_pairs(corpora, "40194_train_dsb_de")],
    }


def build_sorbian(corpora: Path) -> Files:
    """10,000 shuffled pairs. The other pairs give German text; `valid` is split by line parity."""
    pairs = _read_sorbian_pairs(corpora, "40194_train_dsb_de")
    held_out = _read_sorbian_pairs(corpora, "valid")
    random.Random(0).shuffle(pairs)
    splits = {"train": pairs[:10_000], "valid": held_out[::2], "test": held_out[1::2]}
    names = ("66408_DSB_monolingual.txt", "8815_DSB_wikipedia_2021.txt")
    return {
        **_unzip_splits(("de", "dsb"), **splits),
        "mono.de": [german for german, _ in pairs[10_000:]],
        "mono.dsb": [line for name in names for line in read_lines(corpora / "sorbian" / name)],
    }


def build_japanese(corpora: Path) -> Files:
    """One pair per English sentence. The pairs outside the splits alternately give one language."""
    pairs = _read_tatoeba_pairs(corpora, "jpn")
    random.Random(0).shuffle(pairs)
    pairs = list({pair[0]: pair for pair in pairs}.values())
    random.Random(0).shuffle(pairs)
    splits = {"train": pairs[:5000], "valid": pairs[5000:6000], "test": pairs[6000:7000]}
    return {
        **_unzip_splits(("en", "ja"), **splits),
        "mono.en": [english for english, _ in pairs[7000::2]],
        "mono.ja": [japanese for _, japanese in pairs[7001::2]],
    }


CORPORA: dict[str, tuple[CorpusBuilder, tuple[str, str]]] = {
    "multi30k-5k": (build_multi30k, ("en", "de")),
    "multi30k-5k-bitext": (_exclude_files(build_multi30k, "mono"), ("en", "de")),
    "multi30k-5k-one-language": (_exclude_files(build_multi30k, "mono.en"), ("en", "de")),
    "multi30k-5k-other-domain": (build_out_of_domain, ("en", "de")),
    "multi30k-tokenised": (build_tokenized_multi30k, ("en", "de")),
    "sorbian-10k": (build_sorbian, ("de", "dsb")),
    "sorbian-10k-bitext": (_exclude_files(build_sorbian, "mono"), ("de", "dsb")),
    "tatoeba-ja-5k": (build_japanese, ("en", "ja")),
}


def open_corpus(name: str, work_directory: Path) -> PreparedCorpus:
    (builder, languages), directory = CORPORA[name], work_directory / name
    is_tokenized = builder is build_tokenized_multi30k
    return PreparedCorpus(directory / "text", directory / "data", languages, is_tokenized)


def prepare_corpus(name: str, corpora: Path, work_directory: Path) -> PreparedCorpus:
    """Write the text of the corpus `name` and run `vmt prepare`, unless that has been done."""
    corpus = open_corpus(name, work_directory)
    if corpus.data_directory.exists():
        return corpus
    corpus.text_directory.mkdir(parents=True, exist_ok=True)
    for file_name, lines in CORPORA[name][0](corpora).items():
        write_lines(corpus.text_directory / file_name, lines)
    source, target = corpus.languages
    flags: list[str | Path] = ["-s", source, "-t", target, "--destdir", corpus.data_directory]
    for split in SPLITS:
        flags += [f"--{split}", corpus.get_path(split, source), corpus.get_path(split, target)]
    for role, language in (("source", source), ("target", target)):
        if (path := corpus.get_path("mono", language)).exists():
            flags += [f"--mono-{role}", path]
    run_command("vmt", "prepare", *flags)
    return corpus
