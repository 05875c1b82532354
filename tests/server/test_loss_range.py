"""A loss that the sum cannot hold passes no gate, and is not shown as measured."""

import math

import numpy as np
import pytest

from edge_sdk.aggregate.metrics import MAX_LOSS, Measured
from edge_sdk.aggregate.tally import Tally
from edge_server.strategies.robust import combine_tallies
from tests.parties import Federation, bare_plan, update
from tests.server import stored
from tests.server.helpers import status

PLAN, PUSH = bare_plan(cohort=3, holdout=0.1), np.full(100, 0.1)


def store_rounds(site, updates):
    """Two rounds with the figures that a real sum of these updates gives."""
    report = Federation(PLAN).round(updates).report
    assert report.committed
    stored.start(site.state, PLAN)
    stored.train(site.state, 2, loss=report.loss, evaluation_loss=report.evaluation_loss, held_out=True)


def with_losses(*losses):
    return [update(PUSH, loss=loss, evaluation_loss=loss) for loss in losses]


@pytest.mark.parametrize(
    ("losses", "gate", "shown"),
    [
        ([9e10] * 3, 1e8, "too large"),
        ([9e10, 1, 1], 5e5, "too large"),
        ([9e10, -9e5, 1], 5e5, "too large"),
        ([2.4e-9] * 3, 1e-12, "too small"),
    ],
)
def test_a_loss_out_of_range(site, edgefed, losses, gate, shown):
    store_rounds(site, with_losses(*losses))
    assert "nothing is released" in edgefed("release", "--max-loss", gate, fails=True)
    assert edgefed("status").count(f"{shown} to measure") == 2
    found = status(site.state)
    assert found["evaluation"]["loss"] is found["last_round"]["loss"] is found["last_round"]["evaluation_loss"] is None


@pytest.mark.parametrize(("losses", "gate"), [([9e5, 9e5, 6e5], 8.001e5), ([2.4e-9] * 3, 1e-8), ([-3, -2, -1], -1.99)])
def test_a_loss_that_is_known_to_be_under_the_gate_passes(site, edgefed, losses, gate):
    store_rounds(site, with_losses(*losses))
    assert "is round 1" in edgefed("release", f"--max-loss={gate}")


def test_a_device_whose_training_diverges_still_counts_in_the_evaluation(site, edgefed):
    store_rounds(site, [*with_losses(1, 1), update(PUSH * math.inf, loss=math.inf, evaluation_loss=1e30)])
    assert "too large to measure" in edgefed("release", "--max-loss", 2, fails=True)
    assert status(site.state)["last_round"]["loss"] == pytest.approx(1)


def test_a_mean_of_the_first_revision_that_may_hide_such_a_loss_passes_no_gate(site, edgefed):
    stored.start(site.state, PLAN)
    stored.train(site.state, 2, evaluation_loss=(MAX_LOSS + 2) / 3)
    stored.to_first_revision(site.state)
    assert "too large to measure" in edgefed("release", "--max-loss", 5e5, fails=True)


@pytest.mark.parametrize(("losses", "median"), [([1, 2, MAX_LOSS], 2), ([1, 2, MAX_LOSS, MAX_LOSS], MAX_LOSS)])
def test_the_median_of_groups_is_too_large_only_if_it_rests_on_such_a_group(losses, median):
    measured = combine_tallies([Tally(3, Measured(loss, loss=loss)) for loss in losses]).measured
    assert measured.loss == measured.evaluation_loss == median
