"""Runs the example itself, which downloads its backbone from huggingface.co on first use."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download

EXAMPLE = Path(__file__).parents[1] / "examples" / "transfer_learning.py"


def test_a_pretrained_backbone_beats_a_random_one_and_only_the_head_is_uploaded():
    try:
        hf_hub_download("sentence-transformers/all-MiniLM-L6-v2", "config.json")
    except OSError:
        pytest.skip("needs huggingface.co, for the backbone")
    printed = subprocess.check_output([sys.executable, EXAMPLE, "--rounds", "6"], text=True, timeout=600)
    pretrained, random = map(json.loads, printed.splitlines())
    assert pretrained["test_accuracy"] > max(0.7, random["test_accuracy"] + 0.1)
    assert pretrained["frozen_values"] > 20_000_000
    assert pretrained["upload_bytes"] < 5_000
