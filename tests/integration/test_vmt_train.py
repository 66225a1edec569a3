"""`vmt train`: planning, resuming, interruption and fine-tuning."""

import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import torch
from helpers import (
    QUICK,
    ROOT,
    TINY,
    TRAIN,
    assert_same_weights,
    decode_binarized,
    load_weights,
    read_details,
    read_metrics,
    read_text_lines,
    run_command,
    run_rejected,
    run_vmt,
    split_arguments,
    wait_until_logged,
    write_text,
)


def test_minutes_fix_the_update_count_and_a_finished_run_is_not_modified(data, tmp_path):
    command = "vmt train", data, "--save-dir", tmp_path, "--minutes 0.3", QUICK
    output = run_command(*command).stdout
    assert "5000 monolingual hi lines" in output and "passes over the bitext: using" in output
    plan = read_details(tmp_path)
    assert read_metrics((tmp_path / "train.log").read_text(), "train")[-1]["train_lr"] == 0
    assert plan["finished"] and str(plan["updates"]) in plan["flags"]
    # A run this short makes few passes over the bitext, so it reduces the monolingual text.
    assert 0 < float(plan["flags"][plan["flags"].index("--mono-ratio") + 1]) < 1.6
    before = (tmp_path / "model.pt").read_bytes()
    assert "already trained" in run_command(*command).stdout
    assert "other data or settings" in run_rejected(*command, "--dropout 0.3")
    assert (tmp_path / "model.pt").read_bytes() == before


def test_invalid_options_are_rejected_before_anything_is_written(data, tmp_path):
    def get_error(*flags, source=data):
        return run_vmt("train", source, "--save-dir", tmp_path / "model", *flags, ok=False)

    assert "unrecognized arguments: --dorpout" in get_error("--dorpout 0.1")
    assert "--tr-weight" in get_error("--tr-weight -1")
    assert "no such file" in get_error("--restore-file typo.pt")
    assert "Give one" in get_error("--minutes 1 --max-update 5")
    assert "--no-last-checkpoints" in get_error("--no-last-checkpoints")
    assert "Use --fp16 or --bf16" in get_error("--memory-efficient-bf16")
    assert "but is 'los'" in get_error("--best-checkpoint-metric los", QUICK)
    assert "a lower loss" in get_error(
        "--best-checkpoint-metric loss --maximize-best-checkpoint-metric"
    )
    assert "--mono-scale" in get_error("--mono-scale fr=1")
    assert "no such directory" in get_error(source=tmp_path / "missing")
    assert not any(tmp_path.iterdir())
    (tmp_path / "model").mkdir()
    existing = write_text(tmp_path / "model/model.pt", ["mine"])
    assert "other data" in get_error() and read_text_lines(existing) == ["mine"]


def test_corrected_data_of_the_same_size_is_detected_by_its_content(data, tmp_path):
    copy = shutil.copytree(data, tmp_path / "data")
    command = "train", copy, "--save-dir", tmp_path / "model", QUICK, "--max-update 2"
    run_command("vmt", *command)
    moved = copy.rename(tmp_path / "moved")
    assert "already trained" in run_vmt("train", moved, *command[2:])
    path = moved.rename(copy) / "train.en-hi.en.bin"
    content = path.read_bytes()
    path.write_bytes(content[2:4] + content[:2] + content[4:])
    assert "changed: the content of DATA" in run_vmt(*command, ok=False)
    resume = "fairseq-train", copy, TRAIN, TINY, "--max-update 3 --save-dir"
    assert "--reset-dataloader" in run_rejected(*resume, tmp_path / "model/checkpoints")
    output = run_command(*resume, tmp_path / "model/checkpoints", "--reset-dataloader").stdout
    assert [step["num_updates"] for step in read_metrics(output)] == [3]


def test_best_checkpoint_by_loss_is_the_lowest_and_paths_may_hold_colons(data, text, tmp_path):
    copy = shutil.copytree(data, tmp_path / "data 10:30")
    directory = tmp_path / "run:1, it's [a=b] 100%"
    flags = "--max-update 8 --validate-interval 4 --best-checkpoint-metric loss"
    run_command("vmt train", copy, "--save-dir", directory, QUICK, flags)
    validations = read_metrics((directory / "train.log").read_text(), "valid")
    losses = [entry["valid_loss"] for entry in validations]
    assert validations[-1]["valid_best_loss"] == min(losses) < max(losses)
    source = write_text(tmp_path / "input", ["The boy."])
    for engine in ("auto", "fairseq"):
        assert run_vmt("translate", directory, "-s en -t hi --engine", engine, source).strip()


def start_training(data, directory, *flags):
    command = split_arguments(["vmt train", data, "--save-dir", directory, QUICK, *flags])
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, process_group=0)


def assert_interrupted_model_translates(directory, update):
    checkpoint = torch.load(directory / "checkpoints/checkpoint_last.pt")
    assert checkpoint["optimizer_history"][-1]["num_updates"] >= update
    assert not read_details(directory)["finished"]
    source = write_text(directory.parent / "input", ["The boy.", "The girl."])
    assert run_vmt("translate", directory, "-s en -t hi", source).count("\n") == 2


