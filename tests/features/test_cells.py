import datetime as dt

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_sdk.features import cells


def test_numbers():
    given_cells = ["1.5", " -2 ", "1e9", "−\uff13", "Yes", False, 7, "", "?", "N/A", None, "abc", "inf", [1, 2]]
    np.testing.assert_array_equal(cells.numbers(given_cells), [1.5, -2, 1e9, -3, 1, 0, 7, *[np.nan] * 7])
    assert (
        list(map(cells.is_missing, ["", " ? ", "n/a", None, np.nan, pd.NA, "abc", "inf"])) == [True] * 6 + [False] * 2
    )


@pytest.mark.parametrize(
    "spellings",
    [
        ["1", "1.0", 1, 1.0, " 01 ", "1e0", np.float32(1)],
        ["100", "1e2", 100.0],
        [">50k", " >50K."],
        ["café", "CAFE\u0301"],
        ["none", "None"],
        ["12345678901234567891", 12345678901234567891],
        [None, "", "?", "NA", np.nan],
    ],
)
def test_each_category_has_one_spelling(spellings):
    assert set(cells.categories(spellings)) == {spellings[0]}


@given(st.text("01.e-+ aNn/?", max_size=7))
def test_a_categorys_spelling_is_its_own(text):
    assert cells.category(cells.category(text)) == cells.category(text)


@pytest.mark.parametrize(
    "cell",
    [
        "2024-01-31 18:30",
        "2024-01-31T19:30:00+01:00",
        " 2024/1/31 6:30 PM",
        "31.01.2024 18:30:00,0",
        "31 Jan 2024 18:30 UTC",
        "January 31, 2024 18:30",
        "1706725800",
        1706725800_000,
        1706725800_000_000_000,
        dt.datetime(2024, 1, 31, 18, 30),
        np.datetime64("2024-01-31T18:30:00.000000000"),
        pd.Timestamp("2024-01-31 13:30", tz="America/New_York"),
    ],
)
def test_times(cell):
    assert cells.times([cell]).tolist() == [pd.Timestamp("2024-01-31 18:30Z").timestamp()]


def test_what_is_no_time_or_has_two_readings_is_not_guessed():
    assert np.isnan(cells.times(["01/02/2024", "2024-13-01", "noon", "", None, pd.NaT])).all()
