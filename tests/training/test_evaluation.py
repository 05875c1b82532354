"""`evaluate` gives the accuracy of `predict` or none, and a loss that does not depend on its batches."""

import dataclasses

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from onnx import TensorProto, helper
from torch import nn

from edge_sdk import Plan, Trainer
from edge_sdk.export.onnx_graphs import Appender
from tests.export.helpers import Wrapped, export

X = torch.tensor(np.random.default_rng(0).normal(size=(700, 4)), dtype=torch.float32)
Y = X[:, :3].argmax(1)
YES = (X[:, 0] > 0.5).long()
CE, BCE = F.cross_entropy, F.binary_cross_entropy_with_logits


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def heads(function, width=3):
    return Wrapped(lambda self, x: function(self.main(x), self.aux(x)), main=nn.Linear(4, width), aux=nn.Linear(4, 3))


def triplet(z, y):
    distances, same = torch.cdist(z, z), y[:, None] == y[None]
    return F.relu((distances * same).amax(1) - (distances + 1e3 * same).amin(1) + 0.3).mean()


def top_1(output):
    return output.argmax(1)


def above(limit):
    return lambda output: output[:, 0] > limit


ACCURACIES = {
    "auxiliary term first": (lambda: heads(lambda a, b: (a, b)), lambda o, y: CE(o[1], y) + CE(o[0], y), Y, top_1),
    "probabilities first": (
        lambda: heads(lambda a, b: ((a + b).softmax(1), a + b)),
        lambda o, y: CE(o[1], y),
        Y,
        top_1,
    ),
    "class priors": (lambda: nn.Linear(4, 3), lambda o, y: CE(o + torch.tensor([2.0, 0, -1]), y), Y, top_1),
    "one-hot by hand": (lambda: nn.Linear(4, 3), lambda o, y: -(F.one_hot(y, 3) * o.log_softmax(1)).mean(), Y, top_1),
    "one against all": (lambda: nn.Linear(4, 3), lambda o, y: BCE(o, F.one_hot(y, 3).float()), Y, top_1),
    "margins": (lambda: nn.Linear(4, 3), F.multi_margin_loss, Y, top_1),
    "one logit": (lambda: nn.Linear(4, 1), lambda o, y: BCE(o[:, 0], y.float()), YES, above(0)),
    "one probability": (
        lambda: nn.Sequential(nn.Linear(4, 1), nn.Sigmoid()),
        lambda o, y: F.binary_cross_entropy(o[:, 0], y.float()),
        YES,
        above(0.5),
    ),
    "hinge": (lambda: nn.Linear(4, 1), lambda o, y: F.relu(1 - o[:, 0] * (2 * y - 1)).mean(), YES, None),
    "counts": (lambda: nn.Linear(4, 1), lambda o, y: F.mse_loss(o[:, 0], y.float()), Y, None),
    "embedding": (lambda: nn.Linear(4, 3), triplet, Y, None),
    "embedding first": (lambda: heads(lambda a, b: (a, b + a.sum())), lambda o, y: CE(o[1], y), Y, None),
    "distances": (lambda: nn.Linear(4, 3), lambda o, y: CE(-o, y), Y, None),
    "other labels": (lambda: nn.Linear(4, 3), lambda o, y: CE(o, (y + 1) % 3), Y, None),
    "its own labels": (lambda: nn.Linear(4, 3), lambda o, y: CE(o, o.argmax(1)) + 0 * y.sum(), Y, None),
    "part of the output": (lambda: nn.Linear(4, 5), lambda o, y: CE(o[:, :3], y) + o[:, 3:].square().mean(), Y, None),
}


@pytest.mark.parametrize("case", ACCURACIES)
def test_accuracy_is_that_of_predict_or_absent(case):
    build, loss, y, answer = ACCURACIES[case]
    trainer = Trainer(export(build(), (X[:8], y[:8]), loss))
    result = trainer.evaluate(X, y)
    expected = ((answer(trainer.predict(X)) == y.numpy()).sum(), len(y)) if answer else (0, 0)
    assert (result.correct, result.count) == expected


