"""`vmt prepare` stores the right pairs, or explains why it stores none."""

import datetime
import json
import shutil
import zipfile

import openpyxl
import pytest
from helpers import ROOT, decode_binarized, read_text_lines, run_vmt, write_text

from vmt_fairseq.text.tokenizer import SubwordTokenizer

PAIRS = [
    ("The river is wide.", "Der Fluss ist breit."),
    ("We bake bread on Fridays.", "Wir backen freitags Brot."),
    ("My brother repairs boats.", "Mein Bruder repariert Boote."),
    ("The shop closes at six.", "Der Laden schließt um sechs."),
    ("Snow is falling.", "Es fällt Schnee."),
    ("The night is cold.", "Die Nacht ist kalt."),
]
ROWS = list(map("\t".join, PAIRS))


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_text(tmp_path / "valid.tsv", ["Good night.\tGute Nacht."])


def prepare(*flags, languages="-s en -t de", ok=True):
    return run_vmt("prepare --valid valid.tsv --destdir data", languages, *flags, ok=ok)


def read_pairs(directory, split="train"):
    languages = json.loads((directory / "vmt.json").read_bytes())["languages"]
    prefixes = (f"{split}.{'-'.join(languages)}.{language}" for language in languages)
    return list(zip(*(decode_binarized(directory, prefix) for prefix in prefixes), strict=True))


def save_workbook(path, **sheets):
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for title, rows in sheets.items():
        sheet = workbook.create_sheet(title)
        for row in rows:
            sheet.append(row)
    workbook.save(path)
    return path


@pytest.mark.parametrize("german", ["de", "deu", "ger", "deu_Latn", "de-AT", "German (Germany)"])
@pytest.mark.parametrize(
    "header",
    ["English\tGerman", "eng\tdeu", "eng_Latn\tdeu_Latn", "en-GB\tGerman (reviewed)",
     "Englisch\tDeutsch", "Source (English)\tGerman translation", "text_en\ttext_de"],
)  # fmt: skip
def test_header_selects_the_columns_for_any_spelling(tmp_path, german, header):
    table = write_text(tmp_path / "a.tsv", [header, *ROWS])
    write_text(tmp_path / "valid.tsv", [header, "Good night.\tGute Nacht."])
    prepare("--train", table, languages=["-s", german, "-t", "eng"])
    assert read_pairs(tmp_path / "data") == [pair[::-1] for pair in PAIRS]


@pytest.mark.parametrize("header", ["English\tAllemand", "Spanish\tFrench", "col1\tcol2", "fr\tes"])
def test_unmatched_header_is_rejected_unless_columns_are_given(tmp_path, header):
    table = write_text(tmp_path / "a.tsv", [header, *ROWS])
    assert "--columns" in prepare("--train", table, ok=False)
    assert "header: " in prepare("--train", table, "--columns 1 2")
    assert read_pairs(tmp_path / "data") == PAIRS


def test_column_numbers_that_contradict_the_header_are_rejected(tmp_path):
    table = write_text(tmp_path / "a.tsv", ["English\tGerman", *ROWS])
    assert "the header 'German'" in prepare("--train", table, "--columns 2 1", ok=False)


@pytest.mark.parametrize(
    "names", ["a.deu a.eng", "a.ger.txt a.en.txt", "German.txt English.txt", "a.de b"]
)
def test_files_in_the_wrong_order_are_rejected_by_name(tmp_path, names):
    for name, side in zip(names.split(), zip(*PAIRS, strict=True), strict=True):
        write_text(tmp_path / name, side)
    assert "give the en file first" in prepare("--train", names, ok=False)


def test_two_spellings_of_one_language_are_rejected():
    assert "different languages" in prepare("--train valid.tsv", languages="-s de -t deu", ok=False)


