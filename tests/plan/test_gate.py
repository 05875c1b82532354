"""A release gate as text."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_sdk.errors import PlanError
from edge_sdk.plan.gate import Gate, Limit

NUMBERS = st.floats(allow_nan=False, allow_infinity=False)
LIMITS = st.builds(Limit, st.sampled_from(["loss", "mae", "top_3"]), st.booleans(), NUMBERS)


@given(st.lists(LIMITS, max_size=4))
def test_a_gate_is_read_back_from_its_text(limits):
    assert Gate.parse(str(Gate(tuple(limits)))) == Gate(tuple(limits))


def test_options_and_text_give_the_same_gate_however_they_are_spaced():
    assert Gate.of_options([" AUC = 0.9", "f1=.5"], ["mae=1e3"]) == Gate.parse("auc >= 0.9,f1>=0.5, mae<=1000,")
    assert not Gate.parse(" ")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("auc", "such as auc>=0.9"),
        ("auc=0.9", "such as auc>=0.9"),
        (">=1", "a metric's name"),
        ("auc>=0,9", "not '9'"),
        ("f1_macro>=90", "from 0 to 1"),
        ("mae<=nan", "finite"),
        ("mae<=1," * 65, "at most 64"),
    ],
)
def test_a_mistyped_gate_is_refused(text, said):
    with pytest.raises(PlanError, match=said):
        Gate.parse(text)
