"""A device that is told to hurry, on a clock that advances by a second with each look at it."""

import itertools

import numpy as np
import pytest

from edge_sdk.tasks.examples import ArrayExamples
from edge_sdk.tasks.task import Inputs
from edge_sdk.tasks.time_limit import TimeLimit
from edge_sdk.tasks.timely_pieces import TimelyPieces
from edge_sdk.tasks.training import blank_trainer, train
from edge_sdk.wire.messages import Hurry
from tests import toy


def inputs_for(plan, arrays, seconds=None):
    limit = TimeLimit(itertools.count().__next__)
    if seconds is not None:
        limit.shorten(Hurry(seconds, "deadline"))
    return Inputs(blank_trainer(plan), ArrayExamples(plan.model, arrays), plan.weights(), time_limit=limit)


def trained(seconds=None, **settings):
    return train(inputs_for(toy.plan(**settings), toy.examples(100), seconds), 0.1, np.random.default_rng(0))


@pytest.mark.parametrize("algorithm", ["fedavg", "fedsgd"])
@pytest.mark.parametrize(("seconds", "rows"), [(0, 8), (6, 40)])
def test_stopping_early_is_training_on_fewer_rows(algorithm, seconds, rows):
    cut, fewer = trained(seconds, algorithm=algorithm), trained(algorithm=algorithm, max_examples=rows)
    assert (cut.examples, cut.loss) == (rows, pytest.approx(fewer.loss))
    np.testing.assert_allclose(cut.delta, fewer.delta, atol=1e-7)


def test_rows_count_once_however_many_epochs_there_was_time_for():
    cut, two = trained(27, epochs=5), trained(epochs=2)
    assert (cut.examples, cut.loss) == (100, two.loss)
    np.testing.assert_array_equal(cut.delta, two.delta)


def test_a_later_hurry_never_gives_time_back_and_one_for_spares_counts_from_the_start():
    limit = TimeLimit(iter([0, 1, 50]).__next__)
    limit.shorten(Hurry(3, "spares"))
    limit.shorten(Hurry(3, "deadline"))
    assert limit.end == 3
    limit.start()
    assert limit.end == 53 and "over_selection" in limit.explanation


def test_evaluation_ends_at_a_hurry_with_a_fair_sample_that_a_second_pass_repeats():
    x, y = toy.examples(30_000)
    inputs = inputs_for(toy.plan(), (x, np.sort(y)))
    pieces, labels = TimelyPieces(inputs, np.arange(len(y))), []
    for piece in pieces():
        labels += piece[1].tolist()
        if len(labels) >= 9000:
            inputs.time_limit.shorten(Hurry(1, "spares"))
    assert len(labels) < 15_000 and set(labels) == {0, 1, 2}
    assert [label for piece in pieces() for label in piece[1]] == labels
    inputs.time_limit.hurry, inputs.time_limit.usual_rows = None, 1
    assert len(list(TimelyPieces(inputs, np.arange(len(y)))())) == 1
