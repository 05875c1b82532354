"""Named members are clipped if, and only if, they ask for it."""

import numpy as np
import pytest

from edge_server.storage import Store
from tests.parties import Federation, bare_plan, update
from tests.server import stored

MEMBERS = ["a", "b", "c"]


def step_length(plan):
    """After a round in which every update is 10 long."""
    federation = Federation(plan)
    assert any(federation.round([update(np.ones(100))] * 3).checkpoint for _ in range(3))
    return np.linalg.norm(federation.weights)


@pytest.mark.parametrize(
    ("plan", "length"),
    [
        (bare_plan(members=MEMBERS), 10),
        (bare_plan(members=MEMBERS, clip_norm=1), 1),
        (bare_plan(clip_norm=0.5).with_settings(members=MEMBERS), 0.5),
        (bare_plan(members=MEMBERS, clip_norm=1).with_settings(adaptive_clip=True, rounds=7), 10),
    ],
)
def test_clip_norm_alone_clips(plan, length):
    assert step_length(plan) == pytest.approx(length, rel=1e-3)


def test_a_running_plan_of_the_first_revision_can_be_given_a_clip(site, edgefed):
    plan = bare_plan(members=MEMBERS, clip_norm=2, adaptive_clip=True)
    stored.start(site.state, plan)
    stored.train(site.state, 2)
    stored.to_first_revision(site.state)
    plan.save(site.folder / "bare.plan")
    edgefed("add", site.folder / "bare.plan", "--set", "clip_norm=3")
    store = Store(site.state)
    assert store.checkpoint().bounds(store.manifest()).clip_norm == 3
    store.close()
