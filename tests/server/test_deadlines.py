"""Slow transfers under the default deadlines, on a virtual clock."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_sdk.wire import messages as m
from edge_sdk.wire.transfer import SLOWEST_RATE
from edge_server.rounds.deadline import Deadline
from edge_server.rounds.events import Transferred
from tests.parties import FRAGMENTS, Federation, bare_plan, update

SIZE = 2_000_000
MODES = {"pairwise": {}, "plain": {"aggregation": "plain"}, "fragments": FRAGMENTS}


def round_with_one_slow_device(direction, position_after, **settings):
    """Device 0 is at byte `position_after(seconds)` of that transfer. All else is instant, and all send heartbeats."""
    federation = Federation(bare_plan(SIZE, **{"cohort": 4} | settings))
    publication = federation.begin()
    poll, slow = m.Poll(publication.announcement.context.attempt), federation.key(0)
    steps = [federation.steps(index, update(np.zeros(SIZE))) for index in range(4)]
    pending, began = {index: next(one) for index, one in enumerate(steps)}, None

    def still_moving(message):
        nonlocal began
        if direction == "upload" and not isinstance(message, m.Upload):
            return False
        began = federation.now if began is None else began
        size = len(message.vector if direction == "upload" else publication.model)
        position = position_after(federation.now - began)
        federation.handle(Transferred(slow, direction, min(int(position), size)))
        return position < size

    while not federation.closing:
        for index in range(4):
            if index not in pending:
                if isinstance(reply := federation.send(index, poll), m.Instruction):
                    pending[index] = steps[index].send(reply)
            elif index or not still_moving(pending[index]):
                federation.send(index, pending.pop(index))
        federation.wait(1)
    return federation.end().report


@pytest.mark.parametrize("direction", ["download", "upload"])
@pytest.mark.parametrize("mode", MODES)
def test_a_transfer_at_the_slowest_rate_is_waited_for(mode, direction):
    report = round_with_one_slow_device(direction, lambda seconds: SLOWEST_RATE * seconds, **MODES[mode])
    assert (report.contributors, report.dropped) == (4, {}) and report.seconds > 800


def test_a_members_transfer_is_waited_for_too():
    settings = {"members": list("abcd"), "training_deadline": 60, "phase_deadline": 60}
    for direction in ("download", "upload"):
        assert round_with_one_slow_device(direction, lambda seconds: 9000 * seconds, **settings).contributors == 4


@pytest.mark.parametrize(
    ("direction", "position_after", "phase", "seconds"),
    [
        ("upload", lambda seconds: 0, "upload", 120),
        ("upload", lambda seconds: seconds, "upload", 120),
        ("upload", lambda seconds: SLOWEST_RATE / 2 * seconds, "upload", 240),
        ("upload", lambda seconds: 3_000_000 + seconds, "upload", 120),
        ("upload", lambda seconds: SLOWEST_RATE * (seconds % 50), "upload", 170),
        ("download", lambda seconds: seconds, "training", 600),
    ],
    ids=["heartbeats", "drips", "half the rate", "a fast start", "starts over", "drips its download"],
)
def test_a_device_below_that_rate_holds_the_round_for_a_bounded_time(direction, position_after, phase, seconds):
    report = round_with_one_slow_device(direction, position_after)
    assert (report.contributors, report.dropped) == (3, {f"missed the deadline at {phase}": 1})
    assert seconds <= report.seconds < seconds + 20


@given(st.lists(st.tuples(st.floats(0, 30), st.integers(-10, 10**6)), max_size=30))
def test_no_reports_gain_more_time_than_has_passed_or_than_their_bytes_take(reports):
    deadline, now = Deadline(0.0, 120, 12), 0.0
    for pause, position in reports:
        now += pause
        deadline.moved(b"device", "upload", position, now)
    most = min(now, max([0, *(position for _, position in reports)]) / SLOWEST_RATE)
    assert not deadline.missed_by({b"device"}, 119.9)
    assert deadline.missed_by({b"device"}, 120 + most + 1e-6) == [b"device"]
