"""Named members that are absent, on a virtual clock with real devices' messages."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edge_sdk.errors import PlanError
from edge_sdk.privacy.report import privacy_report
from edge_sdk.privacy.terms import Terms
from edge_sdk.secure_sum.pairwise.graph import Graph
from edge_sdk.wire import messages as m
from tests.parties import FRAGMENTS, bare_plan, update
from tests.server.test_rounds import HOUR, PUSH, complete_sum, silo

NAMES = ["north", "south", "east", "west", "centre"]


def test_a_member_that_is_off_delays_only_the_first_round_and_by_seconds():
    federation = silo(*NAMES[:4], quorum=3)
    absent = federation.devices.pop()
    for _ in range(3):
        assert federation.round([update(PUSH)] * 3).report.contributors == 3
    assert federation.now < 10
    federation.devices.append(absent)
    assert federation.round([update(PUSH)] * 4).report.contributors == 4


@pytest.mark.parametrize("scheme", [{}, {"aggregation": "plain"}, FRAGMENTS])
@settings(max_examples=15)
@given(quorum=st.integers(3, 5), sent=st.dictionaries(st.integers(0, 4), st.integers(0, 4), max_size=2))
def test_members_that_vanish_at_any_step_cost_no_deadline_and_the_sum_is_exact(scheme, quorum, sent):
    sent = dict(list(sent.items())[: 5 - quorum])
    federation = silo(*NAMES, quorum=quorum, **scheme)
    result = federation.round([update(PUSH * (index + 1)) for index in range(5)], stop_after=sent)
    assert federation.now < 120
    counted = [index for index in range(5) if federation.key(index) in result.contributors]
    if result.report.committed:
        assert {*counted, *sent} == set(range(5))
        np.testing.assert_allclose(federation.weights, PUSH * (np.mean(counted) + 1), atol=1e-4)
    else:  # The pairwise sum survives the loss of less than a third of those who have joined it.
        assert not scheme and len(sent) == 2


def test_a_member_that_has_left_or_has_gone_since_joining_is_not_waited_for():
    federation = silo(*NAMES[:4], quorum=2)
    poll = m.Poll(federation.begin().announcement.context.attempt)
    steps = {index: federation.steps(index, update(PUSH * (index + 1))) for index in range(3)}
    for index in (0, 2):
        federation.send(index, next(steps[index]))
    federation.wait(HOUR)
    federation.send(3, m.Leave("conditions"))
    federation.send(0, poll)
    federation.send(1, next(steps[1]))
    report = complete_sum(federation, {index: steps[index] for index in (0, 1)}).report
    assert report.dropped == {"left: conditions": 1, "silent at training": 1}
    np.testing.assert_allclose(federation.weights, 1.5 * PUSH, atol=1e-4)


def test_a_member_that_is_still_training_is_waited_for_and_so_is_one_that_the_quorum_needs():
    federation = silo(*NAMES[:4], quorum=3)
    attempt = federation.begin().announcement.context.attempt
    steps = {index: federation.steps(index, update(PUSH)) for index in range(4)}
    for index in (0, 1):
        federation.send(index, next(steps[index]))
    federation.wait(HOUR)
    for index, kind in ((0, m.Poll), (1, m.Poll), (3, m.Heartbeat)):
        assert isinstance(federation.send(index, kind(attempt)), m.Wait)
    assert isinstance(federation.send(2, next(steps[2])), m.Wait)
    federation.send(3, next(steps[3]))
    assert complete_sum(federation, steps).report.contributors == 4


def test_terms_report_and_noise_follow_the_quorum():
    everyone, most = (bare_plan(members=NAMES, epsilon=8, quorum=quorum) for quorum in (None, 3))
    assert (Terms.of(everyone.settings).minimum, Terms.of(most.settings).minimum) == (5, 3)
    assert "sums of 3" in Terms.of(everyone.settings).objection(most.manifest)
    assert "at least 3 of them" in privacy_report(most.manifest)[0].answer
    assert "all of them" in privacy_report(everyone.manifest)[0].answer
    five, three = (plan.manifest.encoding for plan in (everyone, most))
    ratio = (three.mechanism.sigma / three.norm_limit) / (five.mechanism.sigma / five.norm_limit)
    assert ratio == pytest.approx((5 / 3) ** 0.5)
    two = bare_plan(members=NAMES, quorum=2)
    assert "each can work out" in Terms.of(two.settings).exposure
    assert "each can work out" in privacy_report(two.manifest)[0].answer


def test_a_low_quorum_does_not_lower_the_shares_that_rebuild_a_secret():
    assert [Graph.of(size, 2, 0.05).threshold for size in (2, 3, 4, 10)] == [2, 3, 3, 7]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"quorum": 3}, "for a plan with members"),
        ({"members": NAMES, "quorum": 6}, "more than the 5 members"),
        ({"members": NAMES, "quorum": 1}, "from 2 to 100"),
        ({"members": NAMES, "quorum": 2, **FRAGMENTS}, "no fewer than 3"),
        ({"members": NAMES, "min_contributors": 4}, "`quorum`"),
    ],
)
def test_an_unsound_quorum_is_refused(changes, cause):
    with pytest.raises(PlanError, match=cause):
        bare_plan(**changes)
