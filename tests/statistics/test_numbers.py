import json
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edge_sdk.device.data import Source
from edge_sdk.errors import DataError
from edge_tools.statistics.files import survey_sources
from tests.statistics.helpers import assert_like_pandas, dealt, request, survey


def awkward_columns(rows):
    rng = np.random.default_rng(0)
    normal = rng.normal(size=rows)
    return pd.DataFrame(
        {
            "tiny": 1e-6 * (1 + normal / 10),
            "huge": 1e9 * rng.random(rows),
            "all scales": 10 ** rng.uniform(-6, 9, rows) * rng.choice([-1, 1], rows),
            "negative": -rng.exponential(50, rows),
            "constant": np.full(rows, 0.1 + 0.2),
            "zero": np.zeros(rows),
            "tied": rng.choice([0, 1 / 3, 2.5, 7], rows, p=[0.6, 0.2, 0.19, 0.01]),
            "heavy": rng.standard_cauchy(rows) ** 3,
            "narrow": 1e9 + 1e-4 * normal,
            "drifting": np.sort(normal),
            "patchy": np.where(np.arange(rows) < 0.9 * rows, np.nan, normal),
        }
    )


@pytest.mark.parametrize("rows", [40, 5000])
def test_awkward_columns_on_uneven_devices_equal_pandas(rows):
    frame = awkward_columns(rows)
    result = survey(dealt(frame, [1, 2, 5, 40, 400]), numbers=frame.columns)
    assert (result["devices"], result["rows"]) == (5, rows) and result["sums"] <= 12
    for name in frame:
        assert_like_pandas(result["numbers"][name], frame[name])


def test_ordinary_columns_take_few_sums():
    rng = np.random.default_rng(1)
    frame = pd.DataFrame({"age": rng.integers(20, 80, 900), "weight": rng.normal(70, 12, 900)})
    assert survey(dealt(frame, [1, 1, 1]), numbers=frame.columns)["sums"] <= 4


def test_a_column_without_values_has_no_figures():
    result = survey([{"a": ["?", "", None]}, {"a": ["n/a"]}], numbers=["a"])
    nothing = {"mean": None, "deviation": None, "quantiles": {}, "histogram": {"edges": [], "counts": []}}
    assert result["numbers"]["a"] == {"count": 0, "missing": 1.0, **nothing}
    assert result["sums"] == 1


@settings(max_examples=20, deadline=None, derandomize=True)
@given(
    st.lists(
        st.lists(st.floats(-1e100, 1e100).map(lambda x: x * (abs(x) > 1e-100)), min_size=1, max_size=8),
        min_size=1,
        max_size=4,
    )
)
def test_any_numbers_equal_pandas(devices):
    result = survey([{"x": values} for values in devices], numbers=["x"])
    assert_like_pandas(result["numbers"]["x"], [value for values in devices for value in values])


def test_the_ends_of_float64_give_finite_figures():
    most = np.finfo(np.float64).max
    result = survey([{"x": [most, most, 5e-324]}, {"x": [-most, 0, np.inf]}], numbers=["x"])
    assert result["numbers"]["x"]["mean"] == most / 5
    json.dumps(result, allow_nan=False)


def test_no_figure_is_the_least_or_greatest_value():
    values = [1234.56, *range(2000, 2030), 87654.3]
    text = json.dumps(survey([{"x": values}], numbers=["x"]))
    assert "1234.5" not in text and "87654" not in text and '"0.5": 2014' in text


def test_a_stray_word_among_numbers_is_missing_and_many_are_an_error(caplog):
    assert survey([{"x": ["1", "#DIV/0!"]}], numbers=["x"])["numbers"]["x"]["missing"] == 0.5
    assert caplog.text.count("'x' holds '#div/0!'") == 1
    with pytest.raises(DataError, match="'sex' holds 'male', which is not a number"):
        survey([{"sex": ["1", "male", "female"]}], numbers=["sex"])


class Stream(Source):
    """Chunks of numbers and of strings that never repeat."""

    examples = None

    def __init__(self, count):
        self.count = count

    def chunks(self, names):
        for start in range(0, 500 * self.count, 500):
            yield {"x": np.arange(500) % 2, "id": [f"row{row}" for row in range(start, start + 500)]}


def test_memory_does_not_grow_with_the_data():
    def peak(chunks):
        tracemalloc.start()
        result = survey_sources(request(numbers=["x"], categories=["id"], threshold=2), [Stream(chunks)])
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert result["categories"]["id"]["other"] == 500 * chunks
        return most

    assert peak(20) < 1.2 * peak(2)
