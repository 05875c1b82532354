"""One round's training on a device's own examples."""

from collections.abc import Callable, Sequence

import numpy as np

from edge_sdk.arrays import Array, Floats, Weights
from edge_sdk.device.holdout import held_out
from edge_sdk.plan import Plan
from edge_sdk.plan.model import FEDERATED
from edge_sdk.training import Trainer
from edge_sdk.training.runner import Runner
from edge_sdk.update.buffers import buffers_of, to_sent
from edge_sdk.update.download import flatten
from edge_sdk.update.path import Update


def blank_trainer(plan: Plan, threads: int = 1, runner: Runner | None = None) -> Trainer:
    """A trainer that holds no federated weights until a round brings them."""
    zeros = {tensor.name: np.zeros(tensor.shape, tensor.dtype) for tensor in plan.model.having(*FEDERATED)}
    return Trainer(plan, threads, weights=zeros, runner=runner)


def train(
    trainer: Trainer,
    examples: Sequence[Array],
    weights: Weights,
    learning_rate: float,
    rng: np.random.Generator,
    checkpoint: Callable[[], bool] | None = None,
) -> Update:
    """Evaluate the round's model, train it, and return the change. The trainer is left without the model.

    `checkpoint` is called between batches, and stops the work by raising; otherwise it returns False.
    """
    model, training = trainer.plan.model, trainer.plan.settings.training
    shared = model.having("shared")
    aside = held_out(model, examples, training.holdout)
    rows = rng.permutation(np.flatnonzero(~aside))[: training.max_examples]
    # Without a held-out share, one batch that this round has not yet trained on stands in.
    judged = np.flatnonzero(aside)[: training.max_examples] if training.holdout else rows[: model.batch_size]
    start = flatten(shared, weights)

    def fit(order: Array) -> tuple[Floats, float]:
        loss = trainer.fit(examples, order, should_stop=checkpoint)
        delta = trainer.read(shared)
        delta -= start
        return delta, loss or 0.0

    try:
        trainer.load(weights, seed=int(rng.integers(2**31)))
        trainer.learning_rate = learning_rate
        before = trainer.evaluate(*(column[judged] for column in examples)) if len(judged) else None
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
    finally:
        trainer.clear()
    accuracy = before.correct / before.count if before and before.count else None
    return Update(
        delta, len(rows), loss, before.loss if before else None, accuracy, buffers, drift if len(buffers) else None
    )
