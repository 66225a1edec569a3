"""Files as users save them give the same result as clean ones, or an error that names the cause."""

import bz2
import csv
import gzip
import io
import lzma
import os
import random
import re
import unicodedata

import openpyxl
import pytest
from helpers import decode_binarized, read_text_lines, run_command, run_vmt, write_text

from vmt_fairseq.text.bitext import read_bitext
from vmt_fairseq.text.indexed_dataset import IndexedDatasetWriter
from vmt_fairseq.text.normalization import normalize_text
from vmt_fairseq.text.records import InputReport
from vmt_fairseq.text.tokenizer import SubwordTokenizer, train_sentencepiece

PAIRS = [
    ("A café, at last.", "Endlich ein Café."),
    ('"Stop," he said.', '"Halt", sagte er.'),
    ("One; two.", "Eins; zwei."),
    ("I speak English.", "Ich spreche Deutsch."),
    ("The road is long.", "Die Straße ist lang."),
]
EN, DE = (list(side) for side in zip(*PAIRS, strict=True))
VARIATIONS = {
    "bom": lambda text, rng: "\ufeff" + text.lstrip("\ufeff"),
    "crlf": lambda text, rng: re.sub("\r?\n", "\r\n", text),
    "mixed": lambda text, rng: text.replace("\n", "\r\n", 2),
    "no final newline": lambda text, rng: text.rstrip("\r\n"),
    "blank end": lambda text, rng: text + "\n" * rng.randint(1, 3) + " \n",
    "trailing spaces": lambda text, rng: text.replace(".", ". "),
    "decomposed": lambda text, rng: unicodedata.normalize("NFD", text),
    "no-break spaces": lambda text, rng: text.replace(" ", "\u00a0", 3),
    "other breaks": lambda text, rng: text.replace(" ", rng.choice("\r\x0b\x0c\x85\u2028"), 2),
}
COMPRESSORS = {"": bytes, ".gz": gzip.compress, ".bz2": bz2.compress, ".xz": lzma.compress}


def read_pairs(*paths, columns=None, encoding="utf-8"):
    return [
        record.sentences
        for record in read_bitext("--train", paths, ["en", "de"], columns, encoding, InputReport())
    ]


def run_prepare(directory, *flags, ok=True):
    valid = write_text(directory / "v.tsv", "Good night.\tGute Nacht.\n")
    has_valid = any(flag == "--valid" for flag in flags)
    return run_vmt(
        "prepare -s en -t de --destdir",
        directory / "out",
        *flags,
        [] if has_valid else ["--valid", valid],
        ok=ok,
    )


def write_bitext(directory, en=EN, de=DE, encoding="utf-8"):
    return [
        "--train",
        write_text(directory / "a.en", en, encoding),
        write_text(directory / "a.de", de, encoding),
    ]


def read_training_pairs(directory):
    sides = (decode_binarized(directory / "out", f"train.en-de.{code}") for code in ("en", "de"))
    return list(zip(*sides, strict=True))


def format_csv(rows, **options):
    text = io.StringIO()
    csv.writer(text, **options).writerows(rows)
    return text.getvalue()


@pytest.mark.parametrize("seed", range(60))
def test_pairs_stay_aligned_under_any_combination_of_variations(tmp_path, seed):
    rng, paths = random.Random(seed), []
    for name, side in (("my text ü", EN), ("текст", DE)):
        text = "".join(f"{line}\n" for line in side)
        for variation in rng.sample(list(VARIATIONS), rng.randint(1, 4)):
            text = VARIATIONS[variation](text, rng)
        suffix = rng.choice(list(COMPRESSORS))
        paths.append(tmp_path / f"{name}{suffix}")
        paths[-1].write_bytes(COMPRESSORS[suffix](text.encode()))
    assert read_pairs(*paths) == PAIRS


def test_only_a_line_feed_ends_a_line(tmp_path):
    _, *paths = write_bitext(tmp_path, ["a\rb", "x", "y"], ["p", "q", "c\rd"])
    assert read_pairs(*paths) == [("a b", "p"), ("x", "q"), ("y", "c d")]


@pytest.mark.parametrize("suffix", ["", "\r", "\r\n"])
def test_file_with_only_carriage_returns_is_read_whole(tmp_path, suffix):
    _, *paths = write_bitext(tmp_path, "\r".join(EN) + suffix, DE)
    assert read_pairs(*paths) == PAIRS


