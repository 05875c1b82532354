"""Tiny plans, and their examples."""

from typing import Any

import numpy as np
import torch
from torch import nn

from edge_sdk import Plan
from edge_sdk.export import export_plan

Examples = tuple[Any, list[int]]

_CLASSES, _FEATURES, _LENGTH, _TOKENS_A_CLASS = 3, 4, 5, 3


class TokenClassifier(nn.Module):
    """It has a tensor of every role, and takes padded rows."""

    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(1 + _CLASSES * _TOKENS_A_CLASS, 4, padding_idx=0)
        self.hidden = nn.Linear(4, 6)
        self.norm = nn.BatchNorm1d(6)
        self.head = nn.Linear(6, _CLASSES)

    def forward(self, tokens: torch.Tensor) -> Any:
        return self.head(self.norm(self.hidden(self.embedding(tokens).sum(1))).relu())


def token_examples(rows: int, seed: int) -> Examples:
    """Rows of different lengths."""
    rng = np.random.default_rng(seed)
    y = rng.integers(_CLASSES, size=rows).tolist()
    lengths = rng.integers(2, _LENGTH + 1, size=rows)
    x = [
        (1 + label * _TOKENS_A_CLASS + rng.integers(_TOKENS_A_CLASS, size=length)).tolist()
        for label, length in zip(y, lengths, strict=True)
    ]
    return x, y


def padded(rows: list[list[int]]) -> Any:
    return np.array([row + [0] * (_LENGTH - len(row)) for row in rows])


def vector_examples(rows: int, seed: int) -> Examples:
    """The values are eighths, which are short as text."""
    rng = np.random.default_rng(seed)
    y = rng.integers(_CLASSES, size=rows)
    x = np.eye(_CLASSES, _FEATURES)[y] + rng.integers(-3, 4, size=(rows, _FEATURES)) / 8
    return x.tolist(), y.tolist()


def token_plan() -> Plan:
    torch.manual_seed(0)
    x, y = token_examples(8, seed=0)
    return _export(TokenClassifier(), "tokens", padded(x), y, frozen=["embedding"], local=["head.bias"])


def vector_plan() -> Plan:
    torch.manual_seed(0)
    x, y = vector_examples(8, seed=0)
    model = nn.Sequential(nn.Linear(_FEATURES, 6), nn.ReLU(), nn.Linear(6, _CLASSES))
    return _export(model, "vectors", np.array(x, np.float32), y)


def wide_plan() -> Plan:
    """Its first matrix is just large enough for a release to round it to int8."""
    torch.manual_seed(0)
    x, y = vector_examples(8, seed=0)
    model = nn.Sequential(nn.Linear(_FEATURES, 256, bias=False), nn.ReLU(), nn.AvgPool1d(64), nn.Linear(4, _CLASSES))
    return _export(model, "wide", np.array(x, np.float32), y)


def _export(model: nn.Module, name: str, x: Any, y: list[int], **options: Any) -> Plan:
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    loss = nn.functional.cross_entropy
    return export_plan(
        model, name=name, example=(x, np.array(y)), loss=loss, optimizer=optimizer, batch_size=8, **options
    )
