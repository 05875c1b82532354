"""`Participant.visit` against a server that may answer anything."""

from collections import Counter
from functools import cache

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from edge_sdk.device.outcome import MAX_RETRY, Outcome
from edge_sdk.device.participant import Compute, Fetch, Participant, Persist, Prepare, Respond, Send
from edge_sdk.errors import EdgefedError
from edge_sdk.identity import Signer
from edge_sdk.privacy.ledger import Ledger
from edge_sdk.privacy.terms import Terms
from edge_sdk.wire import messages as m
from edge_server.rounds.publication import make_offer
from tests.parties import PUBLISHER, Federation, bare_plan, identity

NOISED = {"cohort": 3, "epsilon": 8, "participations": 3}
PLANS = [bare_plan(**NOISED), bare_plan(**NOISED, epochs=2), bare_plan(cohort=3)]
DEVICE, TERMS = identity(), Terms.of(PLANS[0].settings)
STEPS = [m.Keys(b"", b""), m.Shares(b"", b""), m.Upload(b"", b""), m.Confirmation(b"", b""), m.Reveal(b"", b"")]


@cache
def replies():
    """The first is the assignment of the first plan."""
    return [
        *(Federation(plan).begin().announcement.assignment for plan in PLANS),
        m.Assignment(b"", b"", b"", b""),
        *(make_offer(plan.manifest, PUBLISHER) for plan in PLANS),
        make_offer(PLANS[0].manifest, Signer()),
        m.Wait(),
        m.Roster(0, 3, b""),
        m.Survivors(b""),
        *(m.Dismissed("contributed", delay) for delay in (0.0, -1.0, np.nan)),
    ]


def any_answer(effect, rng):
    """Mostly one that lets the visit go on, so that it gets far."""
    odd = rng.random() < 0.2
    match effect:
        case Prepare():
            return Outcome.declined(rng.choice(["conditions", "no_examples"])) if odd else None
        case Send(request) if not odd:
            return replies()[0] if isinstance(request, m.CheckIn) else m.Survivors(b"")
        case Send():
            return rng.choice(replies())
        case Fetch():
            return None if odd else b"model"
        case Compute() | Respond():
            return rng.choice(STEPS)


def run_visit(device, rng):
    """Checks each effect, and returns the ending and the number of uploads."""
    visit, result, stored, uploads = device.visit(), None, device.ledger, 0
    first, cost = stored, PLANS[0].manifest.encoding.mechanism.cost
    try:
        for number in range(100):
            effect = visit.send(result)
            # A server can keep a device waiting for as long as it likes, so after a while this one stops.
            result = m.Dismissed("late", 0.0) if number > 30 and isinstance(effect, Send) else any_answer(effect, rng)
            match effect:
                case Persist(Ledger() as ledger):
                    stored = ledger
                case Compute():
                    assert device.manifest.settings.noised and first.uploads < 3
                case Send(m.Upload()):
                    uploads += 1
                    assert stored.uploads == first.uploads + uploads
                    assert stored.rho >= first.rho + 0.999 * uploads * cost
    except StopIteration as end:
        assert isinstance(end.value, Outcome) and 0 <= end.value.retry_after <= MAX_RETRY
        return "outcome", uploads
    except EdgefedError:
        return "error", uploads
    raise AssertionError("the visit does not end")


def test_a_visit_ends_in_an_outcome_or_our_error_and_no_upload_leaves_before_its_cost_is_stored():
    seen = Counter()

    @settings(max_examples=500)
    @given(st.randoms(use_true_random=True), st.integers(0, 3), st.sampled_from([None, PLANS[0].manifest]))
    def check(rng, spent, manifest):
        ending, uploads = run_visit(Participant(DEVICE, TERMS, Ledger(spent, 0.0), manifest), rng)
        seen[ending, uploads > 0] += 1

    check()
    assert len(seen) == 4 and min(seen.values()) >= 5, seen
