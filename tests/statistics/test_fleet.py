"""Whom a survey asks, and what the server can open."""

import dataclasses
import itertools
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edge_sdk.errors import PlanError, ProtocolError
from edge_sdk.identity import Signer
from edge_sdk.plan import Settings
from edge_sdk.plan.survey import BRANCHES, MAX_PREFIXES
from edge_sdk.privacy.accounting import epsilon_for
from edge_sdk.privacy.terms import Terms
from edge_sdk.tasks.statistics.counting import END
from edge_sdk.tasks.statistics.question import ColumnQuestion, Inquiry, Question, pack_prefixes
from edge_sdk.wire import messages as m
from edge_server.rounds.survey.coordinator import ask
from tests.parties import FRAGMENTS
from tests.statistics.fleet import Fleet
from tests.statistics.helpers import assert_like_pandas, request

ASKED = request(numbers=["x"], categories=["kind"], threshold=1)


def terms_of(**changes):
    return Terms.of(Settings().changed(**{"cohort": 3} | changes))


def data_of(devices):
    rng = np.random.default_rng(0)
    return [{"x": rng.integers(0, 40, 10 + index) + index, "kind": ["a"] * (10 + index)} for index in range(devices)]


def fleet_of(devices, asked=ASKED, terms=None, largest=None, **options):
    terms = terms or terms_of()
    plan = asked.plan("s", terms.minimum, cohort=largest) if largest else asked.plan_within("s", [terms], devices)
    return Fleet(plan, terms, data_of(devices), **options)


def assert_of_those_who_answered(result, fleet):
    answered = [fleet.keys.index(key) for panel in fleet.state.record.panels for key in panel.devices]
    values = np.concatenate([fleet.data[index]["x"] for index in answered])
    assert result["devices"] == len(answered) and result["categories"]["kind"]["values"] == {"a": len(values)}
    assert_like_pandas(result["numbers"]["x"], values)


def assert_no_small_difference(fleet, fewest):
    """Whatever adding and subtracting opened sums gives is made of devices that are in just the same ones."""
    alike = Counter(tuple(index in opened.devices for opened in fleet.opened) for index in range(len(fleet.data)))
    assert all(count >= fewest for sums, count in alike.items() if any(sums))


@pytest.mark.parametrize(
    ("devices", "changes"),
    [
        (4, {}),
        (4, {"members": list("abcd")}),
        (2, {"members": ["a", "b"]}),
        (4, FRAGMENTS),
        (1, {"aggregation": "plain"}),
        (8, {"cohort": 10}),
        (5, {"collusion": 0.2}),
    ],
)
def test_every_kind_of_terms_is_met(devices, changes):
    terms = Terms.of(Settings().changed(**changes)) if "members" in changes else terms_of(**changes)
    fleet = fleet_of(devices, dataclasses.replace(ASKED, patience=1000), terms)
    result = fleet.run(200)
    assert result["devices"] == devices
    assert_of_those_who_answered(result, fleet)


def test_sums_grow_as_large_as_the_terms_allow():
    def largest(*terms):
        manifest = ASKED.plan_within("s", terms, 3000).manifest
        assert not any(held.objection(manifest) for held in terms)
        return manifest.settings.group_size

    assert largest(terms_of(cohort=1000)) == 5000
    assert largest(terms_of(cohort=120), terms_of(cohort=10)) == 100


def test_a_survey_with_smaller_sums_than_the_terms_is_refused():
    assert "sums of 3 devices" in terms_of(cohort=10).objection(ASKED.plan("s", 3, cohort=100).manifest)


@pytest.mark.parametrize("devices", [7, 8, 13])
def test_a_fleet_larger_than_a_sum_answers_in_panels(devices):
    fleet = fleet_of(devices, largest=5)
    result = fleet.run()
    assert result["devices"] == devices and max(len(opened.devices) for opened in fleet.opened) <= 5
    assert_of_those_who_answered(result, fleet)


def test_those_who_are_there_answer_and_a_latecomer_does_not():
    fleet = fleet_of(10, vanishes=lambda index, message: bool(fleet.opened) and fleet.away.clear())
    fleet.away |= set(range(3, 10))
    assert fleet.run()["devices"] == 3
    assert {opened.devices for opened in fleet.opened} == {frozenset({0, 1, 2})}


@pytest.mark.parametrize("last", [m.CheckIn, m.Keys, m.Shares, m.Upload, m.Reveal])
def test_one_of_four_that_leaves_is_waited_for(last):
    fleet = fleet_of(4, vanishes=lambda index, message: index == 3 and fleet.opened and isinstance(message, last))
    assert fleet.run(200) is None and len(fleet.opened) == 1
    activity = fleet.coordinator.activity(fleet.now).text
    assert "waiting for 1 of the 4 devices" in activity and "difference between two sums" in activity
    fleet.away, fleet.vanishes = set(), lambda index, message: False
    assert_of_those_who_answered(result := fleet.run(), fleet)
    assert result["devices"] == 4


def test_a_sum_that_nobody_finishes_names_the_surveys_own_minimum():
    fleet = fleet_of(4, vanishes=lambda index, message: isinstance(message, m.Keys))
    assert fleet.run(200) is None and "and 3 are needed" in fleet.abandoned[0]


