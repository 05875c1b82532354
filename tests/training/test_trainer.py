import dataclasses
import subprocess
import sys

import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from edge_sdk import Plan, Trainer
from edge_sdk.errors import DataError, PlanError
from edge_sdk.training.names import NEXT
from edge_sdk.training.runner import OnnxRunner, import_onnxruntime
from tests.export.helpers import Wrapped, export

X = np.random.default_rng(0).normal(size=(300, 4)).astype(np.float32)
Y = X[:, :3].argmax(1)
EXAMPLE = (X[:8], Y[:8])


@pytest.fixture(scope="module")
def plan():
    """With every kind of state: statistics, dropout, Adam's moments, an anchor, and frozen and local tensors."""
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Linear(4, 9), nn.Linear(9, 9, bias=False), nn.BatchNorm1d(9), nn.Dropout(0.3), nn.Linear(9, 3)
    )
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    return export(model, EXAMPLE, optimizer=optimizer, proximal=0.1, frozen=["0"], local=["4.bias"])


def trained(trainer):
    trainer.fit((X, Y), np.arange(40))
    return trainer.read(trainer.plan.model.tensors)


def test_a_reloaded_trainer_repeats_a_fresh_one(plan):
    trainer = Trainer(plan, seed=1)
    first = trained(trainer)
    trainer.step(*EXAMPLE)
    trainer.load(plan.weights(), seed=1)
    np.testing.assert_array_equal(trained(trainer), first)
    assert (trained(Trainer(plan, seed=2)) != first).any()
    assert (trained(Trainer(plan)) != trained(Trainer(plan))).any()
    np.testing.assert_allclose(trained(Trainer(plan, threads=2, seed=1)), first, atol=1e-5)


def test_dropout_is_random_in_training_and_off_otherwise():
    model = Wrapped(
        lambda self, x: self.drop(x * self.gain), gain=nn.Parameter(torch.zeros(5000)), drop=nn.Dropout(0.25)
    )
    x = np.ones((1, 5000), np.float32)
    trainer = Trainer(
        export(model, (x,), lambda out: -out.sum(), torch.optim.SGD(model.parameters(), 1), targets=0), seed=0
    )
    masks = []
    for _ in range(2):
        before = trainer.weights()["gain"]
        trainer.step(x)
        masks.append((trainer.weights()["gain"] - before) * 0.75)
    np.testing.assert_allclose(masks, np.round(masks), atol=1e-6)
    assert np.mean(masks) == pytest.approx(0.75, abs=0.02)
    assert np.abs(np.corrcoef([*masks, np.roll(masks[0], 1)])[0, 1:]).max() < 0.06
    np.testing.assert_array_equal(trainer.predict(x)[0], trainer.weights()["gain"])


def test_normal_noise_has_unit_variance():
    model = Wrapped(lambda self, x: self.shift + torch.randn_like(x), shift=nn.Parameter(torch.zeros(9000)))
    x = np.ones((1, 9000), np.float32)
    plan = export(model, (x,), lambda out: out.square().sum() / 2, torch.optim.SGD(model.parameters(), 1), targets=0)
    trainer = Trainer(plan, seed=0)
    trainer.step(x)
    noise = trainer.weights()["shift"]
    assert (noise.mean(), noise.std()) == pytest.approx((0, 1), abs=0.04)
    assert (trainer.predict(x)[0] - noise).std() == pytest.approx(1, abs=0.04)


@pytest.mark.parametrize(
    ("loss", "targets", "right"),
    [
        (nn.CrossEntropyLoss(torch.tensor([1.0, 5, 2])), Y, lambda out, y: out.argmax(1) == y),
        (nn.CrossEntropyLoss(ignore_index=2), Y, lambda out, y: (out.argmax(1) == y)[y != 2]),
        (lambda out, y: -out.softmax(1).gather(1, y[:, None]).mean(), Y, lambda out, y: out.argmax(1) == y),
        (F.binary_cross_entropy_with_logits, (X[:, :3] > 0).astype(np.float32), lambda out, y: (out > 0) == (y > 0)),
        (F.mse_loss, X[:, :3], lambda out, y: torch.zeros(0)),
    ],
)
def test_evaluation_over_many_batches_equals_pytorchs_over_one(loss, targets, right):
    model = nn.Linear(4, 3)
    trainer = Trainer(export(model, (X[:8], targets[:8]), loss))
    out, y = model(torch.tensor(X)), torch.tensor(targets)
    result, hits = trainer.evaluate(X, targets), right(out, y)
    assert result.loss == pytest.approx(loss(out, y).item(), rel=1e-5)
    assert (result.correct, result.count, result.rows) == (hits.sum(), hits.numel(), 300)
    np.testing.assert_allclose(trainer.predict(X), out.detach(), atol=1e-6)
    assert trainer.evaluate(X[:0], targets[:0]).rows == 0


