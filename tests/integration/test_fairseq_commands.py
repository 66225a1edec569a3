"""Fairseq's commands, as subprocesses, from a directory outside the checkout."""

import math
import os
import re
import shutil
import sys
import sysconfig
import venv
from itertools import permutations

import pytest
import sacrebleu
import torch
from fairseq.data import Dictionary
from helpers import (
    ROOT,
    SMALL,
    TASK,
    TINY,
    TRAIN,
    assert_same_weights,
    parse_generate_output,
    read_details,
    read_metrics,
    read_text_lines,
    run_command,
    run_fairseq_train,
    run_rejected,
    run_vmt,
    write_text,
)

from vmt_fairseq import Translator

BOTH_DIRECTIONS = pytest.mark.parametrize(("source", "target"), [("en", "hi"), ("hi", "en")])
LOG_KEYS = [
    "tr",
    "ae",
    "mono",
    "imputed",
    "kl_prior",
    "kl_agree",
    "kl_weight",
    "elbo",
    "active_units",
]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_generate(data, checkpoint, *flags):
    return run_command("fairseq-generate", data, TASK, "--path", [checkpoint], *flags).stdout


def parse_bleu(output):
    return float(re.search(r"BLEU = ([\d.]+)", output)[1])


@BOTH_DIRECTIONS
def test_generate_reports_sacrebleu_and_agrees_with_vmt_translate(
    data, model, text, source, target
):
    output = run_generate(data, model / "model.pt", f"-s {source} -t {target}")
    references = read_text_lines(text / f"test.{target}")
    assert parse_generate_output(output, "T") == references
    bleu = sacrebleu.corpus_bleu(parse_generate_output(output), [references]).score
    assert parse_bleu(output) == pytest.approx(bleu, abs=0.01) and bleu > 80
    for engine in ("auto", "fairseq"):
        translations = run_vmt(
            "translate",
            model,
            f"-s {source} -t {target} --engine {engine}",
            text / f"test.{source}",
        )
        assert translations.splitlines() == parse_generate_output(output)


def test_generate_supports_ensembles_nbest_alignments_and_post_process(data, model, text):
    paths = f"{model / 'model.pt'}:{model / 'checkpoints/checkpoint_last.pt'}"
    output = run_generate(
        data, paths, "-s hi --nbest 2 --print-alignment --post-process sentencepiece"
    )
    assert parse_generate_output(output, "T") == read_text_lines(text / "test.en")
    assert len(parse_generate_output(output)) == len(parse_generate_output(output, "A")) == 400
    assert parse_bleu(output) > 80


def test_generate_with_sampling_gives_diverse_output(data, model):
    output = run_generate(
        data, model / "model.pt", "--sampling --beam 2 --nbest 2 --gen-subset train"
    )
    samples = parse_generate_output(output)
    assert len(samples) == 800 and samples[::2] != samples[1::2]
    assert 10 < parse_bleu(output) < 100


@BOTH_DIRECTIONS
def test_score_reference_equals_the_forward_score_of_translator(data, model, text, source, target):
    output = run_generate(data, model / "model.pt", f"-s {source} -t {target} --score-reference")
    scores = [float(line.split("\t")[1]) for line in output.splitlines() if line.startswith("H-")]
    pairs = zip(*(read_text_lines(text / f"test.{code}") for code in (source, target)), strict=True)
    expected = [
        each["forward"] / math.log(2) for each in Translator(model).score(pairs, source, target)
    ]
    assert sorted(scores) == pytest.approx(sorted(expected), abs=1e-3)


@BOTH_DIRECTIONS
def test_interactive_and_from_pretrained_accept_raw_text(model, text, tmp_path, source, target):
    moved = shutil.copytree(model, tmp_path / "moved", ignore=shutil.ignore_patterns("checkpoints"))
    sentences = write_text(tmp_path / "in", read_text_lines(text / f"test.{source}")[:5])
    expected = run_vmt("translate", moved, f"-s {source} -t {target}", sentences).splitlines()
    output = run_command(
        "fairseq-interactive", moved, TASK, f"-s {source} -t {target} --buffer-size 5",
        "--batch-size 5 --path", moved / "model.pt", "--input", sentences,
    )  # fmt: skip
    assert parse_generate_output(output.stdout) == expected

    from fairseq.models import BaseFairseqModel

    hub = BaseFairseqModel.from_pretrained(
        str(moved), user_dir="vmt_fairseq", source_lang=source, target_lang=target
    )
    assert hub.translate(read_text_lines(sentences)) == expected


