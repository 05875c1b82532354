"""The keyboard benchmark's two ways to train. A finished run is kept in a folder, under a hash of all that made it."""

import hashlib
import math
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch

from edge_models.keyboard import Rows, Shakespeare
from edge_models.keyboard.model import keyboard_plan
from edge_sdk import Plan, Trainer
from edge_sdk.arrays import Weights
from edge_tools.emulator import simulate
from edge_tools.progress import follow

CENTRAL_BATCH = 64
_STEPS_AT_ONE_RATE = 16


def pooled(corpus: Shakespeare) -> Rows:
    return Rows(*map(np.concatenate, zip(*corpus.train.values(), strict=True)))


def federated(plan: Plan, corpus: Shakespeare, folder: Path, masked: bool) -> Weights:
    """One role on each device, through the private path. Skipping the masks changes no weight."""

    def train() -> Weights:
        reports = simulate(plan, list(corpus.train.values()), masked=masked, workers=1)
        return follow(reports, plan.settings.rounds.rounds, as_json=False).weights

    return _kept(folder, plan, ("federated", plan.settings.flat()), train)


def central(
    plan: Plan, size: str, corpus: Shakespeare, folder: Path, epochs: int, rate: float, decay: float
) -> Weights:
    """The same model and starting weights on all rows, shuffled, with AdamW and a cosine schedule."""

    def train() -> Weights:
        optimizer = partial(torch.optim.AdamW, lr=rate, weight_decay=decay)
        trainer = Trainer(keyboard_plan(corpus.vocabulary, size, optimizer=optimizer, batch_size=CENTRAL_BATCH))
        rows, rng, step = pooled(corpus), np.random.default_rng(0), CENTRAL_BATCH * _STEPS_AT_ONE_RATE
        order = np.concatenate([rng.permutation(len(rows.x)) for _ in range(epochs)])
        for start in range(0, len(order), step):
            chosen = order[start : start + step]
            trainer.learning_rate = rate * (1 + math.cos(math.pi * start / len(order))) / 2
            trainer.fit([column[chosen] for column in rows], range(len(chosen)))
        return trainer.weights()

    return _kept(folder, plan, ("central", epochs, rate, decay), train)


def _kept(folder: Path, plan: Plan, recipe: object, train: Callable[[], Weights]) -> Weights:
    name = hashlib.sha256(repr(recipe).encode() + plan.part("federated.bin")).hexdigest()[:16]
    if (path := folder / f"{name}.npz").exists():
        print(f"using the finished run in {path}", file=sys.stderr)
    else:
        np.savez(unfinished := folder / "unfinished.npz", allow_pickle=False, **train())
        unfinished.replace(path)
    with np.load(path) as arrays:
        return dict(arrays)
