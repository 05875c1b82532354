"""The pages and examples on pictures and recordings, run as they are written."""

import contextlib
import csv
import io
import runpy
import shlex
from pathlib import Path

import numpy as np
import pytest
import torch

from edge_sdk import Plan
from edge_tools.cli import main
from tests.features.media import COLOURS, coloured, encoded, tone, wav, write
from tests.manual.pages import ROOT, blocks

PAGES = {
    "images": ("photo.jpg", lambda label, seed: encoded(coloured(list(COLOURS)[label], seed), "JPEG")),
    "audio": ("word.wav", lambda label, seed: wav(tone(300 + 900 * label + 9 * seed, 8000, 0.5), 8000)),
}


@pytest.mark.parametrize("kind", PAGES)
def test_from_folders_to_answers(kind, tmp_path, capsys):
    file, make = PAGES[kind]
    page, names = f"docs/{kind}.md", {}
    export, store = blocks(page, "python")
    simulate, predict = (shlex.split(line)[1:] for line in blocks(page, "sh")[0].splitlines())
    torch.manual_seed(0)
    with contextlib.chdir(tmp_path):
        exec(export, names)
        classes = names["features"].classes
        for seed, folder in enumerate([*simulate[3:6], "test"]):
            for label, name in enumerate(classes):
                write(Path(folder, name, file), make(label, seed))
        assert main([*simulate, "--workers", "1"]) == 0
        capsys.readouterr()
        assert main(predict) == 0
        assert [row["label"] for row in csv.DictReader(io.StringIO(capsys.readouterr().out))] == sorted(classes)

        write(Path(file), make(0, 0))
        exec(store, names)
        inputs, labels = names["store"].examples(Plan.load("trained.plan")).take(np.arange(1))
        assert inputs.shape == (1, *names["features"].shape) and labels.tolist() == [0]


@pytest.mark.parametrize(("script", "function"), [("images.py", "sorter_plan"), ("audio.py", "words_plan")])
def test_the_examples_export(script, function):
    plan_of = runpy.run_path(str(ROOT / "examples" / script))[function]
    assert plan_of(["a", "b", "c"]).model.targets[0].classes == 3