def test_a_language_model_that_shifts_its_labels():
    model, tokens = nn.Sequential(nn.Embedding(7, 4), nn.Linear(4, 7)), torch.randint(7, (300, 5))

    def loss(scores, y):
        return CE(scores[:, :-1].flatten(0, 1), y[:, 1:].flatten(), ignore_index=0)

    trainer = Trainer(export(model, (tokens[:8], tokens[:8]), loss))
    result, wanted = trainer.evaluate(tokens, tokens), tokens[:, 1:].numpy()
    hits = (trainer.predict(tokens).argmax(2)[:, :-1] == wanted)[wanted != 0]
    assert (result.correct, result.count) == (hits.sum(), hits.size)
    assert result.loss == pytest.approx(loss(model(tokens), tokens).item(), rel=1e-5)


def dice(scores, y):
    shares, truth = scores.softmax(1), F.one_hot(y, 3)
    return 1 - ((2 * (shares * truth).sum(0) + 1) / ((shares + truth).sum(0) + 1)).mean()


LOSSES = {
    "sum": (nn.CrossEntropyLoss(reduction="sum"), len(Y)),
    "sum over the rows": (lambda o, y: CE(o, y, reduction="sum") / len(y), 1),
    "weighted and plain means": (lambda o, y: CE(o, y, torch.tensor([1.0, 30, 2])) + o.square().mean(), 1),
    "masked mean": (lambda o, y: (o[:, 0].square() * (y == 1)).sum() / (y == 1).sum().clamp(min=1), 1),
    "root of a mean": (lambda o, y: F.mse_loss(o[:, 0], y.float()).sqrt(), 1),
    "dice": (dice, 1),
}


@pytest.mark.parametrize("case", LOSSES)
def test_the_loss_is_pytorchs_over_all_rows_in_any_batches(case):
    (loss, divisor), model = LOSSES[case], nn.Linear(4, 3)
    plan, order = export(model, (X[:8], Y[:8]), loss), Y.argsort()
    for rows in (0, 100, 1000):
        manifest = dataclasses.replace(plan.manifest, model=dataclasses.replace(plan.model, evaluation_rows=rows))
        result = Trainer(Plan(manifest, plan.parts)).evaluate(X[order], Y[order])
        assert result.loss == pytest.approx(loss(model(X), Y).item() / divisor, rel=1e-5)


def test_a_loss_that_compares_rows_is_taken_in_batches_of_the_plans_size():
    model = nn.Linear(4, 3)
    expected = np.mean([triplet(model(x), y).item() for x, y in zip(X.split(10), Y.split(10), strict=True)])
    assert Trainer(export(model, (X[:10], Y[:10]), triplet)).evaluate(X, Y).loss == pytest.approx(expected, rel=1e-4)


def as_first_released(plan, scores, reduction):
    """The plan with an evaluation graph of the form of 0.1.0, whose loss reduces x[:, 0] and which counts `scores`."""
    columns = [("batch/x", TensorProto.FLOAT, [None, 4]), ("batch/y", TensorProto.INT64, [None])]
    graph = helper.make_graph([], "g", [helper.make_tensor_value_info(*column) for column in columns], [])
    add = Appender(graph)
    best = add("ArgMax", add("MatMul", "batch/x", scores.astype(np.float32)), axis=1, keepdims=0)
    rows = add("Gather", add("Shape", "batch/y"), 0)
    figures = {
        add(reduction, add("Gather", "batch/x", 0, axis=1), keepdims=0): TensorProto.FLOAT,
        add("Identity", rows): TensorProto.INT64,
        add(
            "ReduceSum", add("Cast", add("Equal", best, "batch/y"), to=TensorProto.INT64), keepdims=0
        ): TensorProto.INT64,
        rows: TensorProto.INT64,
    }
    graph.output.extend(helper.make_tensor_value_info(name, kind, []) for name, kind in figures.items())
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9)
    return Plan(plan.manifest, {**plan.parts, "evaluate.onnx": model.SerializeToString()})


@pytest.mark.parametrize(
    ("case", "width", "reduction"),
    [("hinge", 1, "ReduceMean"), ("embedding", 3, "ReduceSum"), ("auxiliary term first", 3, "ReduceSum")],
)
def test_a_stored_graph_that_counts_the_wrong_thing_is_not_believed(case, width, reduction):
    build, loss, y, answer = ACCURACIES[case]
    trainer = Trainer(as_first_released(export(build(), (X[:8], y[:8]), loss), np.eye(4, width), reduction))
    result = trainer.evaluate(X, y)
    expected = ((answer(trainer.predict(X)) == y.numpy()).sum(), len(y)) if answer else (0, 0)
    assert (result.correct, result.count) == expected
    assert result.loss == pytest.approx(X[:, 0].mean().item(), abs=1e-6)
