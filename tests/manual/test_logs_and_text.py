"""The pages and examples on sensor logs and text, run as they are written."""

import contextlib
import csv
import io
import runpy
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from edge_sdk import Plan
from edge_tools.cli import main
from tests.manual.pages import ROOT, blocks
from tests.processes import wait_for


def commands(page):
    return [shlex.split(line)[1:] for line in blocks(page, "sh")[0].splitlines()]


def room(start, stop):
    minutes = np.arange(start, stop)
    is_occupied = minutes // 40 % 2 == 1
    time = pd.Timestamp("2027-02-01") + pd.to_timedelta(minutes, "min")
    state = np.where(is_occupied, "occupied", "empty")
    return pd.DataFrame({"time": time, "temperature": 20.5, "co2": 430 + 500 * is_occupied, "state": state})


@pytest.fixture
def folder(tmp_path):
    torch.manual_seed(0)
    with contextlib.chdir(tmp_path):
        yield tmp_path


def test_from_logs_to_answers(folder, capsys):
    export, store = blocks("docs/sensor-logs.md", "python")
    simulate, predict = commands("docs/sensor-logs.md")
    exec(export, names := {})
    for name in simulate[3:6]:
        room(0, 400).to_csv(name, index=False)
    assert main([*simulate, "--workers", "1"]) == 0
    capsys.readouterr()
    assert main(predict) == 0
    labels = [row["label"] for row in csv.DictReader(io.StringIO(capsys.readouterr().out))]
    assert labels[:9] == [""] * 9 and np.mean(room(0, 400)["state"] == labels) > 0.88

    exec(store, names)
    assert len(names["store"].examples(Plan.load("trained.plan"))) == 1

    example = runpy.run_path(str(ROOT / "examples/sensor_log.py"))
    numbers = {name: {"mean": 1, "deviation": 1} for name in example["SENSORS"]}
    statistics = {"numbers": numbers, "categories": {"Occupancy": {"values": {"0": 3, "1": 1}}}}
    assert example["occupancy_plan"](statistics).features.shape == (10, 4)


def test_real_devices_follow_logs_that_were_rotated_in_the_middle_of_a_window(folder, site):
    exec(blocks("docs/sensor-logs.md", "python")[0], {})
    site.serve(Plan.load("rooms.plan").with_settings(cohort=3, rounds=1))
    invite, devices = site.invite(), []
    for number in range(3):
        room(0, 6).to_csv(f"{number}.log.1", index=False)
        room(6, 12).to_csv(f"{number}.log", index=False, header=False)
        options = ("--state", folder / f"device{number}", "--data", folder / f"{number}.log", "--ignore-conditions")
        devices.append(site.start("device", "join", invite, *options))
    wait_for(lambda: all("contributed" in device.log for device in devices))
    assert site.status()["round"] == 1


def test_from_lines_to_generated_text(folder, capsys):
    transformers, tokenizers = pytest.importorskip("transformers"), pytest.importorskip("tokenizers")
    line, trained = "Good my lord, come hither", tokenizers.ByteLevelBPETokenizer()
    trained.train_from_iterator([line] * 2, vocab_size=300, special_tokens=["<|endoftext|>"], show_progress=False)
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizers.Tokenizer.from_str(trained.to_str()))
    tokenizer.save_pretrained("base")
    sizes = {"n_embd": 32, "n_layer": 1, "n_head": 2, "bos_token_id": 0, "eos_token_id": 0}
    transformers.GPT2LMHeadModel(transformers.GPT2Config(vocab_size=len(tokenizer), **sizes)).save_pretrained("base")
    export, classifier, generate = blocks("docs/text.md", "python")
    simulate, predict = commands("docs/text.md")
    exec(export, names := {})
    for name in simulate[3:6]:
        Path(name).write_text(f"{line}\n" * 64)
    assert main([*simulate, "--workers", "1"]) == 0
    capsys.readouterr()
    assert main(predict) == 0 and capsys.readouterr().out == f"{line}\n"
    exec(generate, names)
    assert names["added"] == " come hither"
    exec(classifier, names)
    assert names["features"].reads == ("review", "mood")
    assert runpy.run_path(str(ROOT / "examples/text.py"))["writer_plan"]("base").model.having("frozen")