def test_signals_leave_a_usable_model_and_the_resumed_run_is_bit_exact(data, tmp_path):
    directory, flags = tmp_path / "stopped", "--max-update 80"
    for update, number in ((10, signal.SIGINT), (34, signal.SIGTERM), (54, signal.SIGKILL)):
        with start_training(data, directory, flags) as process:
            wait_until_logged(process, directory / "train.log", update)
            process.send_signal(number)
        assert process.returncode == (-number if number == signal.SIGKILL else 128 + number)
        if number != signal.SIGKILL:
            assert_interrupted_model_translates(directory, update)
    assert (
        "resuming" in run_command("vmt train", data, "--save-dir", directory, QUICK, flags).stdout
    )
    run_command("vmt train", data, "--save-dir", tmp_path / "whole", QUICK, flags)
    last = "checkpoints/checkpoint_last.pt"
    assert_same_weights(directory / last, tmp_path / "whole" / last)


def test_signals_save_a_checkpoint_with_two_workers(data, tmp_path):
    directory = tmp_path / "model"
    flags = "--cpu --distributed-world-size 2 --max-update 9000 --log-interval 1"
    # A terminal signals the whole process group, and a scheduler only the parent.
    for send, number in ((os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM)):
        log_path = directory / "train.log"
        update = 3 + (len(read_metrics(log_path.read_text())) if log_path.exists() else 0)
        with start_training(data, directory, flags) as process:
            wait_until_logged(process, log_path, update)
            send(process.pid, number)
        assert process.returncode == 128 + number
        assert_interrupted_model_translates(directory, update)
    assert "training on 2 devices" in log_path.read_text()


def test_full_disk_while_logging_gives_one_message(data, tmp_path):
    directory = shutil.copytree(ROOT / "tests/stored/format2_interrupted/model", tmp_path / "model")
    (directory / "train.log").symlink_to("/dev/full")
    flags = read_details(directory)["request"]["flags"]
    error = run_rejected(
        "vmt train", ROOT / "tests/stored/format2/data", "--save-dir", directory, flags
    )
    assert error.count("train.log: No space left") == 1


def test_model_directory_and_report_hold_no_sentence_or_path(data, text, tmp_path):
    directory, plugin = tmp_path / "model", ROOT / "examples/custom_architecture/bag_of_words"
    flags = "--max-update 6 --user-dir", plugin, [f"--log-file={tmp_path / 'extra.log'}"]
    run_command("vmt train", data, "--save-dir", directory, QUICK, *flags)
    tuned = tmp_path / "tuned"
    run_command("vmt train", data, "--save-dir", tuned, "--init", directory, "--max-update 2")
    run_vmt("report", directory, "--output", directory / "report.html")
    sentences = [line for path in text.iterdir() for line in read_text_lines(path)[:200]]
    private = [str(ROOT), str(data.parent), str(tmp_path), *sentences]
    private += [json.dumps(sentence)[1:-1] for sentence in sentences]
    for path in filter(Path.is_file, [*directory.rglob("*"), *tuned.rglob("*")]):
        content = path.read_bytes()
        assert not [each for each in private if each.encode() in content], path
    for path in directory.glob("checkpoints/*.pt"):
        assert torch.load(path)["task_state"]["imputer"]["pending"] == [[]]


def test_retraining_validates_on_untrained_pairs_and_keeps_the_better_weights(
    model, text, tmp_path
):
    new = "--train", text / "test.hi", text / "test.en"
    old = "--train", text / "train.hi", text / "train.en"
    start = "--init", model, "--max-update 5 --save-dir"

    def prepare(name, *flags, ok=True):
        return run_vmt("prepare -s hin -t English --destdir", tmp_path / name, *flags, ok=ok)

    prepare("other", *new)
    assert "--vocab-from" in run_vmt("train", tmp_path / "other", *start, tmp_path / "a", ok=False)
    assert "--valid" in prepare("none", "--vocab-from", model, *old, ok=False)
    prepare("trained", "--vocab-from", model, *new, "--valid", *old[1:])
    error = run_vmt("train", tmp_path / "trained", *start, tmp_path / "a", ok=False)
    assert "was trained on about 400 of 400 validation pairs" in error

    prepare("data", "--vocab-from", model, *old, *new)
    validation = decode_binarized(tmp_path / "data", "valid.hi-en.en")
    assert len(validation) > 5 and set(validation) <= set(read_text_lines(text / "test.en"))
    output = run_command("vmt train", tmp_path / "data", *start, tmp_path / "a", "--lr 3").stdout
    assert "before: en_hi" in output and "after: en_hi" in output
    assert "keeps its initial weights" in output
    assert_same_weights(tmp_path / "a/model.pt", model / "model.pt")

    flags = "--lr 0.001 --store-ema --ema-decay 0.5"
    run_command("vmt train", tmp_path / "data", *start, tmp_path / "b", flags)
    details = read_details(tmp_path / "b")
    assert details["validation"]["bleu"] >= details["initial_validation"]["bleu"] > 70
    ema = torch.load(tmp_path / "b/checkpoints/checkpoint_last.pt")["extra_state"]["ema"]
    torch.testing.assert_close(ema, load_weights(model / "model.pt"), atol=0.05, rtol=0)