def test_validate_reports_every_term_and_both_directions(data, model):
    output = run_command(
        "fairseq-validate",
        data,
        TASK,
        "--max-tokens 6000 --log-format json --path",
        model / "model.pt",
    )
    metrics = read_metrics(output.stdout, "valid")[-1]
    assert metrics["valid_bleu_en_hi"] > 80 and metrics["valid_bleu_hi_en"] > 80
    assert metrics["valid_elbo"] < -metrics["valid_tr"] < 0


def test_train_logs_every_term_and_selects_the_best_checkpoint_by_bleu(data, tmp_path):
    output = run_fairseq_train(
        data, tmp_path, TINY, "--max-update 12 --steps-per-epoch 6 --impute-interval 2 -s hi -t en",
        "--best-checkpoint-metric bleu --maximize-best-checkpoint-metric",
        ["--eval-bleu-args", '{"beam": 2, "max_len_b": 8}'],
    )  # fmt: skip
    assert all(read_metrics(output)[-1][key] != 0 for key in LOG_KEYS)
    valid = read_metrics(output, "valid")
    assert valid[-1]["valid_best_bleu"] == max(entry["valid_bleu"] for entry in valid)


def test_hydra_trains_the_same_weights_as_the_equivalent_flags(data, tmp_path):
    hydra = run_command(
        "fairseq-hydra-train --config-name vae_seq2seq_tiny --config-dir", ROOT / "examples/hydra",
        [f"task.data={data}"], "checkpoint.save_dir=hydra optimization.max_update=3",
        "dataset.max_tokens=100 dataset.disable_validation=true +task.impute_interval=2",
    )  # fmt: skip
    flags = run_command(
        "fairseq-train", data, TRAIN, "--arch vae_seq2seq_tiny --lr 0.02 --warmup-updates 30",
        "--max-update 3 --max-tokens 100 --disable-validation --impute-interval 2",
    )  # fmt: skip
    assert_same_weights(
        *(tmp_path / name / "checkpoint_last.pt" for name in ("hydra", "checkpoints"))
    )
    assert "Warning" not in hydra.stderr + flags.stderr


@pytest.fixture(scope="module")
def toy_corpus(tmp_path_factory):
    """Eight sentences, binarized by fairseq-preprocess with a dictionary for each language."""
    directory = tmp_path_factory.mktemp("easy")
    triples = [(a, b, c) for a in (0, 1) for b in (0, 1) for c in (0, 1)]
    for split, rows in (("train", triples * 32), ("valid", triples), ("test", triples)):
        write_text(directory / f"{split}.xa", [f"a{a} b{b} c@@ {c} ." for a, b, c in rows])
        write_text(directory / f"{split}.xb", [f"Z{c} Y{b} X{a} !" for a, b, c in rows])
    prefixes = [word for s in ("train", "valid", "test") for word in (f"--{s}pref", directory / s)]
    run_command("fairseq-preprocess -s xa -t xb --destdir", directory / "bin", *prefixes)
    run_command(
        "fairseq-preprocess -s xa --only-source --trainpref", directory / "train",
        "--srcdict", directory / "bin/dict.xa.txt", "--destdir", directory / "bin",
    )  # fmt: skip
    return directory


def test_exact_objective_learns_a_toy_corpus(toy_corpus, tmp_path):
    output = run_fairseq_train(
        toy_corpus / "bin", tmp_path, TINY, "--objective exact --latent sentence --latent-size 8",
        "--separate-encoders --separate-decoders --dropout 0 --max-update 500 --max-tokens 400",
        "--mono-ratio 0.25 --steps-per-epoch 500 --log-interval 100 --eval-bleu",
        "--kl-anneal linear",  # Without it, some seeds never learn one of the three choices.
    )  # fmt: skip
    assert "monolingual xa: 256 sentences" in output and "monolingual xb: none" in output
    last, valid = read_metrics(output)[-1], read_metrics(output, "valid")[-1]
    assert last["kl_weight"] == 1 and last["imputed"] == 0 and last["mono"] > 0
    assert valid["valid_bleu_xa_xb"] > 90 and valid["valid_bleu_xb_xa"] > 90
    output = run_generate(toy_corpus / "bin", tmp_path / "checkpoint_last.pt", "-s xb -t xa")
    assert parse_generate_output(output, "T")[0] == "a0 b0 c0 ." and parse_bleu(output) > 90


