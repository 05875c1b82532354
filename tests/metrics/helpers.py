from functools import cache

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from edge_sdk.export import export_plan
from edge_sdk.metrics.batches import BatchCounter

OF_CLASSES = ["accuracy", "auc", "precision", "recall", "f1", "confusion", "perplexity"]


def export(model, example, loss, metrics, **keywords):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    keywords |= {"example": example, "loss": loss, "optimizer": optimizer, "metrics": metrics}
    return export_plan(model, name="toy", batch_size=8, **keywords)


def rows(count, classes=2, seed=0, chances=None):
    """Four numbers a row, which tell its class only roughly."""
    rng = np.random.default_rng(seed)
    y = rng.choice(classes, count, p=chances)
    return (rng.normal(size=(count, 4)) + np.eye(4)[y % 4] * 1.5).astype(np.float32), y


def linear(outputs):
    torch.manual_seed(0)
    return nn.Linear(4, outputs)


@cache
def binary_plan():
    return export(linear(2), rows(8), functional.cross_entropy, OF_CLASSES)


def counted(metrics, scores=None, labels=None, **outputs):
    """The counts of one batch, from made-up outputs of an evaluation graph."""
    if scores is not None:
        logs = torch.tensor(scores, dtype=torch.float64).log_softmax(1).numpy()
        outputs |= {"scores": scores, "labels": labels, "predicted": scores.argmax(1)}
        outputs["surprise"] = -logs[np.arange(len(labels)), labels]
    count = len(next(iter(outputs.values())))
    outputs["counted"] = np.ones(count)
    return count_batch(metrics, count, [outputs[name] for name in metrics.outputs])


def count_batch(metrics, rows, outputs):
    counter = BatchCounter(metrics)
    counter.add(rows, outputs)
    return counter.counts()