@pytest.mark.parametrize(
    ("suffix", "row_format"), [("tsv", "{}\t{}"), ("txt", "{}\t{}"), ("csv", "{},{}")]
)
def test_two_tables_need_one_train_option_each(tmp_path, suffix, row_format):
    rows = [row_format.format(*pair) for pair in PAIRS]
    first, second = (
        write_text(tmp_path / f"1.{suffix}", rows[:3]),
        write_text(tmp_path / f"2.{suffix}", rows[3:]),
    )
    assert "Repeat --train" in prepare("--train", first, second, ok=False)
    prepare("--train", first, "--train", second)
    assert read_pairs(tmp_path / "data") == PAIRS


def test_bitext_in_the_opposite_order_to_the_others_is_rejected(tmp_path):
    first = write_text(tmp_path / "1.tsv", ROWS)
    second = write_text(tmp_path / "2.tsv", ["\t".join(pair[::-1]) for pair in PAIRS[:4]])
    assert "2.tsv: the languages are in the opposite" in prepare(
        "--train", first, "--train", second, ok=False
    )


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", '{"en": "Yes.", "de": "Ja."}', "JSON Lines"),
        ("a.txt", '{"en": "Yes.", "de": "Ja."}', "JSON Lines"),
        ("a.tmx", "<tmx>\n\t<body>\n\t\t<tu>", "TMX"),
        ("a.xls", "\udcd0\udccf", "a workbook"),
        ("a.zip", "PK\x03\x04\x00", "an archive"),
        ("a.tar.gz", "\x1f\udc8b", "an archive"),
    ],
)
def test_unsupported_format_is_rejected_by_what_it_is(tmp_path, name, content, message):
    for prefix in ("", "b"):
        (tmp_path / f"{prefix}{name}").write_bytes(content.encode(errors="surrogateescape"))
    write_text(tmp_path / "good.tsv", ROWS)
    for flags in (
        f"--train {name}",
        f"--train {name} b{name}",
        f"--train good.tsv --mono-source {name}",
    ):
        error = prepare(flags, ok=False)
        assert message in error and "--encoding" not in error


@pytest.mark.parametrize("header", [[], ["en\tde"], ["en\tde\tnote"]])
@pytest.mark.parametrize("ending", ["", "\t", "\tCC BY"])
def test_row_with_a_stray_tab_is_dropped_with_its_line_number(tmp_path, header, ending):
    rows = [row + ending for row in ROWS]
    rows[2] = rows[2].replace(" ", "\t", 1)
    output = prepare("--train", write_text(tmp_path / "a.tsv", header + rows))
    assert "dropped 1 extra cells" in output and f"a.tsv, line {3 + len(header)}\n" in output
    assert read_pairs(tmp_path / "data") == PAIRS[:2] + PAIRS[3:]


@pytest.mark.parametrize("ending", ["", ","])
@pytest.mark.parametrize(("header", "flags"), [(["English,German"], ""), ([], "--columns 1 2")])
def test_note_in_an_extra_csv_column_is_ignored(tmp_path, header, flags, ending):
    rows = [",".join(pair) + (",check" if i == 2 else ending) for i, pair in enumerate(PAIRS)]
    prepare("--train", write_text(tmp_path / "a.csv", header + rows), flags)
    assert read_pairs(tmp_path / "data") == PAIRS


@pytest.mark.parametrize("second_header", [[], [("English", "German")]])
def test_every_sheet_is_read_or_reported(tmp_path, second_header):
    defective = [("A ruined cell.", "#N/A"), (datetime.date(2020, 3, 4), "Der 4. März")]
    escaped = [(english.replace(" ", "_x000D_\n", 1), german) for english, german in PAIRS[3:]]
    path = save_workbook(
        tmp_path / "a.xlsx",
        first=[("en", "de"), *PAIRS[:3], *defective],
        second=second_header + escaped,
        about=[("Author", "N. N."), ("Status", "draft")],
    )
    output = prepare("--train", path)
    assert read_pairs(tmp_path / "data") == PAIRS
    assert "error cell: " in output and "sheet 'first', line 6" in output
    assert f"skipped: {path}, sheet 'about'" in output
    assert "is a workbook" in prepare(
        "--train", path, "--mono-source", path, "--destdir b", ok=False
    )


