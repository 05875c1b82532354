"""Who counts when more devices are selected than the cohort, on a virtual clock with real devices' messages."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edge_sdk.wire import messages as m
from tests.parties import Federation, bare_plan, update
from tests.server.test_rounds import PUSH

TICK = 0.5


def race(federation, seconds, obeys=True, first_message=lambda index, message: message):
    """One attempt, in which each device trains for its `seconds`, or vanishes if those are infinite."""
    attempt, began = federation.begin().announcement.context.attempt, federation.now
    due = {index: began + took for index, took in enumerate(seconds) if took < math.inf}
    steps, joined = {index: federation.steps(index, update(PUSH * (index + 1))) for index in due}, []
    while not federation.closing:
        for index in list(due):
            if federation.now >= due[index]:
                federation.send(index, first_message(index, next(steps[index])))
                joined.append(index)
                del due[index]
            elif isinstance(reply := federation.send(index, m.Heartbeat(attempt)), m.Hurry) and obeys:
                due[index] = min(due[index], federation.now + reply.seconds)
        for index in joined * 5:
            if isinstance(reply := federation.send(index, m.Poll(attempt)), m.Instruction):
                federation.send(index, steps[index].send(reply))
        federation.wait(TICK * (not federation.closing))
    result = federation.end()
    return [index for index in range(len(seconds)) if federation.key(index) in result.contributors], result.report


@pytest.mark.parametrize("scheme", [{}, {"aggregation": "plain"}, {"groups": 3, "cohort": 9, "combine": "median"}])
@settings(max_examples=10)
@given(st.lists(st.sampled_from([0.0, 1.0, 2.0, 5.0, 500.0]), min_size=12, max_size=12), st.booleans(), st.booleans())
def test_whatever_the_order_the_cohort_is_full_and_no_straggler_holds_it_long(scheme, seconds, obeys, one_vanishes):
    plan = bare_plan(**{"cohort": 6, "training_deadline": 20} | scheme)
    rounds = plan.settings.rounds
    seconds = [math.inf if one_vanishes else 1.0, *seconds[: rounds.selected - 1]]
    could_close = sorted(seconds)[rounds.cohort - 1]
    federation = Federation(plan, rounds.selected)
    counted, report = race(federation, seconds, obeys)
    assert report.seconds <= min(1.75 * could_close + 2, 20 + TICK)
    assert len(counted) == rounds.cohort or (could_close > 20 and not obeys)
    if counted and "groups" not in scheme:
        np.testing.assert_allclose(federation.weights, PUSH * (np.mean(counted) + 1), atol=1e-3)


def test_no_device_loses_twice_in_a_row():
    federation = Federation(bare_plan(cohort=3), devices=4)
    losers = [({0, 1, 2, 3} - set(race(federation, [1, 1, 1, 60])[0])).pop() for _ in range(8)]
    assert all(one != following for one, following in itertools.pairwise(losers))


def test_a_spare_whose_keys_are_bad_loses_only_its_own_place():
    federation = Federation(bare_plan(cohort=3, over_selection=1.6), devices=5)
    for index in range(3):
        federation.check_in(index)
    federation.wait(6)  # These three have the places, and two more come as spares.
    for index in (3, 4):
        federation.check_in(index)

    def spoil(index, keys):
        return m.Keys(keys.attempt, b"nonsense") if index == 3 else keys

    counted, report = race(federation, [2, 2, math.inf, 1, 1], first_message=spoil)
    assert counted == [0, 1, 4] and report.dropped["sent a message that the sum refused"] == 1