def test_a_larger_fleet_hides_one_that_leaves_among_others():
    fleet = fleet_of(8, vanishes=lambda index, message: index == 0 and fleet.opened and isinstance(message, m.Upload))
    result = fleet.run()
    assert result["devices"] == 5
    assert_of_those_who_answered(result, fleet)
    assert_no_small_difference(fleet, 3)


@settings(max_examples=8, deadline=None, derandomize=True)
@given(
    st.integers(4, 11),
    st.sampled_from([4, 7, 100]),
    st.dictionaries(st.integers(0, 10), st.integers(0, 24), min_size=1, max_size=4),
)
def test_no_dropouts_give_a_wrong_figure_or_a_small_difference(devices, largest, last_messages):
    sent = Counter()

    def vanishes(index, message):
        sent[index] += isinstance(message, m.Step)
        return index in last_messages and sent[index] > last_messages[index]

    fleet = fleet_of(devices, largest=largest, vanishes=vanishes)
    if not (result := fleet.run(300)):
        last_messages, fleet.away = {}, set()
        result = fleet.run()
    assert_of_those_who_answered(result, fleet)
    assert_no_small_difference(fleet, 3)


def test_of_a_rare_string_the_server_opens_at_most_one_more_character():
    shared = ["flu", "日本"]
    own = [["flu-like", "hiv", "日本語"], ["fever", "日曜"], ["fit", "🙂🙃"], ["flu-x"]]
    data = [{"kind": shared + strings * 500} for strings in own]
    fleet = Fleet(request(categories=["kind"]).plan_within("s", [terms_of()], 4), terms_of(), data)
    figures = fleet.run()["categories"]["kind"]
    assert figures["values"] == {"flu": 4, "日本": 4} and figures["other"] == 4000

    def holders(prefix):
        return sum(any(string.encode().startswith(prefix) for string in device["kind"]) for device in data)

    seen = set()
    for opened in fleet.opened:
        [asked] = opened.question.columns
        assert set(opened.totals.fields) <= {"rows", "0 counts", "0 branches"} and set(asked.counted) <= set(shared)
        for slot in np.flatnonzero(opened.totals.fields.get("0 branches", [])):
            prefix, branch = asked.prefixes[slot // BRANCHES], slot % BRANCHES
            assert holders(prefix) >= 2
            seen.add(prefix + (b"" if branch == END else bytes([branch])))
    rare = {text for text in seen if holders(text) < 2}
    assert rare == {b"flu-l", b"flu-x", b"h", b"fe", b"fi", "日本語".encode()[:7], "日曜".encode()[:5], b"\xf0"}


def test_under_epsilon_each_ledger_gets_its_cost_and_nobody_is_left_out_to_hide_a_dropout():
    asked, terms = request(numbers=["x"], epsilon=3.0), terms_of(epsilon=8.0)
    fleet = fleet_of(4, asked, terms, vanishes=lambda index, message: index == 3 and len(fleet.opened) == 2)
    assert fleet.run()["devices"] == 3
    spent = [epsilon_for(device.ledger.rho, terms.delta) for device in fleet.devices]
    assert spent[:3] == pytest.approx([3.0] * 3, rel=1e-3) and 0 < spent[3] < 2.5 and max(spent) <= 3.0


def test_terms_with_epsilon_say_that_it_is_needed():
    with pytest.raises(PlanError, match="add --epsilon with a part of their 8"):
        ASKED.plan_within("s", [terms_of(epsilon=8.0)], 4)


EDGES = np.arange(3.0).tobytes()
GOOD = Inquiry(Question((ColumnQuestion(EDGES), ColumnQuestion())), size=6, minimum=5)


def asking(numbers=GOOD.question.columns[0], strings=GOOD.question.columns[1]):
    return dataclasses.replace(GOOD, question=Question((numbers, strings)))


@pytest.mark.parametrize(
    "inquiry",
    [
        dataclasses.replace(GOOD, minimum=4),
        dataclasses.replace(GOOD, size=2, minimum=2),
        dataclasses.replace(GOOD, size=101, minimum=101),
        dataclasses.replace(GOOD, question=Question(GOOD.question.columns * 2)),
        asking(ColumnQuestion(EDGES, counted=("a",))),
        asking(ColumnQuestion(np.array([0, np.nan]).tobytes())),
        asking(ColumnQuestion(np.arange(2000.0).tobytes())),
        asking(ColumnQuestion(EDGES[:-1])),
        asking(ColumnQuestion(EDGES, cap=0)),
        asking(strings=ColumnQuestion(EDGES)),
        asking(strings=ColumnQuestion(packed_prefixes=pack_prefixes(itertools.repeat(b"a", MAX_PREFIXES + 1)))),
    ],
)
def test_a_device_refuses_a_question_beyond_the_survey(inquiry):
    manifest = ASKED.plan("s", 3, cohort=100).manifest
    ask(manifest, 1, GOOD, Signer(), bytes(32))
    with pytest.raises(ProtocolError):
        ask(manifest, 1, inquiry, Signer(), bytes(32))
