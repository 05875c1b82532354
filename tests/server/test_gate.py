"""Which figures the gate believes, and how commands show them."""

import json

import pytest

from tests.parties import bare_plan
from tests.server import stored
from tests.server.helpers import status

PLAN = bare_plan(holdout=0.1)


def test_status_shows_the_final_evaluation_and_whose_it_is(site, edgefed):
    stored.start(site.state, PLAN)
    assert status(site.state)["evaluation"] is None
    stored.train(site.state, 3, accuracy=0.5, evaluation_loss=2.0, held_out=True)
    assert "50.0%, of round 2's model on held-out examples" in edgefed("status")
    stored.train(site.state, accuracy=0.8, evaluation_loss=1.0, held_out=True, evaluation_only=True)
    assert "80.0%, of round 3's model" in edgefed("status")
    wanted = {"round": 3, "accuracy": 0.8, "accuracy_interval": None, "loss": 1.0, "held_out": True}
    assert status(site.state)["evaluation"] == wanted


def test_training_figures_pass_no_gate_and_go_with_no_release(site, edgefed):
    stored.start(site.state, PLAN)
    stored.train(site.state, 3, accuracy=1.0, evaluation_loss=0.0, held_out=False)
    for gate in (("--min-accuracy", 0.5), ("--max-loss", 1)):
        assert "not known to be on held-out examples" in edgefed("release", *gate, fails=True)
    assert edgefed("release", "--round", 2) == "release 1 is round 2"


def test_under_noise_the_gate_takes_the_low_end_and_the_interval_goes_everywhere(site, edgefed):
    stored.start(site.state, PLAN, epsilon=8)
    noised = {"epsilon": 1.0, "held_out": True, "loss": 2.0, "loss_interval": (1.0, 3.0)}
    stored.train(site.state, 2, accuracy=0.95, accuracy_interval=(0.6, 1.0), **noised)
    assert "low end, 0.6000, which is below 0.9" in edgefed("release", "--min-accuracy", 0.9, fails=True)
    for command in (["release", "--min-accuracy", 0.6], ["releases"], ["status"]):
        assert "95.0% (60.0% to 100.0%)" in edgefed(*command)
    assert "2 (1 to 3)" in edgefed("status")
    edgefed("rollback", "--to", 1)
    listed = [json.loads(line) for line in edgefed("releases", "--json").splitlines()]
    assert [(one["accuracy"], one["accuracy_interval"]) for one in listed] == [(0.95, [0.6, 1.0])] * 2

    stored.train(site.state, accuracy=None, accuracy_interval=(0.0, 1.0), **noised)
    assert "noise hides the accuracy of round 2" in edgefed("release", "--min-accuracy", 0.1, fails=True)


def test_noised_figures_of_the_first_revision_are_no_measurement(site, edgefed):
    stored.start(site.state, PLAN, epsilon=8)
    stored.train(site.state, 2, epsilon=1.0, held_out=True, accuracy=1.0, accuracy_interval=(0.9, 1.0), loss=7.0)
    edgefed("release", "--round", 1)
    stored.to_first_revision(site.state)
    assert "noise hides" in edgefed("release", "--min-accuracy", 0.1, fails=True)
    for command in (["status"], ["releases"], ["release", "--round", 1]):
        assert "hidden by noise" in (said := edgefed(*command)) and "100" not in said.replace("rounds        100", "")
    found = status(site.state)
    assert [found[name]["accuracy"] for name in ("last_round", "evaluation", "release")] == [None] * 3
    assert found["last_round"]["loss"] is None


@pytest.mark.parametrize("changed", [False, True])
def test_an_evaluation_of_the_first_revision_counts_only_if_the_holdout_cannot_have_changed(site, edgefed, changed):
    stored.start(site.state, PLAN)
    stored.train(site.state, 2, accuracy=0.9)
    edgefed("release", "--round", 1)
    edgefed("revoke", "--device", stored.enrol(site.state).hex())
    if changed:
        stored.start(site.state, PLAN, rounds=7)
    stored.to_first_revision(site.state)
    said = edgefed("release", "--min-accuracy", 0.8, fails=changed)
    assert ("not known to be on held-out" if changed else "held-out accuracy 90.0%") in said
