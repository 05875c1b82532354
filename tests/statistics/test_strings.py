from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edge_sdk.features.cells import category
from edge_sdk.features.words import sentences
from edge_server.rounds.survey import findings
from edge_server.rounds.survey.search import default_threshold
from edge_tools.statistics.text import as_text
from tests.statistics.helpers import survey

strings = st.one_of(st.text("abé日🙂 \0", max_size=3), st.text(max_size=2))


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.lists(st.lists(strings, max_size=12), min_size=1, max_size=5), st.integers(1, 3))
def test_exactly_the_values_that_enough_devices_hold_are_counted(devices, threshold):
    figures = survey([{"c": cells} for cells in devices], categories=["c"], threshold=threshold)["categories"]["c"]
    values = [[value for value in map(category, cells) if value is not None] for cells in devices]
    rows, holders = (
        Counter(value for own in values for value in own),
        Counter(value for own in values for value in set(own)),
    )
    assert figures["values"] == {value: count for value, count in rows.items() if holders[value] >= threshold}
    assert figures["other"] == rows.total() - sum(figures["values"].values()) and figures["count"] == rows.total()


def test_spellings_of_one_category_are_one():
    devices = [{"c": ["1.0", "Yes ", "?"]}, {"c": [1, "yes", "yes"]}, {"c": ["+1", "", "YES"]}]
    figures = survey(devices, categories=["c"])["categories"]["c"]
    assert list(figures["values"].items()) == [("yes", 4), ("1", 3)] and figures["missing"] == pytest.approx(2 / 9)


def test_what_one_device_holds_is_counted_only_if_named():
    devices = [{"c": ["a", "Rare"] + ["mine"] * 1000}, {"c": ["a"]}, {"c": ["a"]}]
    result = survey(devices, categories=["c"])
    assert result["categories"]["c"]["values"] == {"a": 3}
    assert "1,001 rows with values that fewer than 2 devices hold" in as_text(result) and "--known c=" in as_text(
        result
    )
    named = survey(devices, categories=["c"], known={"c": ["RARE", "absent"]})["categories"]["c"]
    assert named["values"] == {"a": 3, "rare": 1, "absent": 0} and named["other"] == 1000


def test_values_that_are_all_named_take_one_sum():
    assert survey([{"c": ["present", "absent"]}] * 3, categories=["c"], known={"c": ["present", "absent"]})["sums"] == 1


def test_one_or_two_files_hide_nothing_from_their_owner():
    assert survey([{"c": ["a"]}, {"c": ["b"]}], categories=["c"])["categories"]["c"]["values"] == {"a": 1, "b": 1}


def test_the_threshold_grows_with_the_fleet():
    assert [default_threshold(devices) for devices in (3, 8, 9, 100, 1000)] == [2, 2, 3, 5, 10]


def test_words_are_the_keyboards_and_wait_for_room_in_a_sum(monkeypatch):
    monkeypatch.setattr(findings, "MAX_PREFIXES", 3)
    texts = ["Don’t be LATE, don't! नमस्ते", None, "Straße 12"]
    figures = survey([{"t": texts}, {"t": texts}, {"t": ["zyzzyva"]}], strings=["t"])["strings"]["t"]
    words = Counter(word for sentence in sentences(filter(None, texts * 2)) for word in sentence)
    assert figures["values"] == words and words["don't"] == 4 and figures["other"] == 1 and figures["complete"]


def test_a_search_past_its_limits_says_so():
    result = survey([{"id": [f"{row:x}q" for row in range(3000)]}], categories=["id"])
    figures = result["categories"]["id"]
    assert len(figures["values"]) == 1000 and figures["other"] == 2000 and not figures["complete"]
    assert "past the limits" in as_text(result)
    long = survey([{"c": ["x" * 101, "x" * 100]}], categories=["c"])["categories"]["c"]
    assert long["values"] == {"x" * 100: 1} and not long["complete"]
