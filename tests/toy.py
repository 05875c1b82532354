"""A tiny learning problem, for tests of everything but the model."""

from functools import cache

import numpy as np

FEATURES, CLASSES = 12, 3


def examples(rows, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.integers(CLASSES, size=rows)
    centres = np.random.default_rng(99).normal(size=(CLASSES, FEATURES))
    return (centres[y] + 0.5 * rng.normal(size=(rows, FEATURES))).astype(np.float32), y


def export(model, *, rate=0.1, **keywords):
    import torch

    from edge_sdk.export import export_plan

    optimizer = torch.optim.SGD(model.parameters(), lr=rate)
    loss = torch.nn.functional.cross_entropy
    return export_plan(model, name="toy", example=examples(8), loss=loss, optimizer=optimizer, batch_size=8, **keywords)


@cache
def _plan(hidden):
    import torch
    from torch import nn

    torch.manual_seed(0)
    return export(nn.Sequential(nn.Linear(FEATURES, hidden), nn.ReLU(), nn.Linear(hidden, CLASSES)))


def plan(hidden=16, **settings):
    return _plan(hidden).with_settings(**settings)