def test_bad_rows_are_named_and_harm_nothing(plan):
    trainer = Trainer(plan)
    before = trained(trainer)
    x, y = X.copy(), Y.copy()
    x[205, 1], y[3] = np.nan, 3
    with pytest.raises(DataError, match="row 205 of x holds nan"):
        trainer.fit((x, Y), np.arange(300))
    with pytest.raises(DataError, match="row 3 of y holds 3, outside 0 to 2"):
        trainer.step(X[:8], y[:8])
    for rows in (0, 9):
        with pytest.raises(DataError, match="a step takes 1 to 8 rows"):
            trainer.step(X[:rows], Y[:rows])
    for order in ([], [300], [-1], [0.5], [[1]]):
        with pytest.raises(DataError, match=r"no rows|order must"):
            trainer.fit((X, Y), order)
    np.testing.assert_array_equal(trainer.read(plan.model.tensors), before)


def test_a_step_that_fails_inside_the_graph_changes_nothing():
    model = Wrapped(lambda self, x: self.a(x.float()) + self.b(x[:, 0] + 1), a=nn.Linear(2, 1), b=nn.Embedding(5, 1))
    trainer = Trainer(export(model, (torch.zeros(2, 2, dtype=torch.long),), torch.sum, targets=0))
    before = trainer.read(trainer.plan.model.tensors)
    with pytest.raises(DataError, match="cannot run on this batch"):
        trainer.step([[9, 9]])
    np.testing.assert_array_equal(trainer.read(trainer.plan.model.tensors), before)


def test_fit_stops_between_batches(plan):
    trainer, answers = Trainer(plan), iter([False, False, True])
    assert trainer.fit((X, Y), np.arange(300), should_stop=lambda: next(answers)) is None
    assert trainer.weights()["2.num_batches_tracked"] == 2


def test_parts_are_fetched_only_when_needed(plan):
    needed = {name: plan.parts[name] for name in ("train.onnx", "noise.onnx", "frozen.bin", "local.bin")}
    trainer = Trainer(dataclasses.replace(plan, parts=needed), weights=plan.weights("federated.bin"), seed=1)
    np.testing.assert_array_equal(trained(trainer), trained(Trainer(plan, seed=1)))


def test_clear_leaves_only_frozen_and_local_weights(plan):
    runner = OnnxRunner()
    trainer = Trainer(plan, runner=runner)
    trained(trainer)
    trainer.clear()
    left = {name for name, buffers in runner._buffers.items() if np.any(buffers)}
    assert left == {"weight/0.weight", "weight/0.bias", "weight/4.bias", "rate"}


def test_bad_weights_and_rates_are_refused(plan):
    trainer = Trainer(plan)
    for weights, message in [({"nine": 1}, "no tensor 'nine'"), ({"4.bias": np.ones(4)}, r"shape \(3,\)")]:
        with pytest.raises(PlanError, match=message):
            trainer.load(weights)
    with pytest.raises(PlanError, match="learning rate"):
        trainer.learning_rate = float("nan")
    with pytest.raises(PlanError, match="cannot load the plan's graph"):
        Trainer(Plan(plan.manifest, {**plan.parts, "train.onnx": b"junk"})).step(*EXAMPLE)


class PlainRunner:
    """The least that a host must do: no bindings and no updates in place."""

    def __init__(self):
        self.held = {}
        self.get = self.held.__getitem__

    def put(self, name, value):
        self.held[name] = np.array(value)

    def erase(self, name):
        self.held[name].fill(0)

    def open(self, graph):
        session = import_onnxruntime().InferenceSession(graph)

        def run(feeds):
            results = session.run(None, {x.name: (feeds | self.held)[x.name] for x in session.get_inputs()})
            named = dict(zip((x.name for x in session.get_outputs()), results, strict=True))
            self.held.update({name.removeprefix(NEXT): x for name, x in named.items() if name.startswith(NEXT)})
            return [x for name, x in named.items() if not name.startswith(NEXT)]

        return run


def test_a_hosts_runner_gives_the_same_weights(plan):
    np.testing.assert_allclose(
        trained(Trainer(plan, seed=1, runner=PlainRunner())), trained(Trainer(plan, seed=1)), atol=1e-6
    )


def test_graphs_are_standard_onnx(plan):
    for name in ("train.onnx", "evaluate.onnx", "infer.onnx", "noise.onnx"):
        graph = onnx.load_from_string(plan.part(name))
        onnx.checker.check_model(graph, full_check=True)
        assert [(entry.domain, entry.version) for entry in graph.opset_import] == [("", 20)]


def test_training_is_silent_and_imports_no_torch(plan, tmp_path):
    plan.save(tmp_path / "a.plan")
    script = """
import sys, edge_sdk
trainer = edge_sdk.Trainer(edge_sdk.Plan.load(sys.argv[1]))
assert "onnxruntime" not in sys.modules
trainer.step([[1, 2, 3, 4]], [1]), trainer.evaluate([[1, 2, 3, 4]], [1])
assert not {"torch", "onnx"} & sys.modules.keys()
"""
    done = subprocess.run([sys.executable, "-c", script, tmp_path / "a.plan"], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