def test_mismatched_dictionary_is_rejected(data, toy_corpus, model, tmp_path):
    checkpoint = model / "model.pt"
    other = shutil.copytree(data, tmp_path / "other")
    for language in ("en", "hi"):
        write_text(
            other / f"dict.{language}.txt", read_text_lines(other / f"dict.{language}.txt")[::-1]
        )
    assert "another en dictionary" in run_rejected(
        "fairseq-generate", other, TASK, "--path", checkpoint
    )
    (other / "vmt.json").unlink()
    assert "another dictionary" in run_rejected(
        "fairseq-generate", other, TASK, "--path", checkpoint
    )
    command = "fairseq-train", TRAIN, TINY, "--max-update 1"
    assert "another dictionary" in run_rejected(*command, other, "--restore-file", checkpoint)
    mixed = shutil.copytree(toy_corpus / "bin", tmp_path / "mixed")
    for suffix in ("bin", "idx"):
        shutil.copy(data / f"train.en-None.en.{suffix}", mixed / f"train.xb-None.xb.{suffix}")
    assert "binarized with another dictionary" in run_rejected(*command, mixed)


def test_missing_restore_file_is_rejected(data):
    error = run_rejected(
        "fairseq-train", data, TRAIN, TINY, "--max-update 1 --restore-file checkpiont.pt"
    )
    assert "checkpiont.pt: no such file" in error


@pytest.mark.parametrize(
    ("plugin", "flags", "key"),
    [
        ("vae_conv", "--arch vae_conv --encoder-embed-dim 32", "tr"),
        ("bag_of_words", f"{TINY} --criterion elbo_with_bag_of_words", "bag"),
        (None, "--arch vae_lstm --encoder-embed-dim 32 --optimizer adam --lr 0.01", "tr"),
    ],
)
def test_custom_architectures_and_terms_train_and_decode(data, tmp_path, plugin, flags, key):
    user_dir = ["--user-dir", ROOT / "examples/custom_architecture" / plugin] if plugin else []
    log = read_metrics(
        run_fairseq_train(
            data,
            tmp_path,
            flags,
            user_dir,
            "--max-update 30 --log-interval 10 --steps-per-epoch 30",
        )
    )
    assert log[-1][key] < log[0][key] and log[-1]["imputed"] > 0
    output = run_generate(data, tmp_path / "checkpoint_last.pt", user_dir, "-s hi --max-len-b 10")
    assert len(parse_generate_output(output)) == 200


def test_bf16_trains_without_a_tpu(data, tmp_path):
    log = read_metrics(
        run_fairseq_train(data, tmp_path, TINY, "--bf16 --max-update 20 --log-interval 10")
    )
    assert log[-1]["tr"] < log[0]["tr"]


def test_upstream_translation_task_trains_on_prepared_data_and_generates_in_batches(data, tmp_path):
    """Post-norm, with NumPy meters and a Namespace in its checkpoint: all need patches."""
    run_command(
        "fairseq-train", data, "-s en -t hi --arch transformer", SMALL, "--optimizer adam",
        "--max-tokens 4000 --max-update 1 --eval-bleu", ["--eval-bleu-args", '{"max_len_b": 3}'],
    )  # fmt: skip
    output = run_command(
        "fairseq-generate", data, "-s en -t hi --max-len-b 3 --path checkpoints/checkpoint_last.pt"
    )
    assert len(parse_generate_output(output.stdout)) == 200


def test_start_up_hook_imports_nothing_slow_and_changes_no_global_state():
    code = """
import dataclasses, sys
assert "vmt_fairseq" in sys.modules
import vmt_fairseq.cli
assert not {"torch", "fairseq", "hydra"} & set(sys.modules)
dataclass = dataclasses.dataclass
from fairseq.tasks import TASK_REGISTRY
assert "variational_translation" in TASK_REGISTRY
assert dataclasses.dataclass is dataclass and sys.excepthook is sys.__excepthook__
"""
    run_command([sys.executable, "-c", code])


def test_any_module_can_be_imported_before_fairseq():
    # Each child starts from a process that has imported torch, but not Fairseq.
    code = """
import importlib, os, sys, torch
for name in sys.argv[1:]:
    if os.fork() == 0:
        importlib.import_module(f"vmt_fairseq.{name}")
        from fairseq.models import ARCH_MODEL_REGISTRY
        os._exit("vae_lstm" not in ARCH_MODEL_REGISTRY)
    assert os.wait()[1] == 0, name
"""
    modules = (
        "models criterions options data.batch modules.attention generation.sampling optim.muon"
    )
    run_command([sys.executable, "-c", code], modules, "tasks.config inference.export testing")


@pytest.mark.parametrize(
    "command",
    ["vmt train", f"fairseq-train {TRAIN} --arch vae_seq2seq_tiny"],
    ids=["vmt", "fairseq"],
)
def test_help_lists_the_plugins_flags(command):
    output = run_command(command, "--help").stdout
    flags = "--mono-ratio --latent-size --free-bits --adam-lr-ratio --decay-share --encoder-layers"
    assert set(flags.split()) <= set(output.split())


