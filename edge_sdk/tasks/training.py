"""The training task: evaluate the model version, train it on a device's own examples, and send the change."""

import numpy as np

from edge_sdk.aggregate.path import Mean, UpdatePath
from edge_sdk.aggregate.tally import Update
from edge_sdk.arrays import Array, Floats
from edge_sdk.keystream import Keystream
from edge_sdk.plan import Manifest, Plan
from edge_sdk.plan.model import FEDERATED
from edge_sdk.secure_sum.ring import Vector
from edge_sdk.tasks.announcement import Announcement
from edge_sdk.tasks.buffers import buffers_of, to_sent
from edge_sdk.tasks.download import flatten
from edge_sdk.tasks.evaluation import evaluate
from edge_sdk.tasks.holdout import held_out
from edge_sdk.tasks.task import Inputs, Task
from edge_sdk.training import Trainer
from edge_sdk.training.runner import Runner


class TrainingTask(Task):
    def __init__(self, manifest: Manifest, announcement: Announcement, selection: Array | None) -> None:
        super().__init__(manifest, announcement, selection)
        self.path = UpdatePath(manifest, announcement.context, selection)
        self.ring = self.path.ring

    def compute(self, inputs: Inputs, rng: np.random.Generator) -> Update:
        return train(inputs, self.announcement.version.learning_rate, rng)

    def encode(self, update: Update, stream: Keystream) -> Vector:
        return self.path.encode(update, stream)

    def decode(self, total: Vector, count: int, stream: Keystream) -> Mean:
        return self.path.decode(total, count, stream)


def blank_trainer(plan: Plan, threads: int = 1, runner: Runner | None = None) -> Trainer:
    """A trainer that holds no federated weights until a round brings them."""
    zeros = {tensor.name: np.zeros(tensor.shape, tensor.dtype) for tensor in plan.model.having(*FEDERATED)}
    return Trainer(plan, threads, weights=zeros, runner=runner)


def train(inputs: Inputs, learning_rate: float, rng: np.random.Generator) -> Update:
    trainer, weights = inputs.trainer, inputs.weights
    model, training = trainer.plan.model, trainer.plan.settings.training
    shared = model.having("shared")
    aside = held_out(model, inputs.examples, training.holdout)
    rows = rng.permutation(np.flatnonzero(~aside))[: training.max_examples]
    # Without a held-out share, one batch that this round has not yet trained on stands in.
    judged = np.flatnonzero(aside)[: training.max_examples] if training.holdout else rows[: model.batch_size]
    start = flatten(shared, weights)

    def fit(order: Array) -> tuple[Floats, float]:
        loss = trainer.fit(inputs.examples, order, should_stop=inputs.should_stop)
        delta = trainer.read(shared)
        delta -= start
        return delta, loss or 0.0

    trainer.load(weights, seed=int(rng.integers(2**31)))
    trainer.learning_rate = learning_rate
    evaluation_loss, accuracy = evaluate(inputs, judged)
    with np.errstate(all="ignore"):
        delta, loss = np.zeros_like(start), 0.0
        if training.algorithm == "fedsgd":
            # One gradient over all rows is the mean of single steps that each start from the round's weights.
            for at in range(0, len(rows), model.batch_size):
                batch = rows[at : at + model.batch_size]
                step, batch_loss = fit(batch)
                delta += step * np.float32(len(batch) / len(rows))
                loss += batch_loss * len(batch) / len(rows)
                trainer.load({t.name: weights[t.name] for t in shared}, seed=int(rng.integers(2**31)))
        elif len(rows):
            for epoch in range(training.epochs):
                delta, loss = fit(rng.permutation(rows) if epoch else rows)
        trained = trainer.read(buffers_of(model), np.empty(model.size("statistic", "counter"), np.float64))
        buffers, drift = to_sent(model, weights, trained)
    return Update(delta, len(rows), loss, evaluation_loss, accuracy, buffers, drift if len(buffers) else None)
