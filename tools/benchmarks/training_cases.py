"""The models and batches that `training.py` times."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks.digits import read_mnist
from edge_models import reference
from edge_models.keyboard.model import keyboard_model
from edge_models.keyboard.shakespeare import load_shakespeare
from edge_sdk.features.words import PADDING

BATCHES = 32
TUNED = ("mlp", "cnn", "keyboard", "lstm", "transformer")
HELD_OUT = ("resnet", "gru")


@dataclass(frozen=True)
class Case:
    """`unpadded` is the loss of a model and a batch, with padding removed by hand before the output layer."""

    model: nn.Module
    x: Tensor
    y: Tensor
    batch_size: int
    loss: Callable[[Tensor, Tensor], Tensor] = F.cross_entropy
    ignore_index: int | None = None
    unpadded: Callable[[nn.Module, Tensor, Tensor], Tensor] | None = None


def _digits(folder: Path, rows: int) -> tuple[Tensor, Tensor]:
    images, labels = read_mnist(folder, "t10k")
    return torch.tensor(images[:rows]).view(-1, 1, 28, 28), torch.tensor(labels[:rows])


def _keyboard(batch_size: int) -> Case:
    corpus = load_shakespeare(10_000)
    x, y = (np.concatenate(column) for column in zip(*corpus.train.values(), strict=True))
    chosen = np.random.default_rng(0).permutation(len(x))[: BATCHES * batch_size]

    def loss(scores: Tensor, targets: Tensor) -> Tensor:
        return F.cross_entropy(scores.flatten(0, 1), targets.flatten(), ignore_index=PADDING)

    def unpadded(model: nn.Module, tokens: Tensor, targets: Tensor) -> Tensor:
        real = targets != PADDING
        return F.cross_entropy(F.linear(model.states(tokens)[real], model.embedding.weight), targets[real])

    x, y = (torch.tensor(column[chosen]).long() for column in (x, y))
    return Case(keyboard_model(corpus.vocabulary), x, y, batch_size, loss, PADDING, unpadded)


def load_case(name: str, mnist: Path, scale: float) -> Case:
    """`scale` multiplies the usual batch size. Where values cannot affect speed, the data is random."""
    torch.manual_seed(0)
    size = max(1, round(scale * {"mlp": 10, "cnn": 10, "lstm": 4}.get(name, 16)))
    rows = BATCHES * size
    if name == "keyboard":
        return _keyboard(size)
    if name in ("mlp", "cnn"):
        x, y = _digits(mnist, rows)
        return Case(reference.mlp(), x.flatten(1), y, size) if name == "mlp" else Case(reference.cnn(), x, y, size)
    if name in ("resnet", "mobilenet"):
        return Case(getattr(reference, name)(), torch.randn(rows, 3, 32, 32), torch.randint(10, (rows,)), size)
    if name == "gru":
        return Case(reference.TextGRU(), torch.randint(5000, (rows, 30)), torch.randint(4, (rows,)), size)
    model = reference.CharacterLSTM() if name == "lstm" else reference.Transformer()
    x, y = torch.randint(model.output.out_features, (2, rows, 20))
    return Case(model, x, y, size, reference.sequence_loss)