def test_interactive_includes_constraints_in_the_translation(model):
    output = run_command(
        "fairseq-interactive", model, TASK, "-s hi -t en --constraints --path", model / "model.pt",
        input="लड़का किताब देखता है।\tqueen\nलड़का किताब देखता है।\n",
    )  # fmt: skip
    constrained, unconstrained = parse_generate_output(output.stdout)
    assert "queen" in constrained and "queen" not in unconstrained


def test_converted_checkpoint_translates_exports_and_scores(
    data, toy_corpus, model, text, tmp_path
):
    checkpoint = model / "checkpoints/checkpoint_last.pt"
    expected = parse_generate_output(run_generate(data, checkpoint, "-s hi -t en"))
    run_vmt("convert", checkpoint, "--data", data, "--destdir converted")
    run_vmt("export converted --destdir export")
    for directory in ("converted", "converted --engine fairseq", "export"):
        assert (
            run_vmt("translate", directory, "-s hi -t en", text / "test.hi").splitlines()
            == expected
        )
    original, converted = read_details(model), read_details(tmp_path / "converted")
    assert all(
        converted[key] == original[key] for key in ("length_ratio", "updates", "architecture")
    )
    assert (
        run_vmt("score converted -s en -t hi", text / "test.en", text / "test.hi").count("\n")
        == 201
    )
    run_vmt("report converted --output report.html --data", data)
    error = run_vmt(
        "convert", checkpoint, "--data", toy_corpus / "bin", "--destdir other", ok=False
    )
    assert "another dictionary" in error and not (tmp_path / "other").exists()


def test_back_translations_are_in_the_other_language_from_the_first_update(data, tmp_path):
    run_fairseq_train(
        data, tmp_path, TINY, "--max-update 1 --impute-after 0 --impute-temperature 1"
    )
    [pending] = torch.load(tmp_path / "checkpoint_last.pt")["task_state"]["imputer"]["pending"]
    dictionary = Dictionary.load(str(data / "dict.en.txt"))
    for language_index, (expected_script, other_script) in enumerate(
        permutations(["[क-ह]", "[a-z]{3}"])
    ):
        generated = {
            dictionary[i] for batch in pending for i in batch[language_index][0].flatten().tolist()
        }
        words = " ".join(generated - {"<pad>", "<unk>"})
        assert re.search(expected_script, words) and not re.search(other_script, words)


def test_hydra_fp16_keeps_the_matrices_for_muon(data, tmp_path):
    run_command(
        "fairseq-hydra-train --config-name vae_seq2seq_tiny --config-dir", ROOT / "examples/hydra",
        [f"task.data={data}"], "optimization.max_update=1 dataset.max_tokens=40 +task.mono_ratio=0",
        "common.fp16=true common.fp16_init_scale=1 dataset.disable_validation=true",
    )  # fmt: skip
    state = torch.load(tmp_path / "checkpoints/checkpoint_last.pt")["last_optimizer_state"]["state"]
    assert sum("momentum" in entry for entry in state.values()) == 32  # 6 and 10 in each layer


def test_bleu_of_perfect_output_is_100_in_an_unspaced_script(tmp_path):
    sources = ["a b", "b a", "a a", "b b"]
    targets = [
        line.replace("a", "ねこが").replace("b", "犬です").replace(" ", "") for line in sources
    ]
    for split, repeats in (("train", 40), ("valid", 1)):
        write_text(tmp_path / f"{split}.en", sources * repeats)
        write_text(tmp_path / f"{split}.xx", targets * repeats)
    run_command("fairseq-preprocess -s en -t xx --trainpref train --validpref valid --destdir data")
    output = run_fairseq_train(
        "data", tmp_path, TINY, "--max-update 100 --steps-per-epoch 100 --eval-bleu --dropout 0"
    )
    assert read_metrics(output, "valid")[-1]["valid_bleu_en_xx"] == 100
    output = run_generate("data", "checkpoint_last.pt", "-s en -t xx --gen-subset valid")
    assert parse_generate_output(output) == targets
    assert parse_bleu(output) == 100 and "tok:char" in output


def test_importing_the_package_installs_the_hook_without_the_start_file(tmp_path):
    venv.create(tmp_path / "empty")
    paths = os.pathsep.join([str(ROOT), sysconfig.get_path("purelib")])
    code = (
        "import vmt_fairseq\nfrom fairseq.tasks import TASK_REGISTRY\n"
        "assert 'variational_translation' in TASK_REGISTRY"
    )
    run_command(
        [tmp_path / "empty/bin/python", "-c", code], env={**os.environ, "PYTHONPATH": paths}
    )