@pytest.mark.parametrize("damage", ["truncated", "strict"])
def test_unreadable_workbook_is_rejected(tmp_path, damage):
    path = save_workbook(tmp_path / "a.xlsx", pairs=PAIRS)
    with zipfile.ZipFile(path) as source, zipfile.ZipFile(tmp_path / "b.xlsx", "w") as copy:
        for name in source.namelist():
            content = source.read(name)
            if damage == "strict":
                content = content.replace(
                    b"schemas.openxmlformats.org/spreadsheetml/2006",
                    b"purl.oclc.org/ooxml/spreadsheetml",
                )
                content = content.replace(
                    b"schemas.openxmlformats.org/officeDocument/2006",
                    b"purl.oclc.org/ooxml/officeDocument",
                )
            elif "worksheets/" in name:
                content = content[:-90]
            copy.writestr(name, content)
    assert "save it" in prepare("--train b.xlsx", ok=False).lower()


def test_fillers_and_control_characters_are_dropped_with_line_numbers(tmp_path):
    missing = ["<range>", "...", "—", "N/A", "\u202b\u202c", "\u061c", "\x1a"]
    write_text(tmp_path / "a.en", [english for english, _ in PAIRS] + ["Text."] * len(missing))
    write_text(tmp_path / "a.de", [german for _, german in PAIRS] + missing)
    output = prepare("--train a.en a.de")
    assert "train: kept 6, dropped 4 filler, 3 empty" in output
    assert "filler: a.en and a.de, lines 7, 8, 9, 10\n" in output
    assert read_pairs(tmp_path / "data") == PAIRS


def test_validation_split_is_stable_as_data_grows_and_holds_no_duplicate(tmp_path):
    rows = [f"Line {number}.\tZeile {number}." for number in range(3000)]
    splits = []
    for name, content in (("small", rows[:1000] * 2), ("large", rows[::-1])):
        table = write_text(tmp_path / f"{name}.tsv", content)
        output = run_vmt("prepare -s en -t de --train", table, "--destdir", name)
        assert ("1000 duplicate pairs" in output) == (name == "small")
        splits.append([set(read_pairs(tmp_path / name, split)) for split in ("train", "valid")])
    (small_train, small_valid), (large_train, large_valid) = splits
    assert 30 < len(small_valid) < 70 and small_valid < large_valid
    assert small_train < large_train and not large_train & large_valid


def test_model_of_0_4_0_is_validated_on_its_stored_validation_pairs(text, tmp_path):
    model = ROOT / "tests/stored/format2/model"
    stored = list(map(tuple, json.loads((model / "samples.json").read_bytes())))
    table = write_text(tmp_path / "old.tsv", map("\t".join, stored))
    inputs = "--train", text / "train.en", text / "train.hi", "--train", table
    run_vmt("prepare -s en -t hi --destdir data --vocab-from", model, *inputs)
    assert read_pairs(tmp_path / "data", "valid") == stored


def test_moses_keeps_words_whole_except_for_stored_data(tmp_path):
    sentences = ["Ẹ̀kọ́ dára.", "می\u200cخواهم", "Wo https://example.org/a?b=1 na.", "Am 3. Mai."]
    sides = (
        write_text(tmp_path / "a", sentences),
        write_text(tmp_path / "b", [p[0] for p in PAIRS[:4]]),
    )
    prepare("--moses --train", *sides, languages="-s deu -t en")
    assert [pair[0] for pair in read_pairs(tmp_path / "data")] == read_text_lines(sides[0])

    def tokenize(directory, sentence):
        [subwords] = SubwordTokenizer.load(directory).encode([sentence], "deu")
        return "".join(subwords).replace("▁", " ").strip()

    assert tokenize(tmp_path / "data", sentences[3]) == "Am 3. Mai ."
    stored = shutil.copytree(tmp_path / "data", tmp_path / "stored")
    manifest = json.loads((stored / "vmt.json").read_bytes())
    del manifest["details"]["moses_rules_version"]
    write_text(stored / "vmt.json", json.dumps(manifest))
    assert tokenize(stored, sentences[3]) == "Am 3 . Mai ."