TSV = "".join(f"{en}\t{de}\n" for en, de in PAIRS)
MULTILINE_PAIRS = [(en.replace(" ", "\n", 1), de) for en, de in PAIRS]
TABLES = {
    "plain.tsv": TSV,
    "third column.txt": TSV.replace("\n", "\tCC-BY\n", 2),
    "header.tsv": "EN\tDE\n" + TSV,
    "empty rows.tsv": "\n\t\n" + TSV.replace("\n", "\n\t\n"),
    "quoted.tsv": format_csv(PAIRS, delimiter="\t", quoting=csv.QUOTE_ALL),
    "spreadsheet.tsv": format_csv(MULTILINE_PAIRS, delimiter="\t"),
    "tab in a cell.tsv": format_csv(
        [(e.replace(" ", "\t", 1), d) for e, d in PAIRS], delimiter="\t"
    ),
    "comma.csv": format_csv(PAIRS),
    "semicolon.csv": format_csv(PAIRS, delimiter=";"),
    "line break.csv": format_csv([("source", "target"), *MULTILINE_PAIRS], quoting=csv.QUOTE_ALL),
    "reordered.csv": format_csv(
        [("id", "German", "note", "English")]
        + [(i, de, "", en) for i, (en, de) in enumerate(PAIRS)]
    ),
    "title.csv": "\ufeffMy corpus, 2026;\n\nEnglisch;Deutsch\n" + format_csv(PAIRS, delimiter=";"),
    "regions.csv": format_csv([("text_de", "en-US")] + [pair[::-1] for pair in PAIRS]),
}


@pytest.mark.parametrize("name", TABLES)
def test_table_gives_the_pairs_of_the_clean_files(tmp_path, name):
    assert read_pairs(write_text(tmp_path / name, TABLES[name])) == PAIRS


def test_quotes_that_open_tsv_sentences_are_text(tmp_path):
    rows = [('"Hello', "Hallo"), ('Bye"', "Tschüss"), ('"Yes."', '"Ja."'), ("No.", "Nein.")]
    assert read_pairs(write_text(tmp_path / "a.tsv", ["\t".join(row) for row in rows])) == rows
    assert (
        read_pairs(write_text(tmp_path / "b.tsv", ["\t".join(row) for row in rows[2:]])) == rows[2:]
    )


