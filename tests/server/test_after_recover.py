"""What releases can rely on once a database has been lost or damaged."""

import os

import pytest

from tests.parties import bare_plan
from tests.server import stored
from tests.server.helpers import status

PLAN, GOOD = bare_plan(holdout=0.1), {"accuracy": 0.9, "held_out": True}
GATE = ("release", "--min-accuracy", 0.5)


@pytest.fixture
def lose_all_since_round_4(site, edgefed):
    stored.start(site.state, PLAN)
    stored.train(site.state, 4, **GOOD)
    older = (site.state / "server.db").read_bytes()

    def lose():
        (site.state / "server.db").write_bytes(older)
        edgefed("recover")

    return lose


def test_the_checkpoints_of_lost_releases_outlive_later_rounds(site, edgefed, lose_all_since_round_4):
    edgefed("release", "--round", 3)
    edgefed("release")
    stored.train(site.state, 11)
    lose_all_since_round_4()
    stored.train(site.state)
    found = status(site.state)
    assert found["release"]["round"] == 4 and {3, 4} <= set(found["checkpoints"])


@pytest.mark.parametrize("live", [3, 20])
def test_the_gate_does_not_fall_back_on_an_old_evaluation(site, edgefed, lose_all_since_round_4, live):
    edgefed("release", "--round", 3)
    stored.train(site.state, 16, **GOOD)
    edgefed("release", "--round", live)
    lose_all_since_round_4()
    assert "round 20 has not been evaluated" in (said := edgefed(*GATE, fails=True)) and "--round" in said
    assert "is round 3" in edgefed(*GATE, "--round", 3)
    stored.train(site.state, **GOOD)
    assert "is round 20" in edgefed(*GATE)


def test_the_gate_does_not_go_behind_the_live_release(site, edgefed):
    stored.start(site.state, PLAN)
    stored.train(site.state, 4, **GOOD)
    assert "is round 3" in edgefed(*GATE)
    edgefed("release")
    assert "round 4 has not been evaluated" in edgefed(*GATE, fails=True)


@pytest.mark.parametrize("damage", [lambda content: content[:20_000], lambda content: os.urandom(5000)])
def test_a_damaged_database_gets_advice_that_works(site, edgefed, damage):
    stored.start(site.state, PLAN)
    stored.train(site.state, 4)
    database = site.state / "server.db"
    database.write_bytes(damage(database.read_bytes()))
    for command in ("status", "recover"):
        assert f"away, and run `edgefed recover --state {site.state}`" in edgefed(command, fails=True)
    database.rename(site.folder / "damaged.db")
    edgefed("recover")
    assert status(site.state)["round"] == 4
