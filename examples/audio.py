"""Devices learn spoken words from the WAV files that each has in a folder for each word.

    python examples/audio.py words.plan 0 1 2 3 4 5 6 7 8 9
    edgefed simulate words.plan --data george jackson lucas nicolas theo yweweler --test test --save trained.plan
    edgefed predict --model trained.plan test/7

These folders hold the Free Spoken Digit Dataset (Jackson and contributors, CC BY-SA 4.0), as SPEAKER/DIGIT/NAME.wav.
"""

import sys
from collections.abc import Sequence

import torch
from torch import nn

from edge_sdk.export import export_plan
from edge_sdk.features import Audio
from edge_sdk.plan import Plan


def words_plan(words: Sequence[str], seed: int = 0) -> Plan:
    torch.manual_seed(seed)
    features = Audio(words, rate=8000, seconds=1.0, bands=40)
    model = nn.Sequential(
        *(nn.Conv1d(features.shape[0], 64, 5, padding=2), nn.GroupNorm(8, 64), nn.ReLU(), nn.MaxPool1d(2)),
        *(nn.Conv1d(64, 64, 5, padding=2), nn.GroupNorm(8, 64), nn.ReLU(), nn.AdaptiveMaxPool1d(1)),
        *(nn.Flatten(), nn.Linear(64, len(words))),
    )
    return export_plan(
        model,
        name="words",
        features=features,
        loss=nn.functional.cross_entropy,
        optimizer=torch.optim.SGD(model.parameters(), lr=0.05),
        batch_size=16,
        cohort=6,
        rounds=40,
    )


if __name__ == "__main__":
    if len(sys.argv) < 4:
        sys.exit(__doc__)
    words_plan(sys.argv[2:]).save(sys.argv[1])
