"""A server with the publisher's key calls devices to sums that would not hide them."""

import dataclasses
import os

import numpy as np
import pytest

from edge_sdk.aggregate.tally import Update
from edge_sdk.device.participant import Keep, Mask
from edge_sdk.errors import ProtocolError
from edge_sdk.identity import Signer
from edge_sdk.privacy.terms import Terms
from edge_sdk.secure_sum.one_time import make_card
from edge_sdk.secure_sum.rules import Abandoned
from edge_sdk.tasks.kept import pack_update, unpack_update
from edge_sdk.wire import messages as m
from edge_sdk.wire.codec import decode
from tests.buffered.fleet import Fleet
from tests.parties import bare_plan, identity


def context_of(call):
    return decode(call.assignment.context, m.SumContext)


def with_cards(call, *cards):
    return dataclasses.replace(call, cards=cards)


def other_card(call, manifest, device=None, round=1, **changes):
    context = dataclasses.replace(context_of(call), **changes)
    return make_card(device or identity(), os.urandom(32), manifest, context, round)


def twice(call, manifest):
    device = identity()
    return with_cards(call, call.cards[0], *(other_card(call, manifest, device) for _ in range(2)))


def swapped_key(call, manifest):
    forged = dataclasses.replace(call.cards[1], key=other_card(call, manifest).key)
    return with_cards(call, call.cards[0], forged, call.cards[2])


def lighter_others(call, manifest):
    """Their updates would weigh a third, so the sum would be mostly this device's."""
    return with_cards(call, call.cards[0], *(other_card(call, manifest, round=-7) for _ in range(2)))


# The first card is that of the device that is called.
CALLS = {
    "has 1 devices": lambda call, _: with_cards(call, call.cards[0]),
    "has 2 devices": lambda call, _: with_cards(call, *call.cards[:2]),
    "has 4 devices": lambda call, plan: with_cards(call, *call.cards, other_card(call, plan)),
    "does not hold this device's key": lambda call, plan: with_cards(call, *call.cards[1:], other_card(call, plan)),
    "repeats a device": twice,
    "signature on the one-time key": swapped_key,
    "one-time key is not valid": lambda call, _: with_cards(call, *call.cards[:2], other_card(call, b"another plan")),
    "enrolment": lambda call, plan: with_cards(call, *call.cards[:2], other_card(call, plan, identity(Signer()))),
    "mixes different tasks": lambda call, plan: with_cards(
        call, *call.cards[:2], other_card(call, plan, task="evaluation")
    ),
    "staleness weights": lighter_others,
}


@pytest.mark.parametrize("problem", CALLS)
def test_a_device_sends_nothing_to_a_roster_that_would_not_hide_it(problem):
    fleet = Fleet(3, cohort=3, epsilon=8)
    fleet.visit(0)
    fleet.visit(1)
    manifest = fleet.plan.manifest.sha256
    fleet.tamper = lambda reply: CALLS[problem](reply, manifest) if isinstance(reply, m.SumCall) else reply
    outcome = fleet.visit(2)
    assert outcome.status == "failed" and problem in outcome.detail
    assert (fleet.uploads, fleet.devices[2].ledger.uploads, fleet.devices[2].kept) == ([], 0, None)


def test_devices_that_are_shown_different_weights_give_garbage():
    fleet = Fleet(3, cohort=3)
    for index in range(3):
        fleet.visit(index)
    fleet.tamper = lambda reply: (
        dataclasses.replace(reply, least_staleness=8) if isinstance(reply, m.SumCall) else reply
    )
    fleet.visit(0)
    fleet.visit(1)
    assert "the masks did not cancel" in fleet.closed[0][1].report.abandoned


def test_a_sum_that_lacks_a_member_is_garbage():
    fleet = Fleet(4, cohort=4, min_contributors=4)
    fleet.take_turns(1)
    task = fleet.closed[0][0].publication.task
    total = task.ring.zeros()
    for _, upload, _ in fleet.uploads[:3]:
        total.add(task.ring.unpack(upload.vector))
    assert np.abs(total.signed()[1]).mean() > 2**task.ring.bits / 5, "as if uniformly random"
    with pytest.raises(Abandoned, match="masks did not cancel"):
        task.decode(total, 3, None)


def test_an_update_is_masked_for_one_sum_however_often_the_server_calls():
    fleet, calls = Fleet(3, cohort=3), []
    fleet.visit(0)
    fleet.visit(1)
    fleet.visit(2, until=lambda effect: isinstance(effect, Mask) and not calls.append(effect.seat.call))
    fleet.visit(2, until=lambda effect: isinstance(effect, Keep))
    fleet.kill(2)
    fleet.tamper = lambda reply: dataclasses.replace(calls[0], least_staleness=1)
    with pytest.raises(ProtocolError, match="expected Dismissed"):
        fleet.visit(2)
    assert isinstance(fleet.devices[2].kept, m.Upload) and len(fleet.integers) == 1


def test_the_terms_of_a_synchronous_plan_allow_a_buffered_one_only_at_their_minimum():
    terms = Terms.of(bare_plan().settings)
    assert terms.objection(bare_plan(schedule="buffered").manifest) is None
    assert "at least 7" in terms.objection(bare_plan(schedule="buffered", cohort=3).manifest)


def test_a_kept_update_comes_back_whole():
    update = Update(np.float32([1, np.nan]), 3, 0.5, None, 0.25, np.float64([2]), 1.5, np.int64([7, 8]))
    np.testing.assert_equal(vars(unpack_update(pack_update(update))), vars(update))