def test_workbook_gives_the_pairs_of_the_clean_files(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet("pairs")
    for row in [
        ["Title"],
        [],
        ["no.", "de", "en"],
        *([i, de, en] for i, (en, de) in enumerate(MULTILINE_PAIRS)),
    ]:
        sheet.append(row)
    book.save(tmp_path / "a.xlsx")
    assert read_pairs(tmp_path / "a.xlsx") == PAIRS


def test_columns_are_selected_by_name_or_number(tmp_path):
    rows = [(i, de, en) for i, (en, de) in enumerate(PAIRS)]
    assert read_pairs(write_text(tmp_path / "a.csv", format_csv(rows)), columns=["3", "2"]) == PAIRS
    named = write_text(tmp_path / "b.csv", format_csv([("key", "Left", "Right"), *rows]))
    assert read_pairs(named, columns=["right", "left"]) == PAIRS


@pytest.mark.parametrize(
    "content",
    [
        format_csv((i, *pair) for i, pair in enumerate(PAIRS)),
        format_csv([("en", "fr"), *PAIRS]),
        format_csv([("en", "de", "de"), *((*pair, "x") for pair in PAIRS)]),
        "en,de\nYes,Ja\nWell, no,Nun ja\n",
        "a,b;c\nd,e;f\n",
        "Just one column.\nAnd another line.\n",
    ],
)
def test_ambiguous_table_is_rejected(tmp_path, content):
    assert "--columns" in run_prepare(
        tmp_path, "--train", write_text(tmp_path / "a.csv", content), ok=False
    )


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_other_encoding_requires_the_encoding_option(tmp_path, encoding):
    files = write_bitext(tmp_path, encoding=encoding)
    message = run_prepare(tmp_path, *files, ok=False)
    assert "a.en, line 1" in message and "--encoding" in message
    assert read_pairs(*files[1:], encoding=encoding) == PAIRS


@pytest.mark.parametrize(
    ("en", "de", "message"),
    [
        (EN, DE[:4], r"has 5 lines but .* has 4"),
        ("", "", "is empty"),
        (["a", "", "..."], ["", "b", "c"], "no train pair is left"),
        ([*EN[:4], ""], DE, r"has 4 lines but .* has 5"),
        (["Good night."], ["Gute Nacht."], "also validation or test text"),
    ],
)
def test_invalid_files_are_rejected_without_output(tmp_path, en, de, message):
    assert re.search(message, run_prepare(tmp_path, *write_bitext(tmp_path, en, de), ok=False))
    assert {path.name for path in tmp_path.iterdir()} == {"a.en", "a.de", "v.tsv"}


def test_missing_swapped_and_damaged_files_are_rejected(tmp_path):
    _, en, de = write_bitext(tmp_path)
    assert "no such file" in run_prepare(tmp_path, "--train", en, tmp_path / "gone", ok=False)
    assert "give the en file" in run_prepare(tmp_path, "--train", de, en, ok=False)
    (truncated := tmp_path / "cut.gz").write_bytes(gzip.compress(de.read_bytes())[:-12])
    assert "cannot read" in run_prepare(tmp_path, "--train", en, truncated, ok=False)
    empty = write_text(tmp_path / "mono", "\n")
    assert "is empty" in run_prepare(tmp_path, "--train", en, de, "--mono-source", empty, ok=False)


def test_output_directory_with_other_data_is_not_modified(tmp_path):
    (tmp_path / "out").mkdir()
    existing = write_text(tmp_path / "out/dict.en.txt", ["mine"])
    assert "other data" in run_prepare(tmp_path, *write_bitext(tmp_path), ok=False)
    assert read_text_lines(existing) == ["mine"]


def test_empty_long_and_held_out_sentences_are_dropped_and_counted(tmp_path):
    en = [*EN, "", "Lonely.", "word " * 300, "x" * 9000, "Good night."]
    de = [*DE, "Allein.", "\u200b", "Wort", "y", "Schlaf gut."]
    mono = write_text(tmp_path / "mono", ["Gute Nacht.", "", "Guten Tag."])
    summary = run_prepare(tmp_path, *write_bitext(tmp_path, en, de), "--mono-target", mono)
    assert "train: kept 5, dropped 2 empty, 2 too long, 1 held out" in summary
    assert "mono de: kept 1, dropped 1 held out" in summary
    assert f"  en: {EN[0]}\n  de: {DE[0]}" in summary
    assert read_training_pairs(tmp_path) == PAIRS
    assert decode_binarized(tmp_path / "out", "train.de-None.de") == ["Guten Tag."]


def test_validation_pairs_are_held_out_when_none_are_given(tmp_path):
    en, de = ([f"{word} {number}" for number in range(50)] for word in ("Line", "Zeile"))
    run_vmt("prepare -s en -t de --destdir", tmp_path / "out", *write_bitext(tmp_path, en, de))
    valid = decode_binarized(tmp_path / "out", "valid.en-de.en")
    assert 2 <= len(valid) <= 6
    assert sorted(valid + [source for source, _ in read_training_pairs(tmp_path)]) == sorted(en)


UNUSUAL_TEXTS = [
    "ŋ once",
    "क्या हुआ?",
    "می\u200cخواهم क्\u200dष",
    "12 m² … ﬁ",
    "これはペンです。",
    "<pad> </s> <s> <unk> <0x41> #fairseq:overwrite",
    "".join(map(chr, range(0x4E00, 0x4E00 + 200))),
    "👩\u200d👧",
]


def test_encoding_and_decoding_is_lossless(tmp_path):
    other = [f"Satz {number}" for number in range(len(UNUSUAL_TEXTS))]
    run_prepare(tmp_path, *write_bitext(tmp_path, UNUSUAL_TEXTS, other), "--vocab-size 100")
    assert read_training_pairs(tmp_path) == list(zip(UNUSUAL_TEXTS, other, strict=True))


def test_encoding_is_lossless_for_characters_outside_the_vocabulary():
    tokenizer, rng = SubwordTokenizer(train_sentencepiece(EN, 300)), random.Random(0)
    alphabet = [chr(rng.randrange(0x21, 0x2500)) for _ in range(300)] + [" "] * 50
    for _ in range(200):
        line = "".join(rng.choices(alphabet, k=rng.randint(0, 30)))
        assert tokenizer.decode(tokenizer.encode([line], "en")[0], "en") == normalize_text(line)


def test_moses_splits_punctuation_and_joins_it_again(tmp_path):
    en = ["It's R&D (mostly), isn't it?", "Yes <b>."]
    run_prepare(tmp_path, *write_bitext(tmp_path, en, ["Ja, gut.", "Nein!"]), "--moses")
    assert read_training_pairs(tmp_path)[0] == ("It's R & D (mostly), isn't it?", "Ja, gut.")
    assert (
        "".join(SubwordTokenizer.load(tmp_path / "out").encode(["Ja, gut."], "de")[0])
        == "▁Ja▁,▁gut▁."
    )


def test_ascii_locale_gives_the_same_result(tmp_path):
    ascii_environment = {**os.environ, "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    (directory := tmp_path / "пап ка").mkdir()
    valid = write_text(directory / "v.tsv", "x\ty\n")
    result = run_command(
        "vmt prepare -s en -t de --destdir", directory / "out", *write_bitext(directory),
        "--valid", valid,
        env=ascii_environment,
    )  # fmt: skip
    assert "Café" in result.stdout
    assert read_training_pairs(directory) == PAIRS


@pytest.mark.parametrize("size", [300, 70_000])
def test_writer_output_equals_that_of_fairseqs_builder(tmp_path, size):
    import torch
    from fairseq.data.indexed_dataset import MMapIndexedDatasetBuilder

    rng = random.Random(size)
    sentences = [rng.choices(range(4, size), k=rng.randint(1, 9)) for _ in range(50)]
    writer = IndexedDatasetWriter(tmp_path / "ours", size)
    writer.add_sentences(sentences[:20])
    writer.add_sentences(sentences[20:])
    writer.write_index()
    upstream_builder = MMapIndexedDatasetBuilder(tmp_path / "theirs.bin", writer.dtype.type)
    for sentence in sentences:
        upstream_builder.add_item(torch.tensor([*sentence, 2]))
    upstream_builder.finalize(tmp_path / "theirs.idx")
    for suffix in ("bin", "idx"):
        first, second = (tmp_path / f"{name}.{suffix}" for name in ("ours", "theirs"))
        assert first.read_bytes() == second.read_bytes()
