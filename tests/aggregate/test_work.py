"""A device's training in one round."""

import numpy as np
import pytest
import torch

from edge_sdk.plan.model import FEDERATED
from edge_sdk.tasks.examples import ArrayExamples
from edge_sdk.tasks.holdout import held_out
from edge_sdk.tasks.task import Inputs
from edge_sdk.tasks.training import blank_trainer
from tests import toy
from tests.parties import Federation


def trained(rows, **settings):
    plan = toy.plan(learning_rate=0.5, **settings)
    trainer = blank_trainer(plan)
    examples = ArrayExamples(plan.model, toy.examples(rows))
    update, _ = Federation(plan).begin().task.run(Inputs(trainer, examples, plan.weights()), b"seed")
    return trainer, update


@pytest.mark.parametrize("rows", [1, 15, 17])
def test_fedsgd_sends_the_gradient_over_all_examples(rows):
    trainer, update = trained(rows, algorithm="fedsgd")
    first, bias, second, last = weights = [torch.tensor(w, requires_grad=True) for w in trainer.plan.weights().values()]
    x, y = map(torch.tensor, toy.examples(rows))
    loss = torch.nn.functional.cross_entropy((x @ first.T + bias).relu() @ second.T + last, y)
    gradient = torch.cat([part.flatten() for part in torch.autograd.grad(loss, weights)])
    np.testing.assert_allclose(update.delta, -0.5 * gradient, atol=1e-6)
    assert (update.examples, update.loss) == (rows, pytest.approx(loss.item(), rel=1e-5))


def test_the_round_model_is_gone_afterwards():
    trainer, update = trained(20, max_examples=9, epochs=2)
    assert update.examples == 9 and update.delta.any()
    assert not trainer.read(trainer.plan.model.having(*FEDERATED)).any()


def test_a_row_never_changes_sides_as_others_come_and_go():
    x, y = toy.examples(4000)
    aside = held_out(toy.plan().model, (x, y), 0.2)
    assert aside.mean() == pytest.approx(0.2, abs=0.02)
    np.testing.assert_array_equal(held_out(toy.plan().model, (x[:999:-1], y[:999:-1]), 0.2), aside[:999:-1])
    assert trained(4000, holdout=0.2)[1].examples == np.count_nonzero(~aside)
