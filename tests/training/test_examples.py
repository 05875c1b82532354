import numpy as np
import pytest

from edge_sdk.errors import DataError
from edge_sdk.plan.model import Column
from edge_sdk.training.examples import check_columns

NUMBERS = Column("x", (2,), "float32")
LABEL = Column("y", (), "int64", classes=3)
WORDS = Column("x", (-1,), "int64", classes=9, padding=0, shortest=2, longest=4)
TAGS = Column("y", (-1,), "int64", classes=3, padding=-100)


@pytest.mark.parametrize(
    ("column", "rows", "expected"),
    [
        (NUMBERS, np.array([[1, 255]], np.uint8), [[1, 255]]),
        (NUMBERS, np.array([[0.5, 2.0]]), [[0.5, 2]]),
        (NUMBERS, np.array([[0.5, 2.0]], ">f4"), [[0.5, 2]]),
        (NUMBERS, [], []),
        (LABEL, np.array([2.0, 0.0]), [2, 0]),
        (LABEL, np.arange(3)[::-1], [2, 1, 0]),
        (WORDS, [[1, 2, 3], [], [4]], [[1, 2, 3], [0, 0, 0], [4, 0, 0]]),
        (WORDS, np.array([np.array([1]), np.array([2, 3])], object), [[1, 0], [2, 3]]),
        (WORDS, [[5]], [[5, 0]]),
        (TAGS, [[1, -100]], [[1, -100]]),
        (Column("x", (3,), "int64", 9, 0), [[1], [2, 3]], [[1, 0, 0], [2, 3, 0]]),
        (
            Column("x", (2, -1), "float32", padding=0),
            [[[1], [2]], [[1, 2], [3, 4]]],
            [[[1, 0], [2, 0]], [[1, 2], [3, 4]]],
        ),
    ],
)
def test_conversions(column, rows, expected):
    (array,) = check_columns([column], [rows])
    assert (array.dtype, array.ndim, array.tolist()) == (column.dtype, 1 + len(column.shape), expected)


@pytest.mark.parametrize(
    ("column", "rows", "message"),
    [
        (NUMBERS, [[0, 0], [0, np.inf]], "row 1 of x holds inf"),
        (NUMBERS, [[1e300, 0]], "row 0 of x holds inf"),
        (NUMBERS, [[0, 0], [0]], "row 1 of x has length 1"),
        (NUMBERS, np.zeros((2, 1, 2)), r"has shape \(1, 2\), but the model takes \(2,\)"),
        (NUMBERS, [["a", "b"]], "must hold numbers"),
        (NUMBERS, [[1, 2], ["a"]], "row 1 of x"),
        (NUMBERS, [[1, None]], "must hold numbers"),
        (NUMBERS, 5, "must be an array of rows"),
        (NUMBERS, None, "must be an array of rows"),
        (LABEL, [0, -1], "row 1 of y holds -1"),
        (LABEL, [0, 1.5], "row 1 of y holds 1.5"),
        (LABEL, [np.nan], "row 0 of y holds nan"),
        (LABEL, [0, [1, 2]], "row 1 of y has shape"),
        (LABEL, np.array([2**64 - 1], np.uint64), "row 0 of y"),
        (WORDS, [[1], [1, 9]], "row 1 of x holds 9, outside 0 to 8"),
        (WORDS, [[1], [1] * 5], "row 1 of x has length 5; the model takes at most 4"),
        (WORDS, [[1], [1, [2]]], "row 1 of x is not a rectangular"),
        (WORDS, [[1], ["to", "be"]], "must hold numbers"),
    ],
)
def test_errors_name_the_row_and_column(column, rows, message):
    with pytest.raises(DataError, match=message):
        check_columns([column], [rows])


def test_columns_agree():
    x, y = check_columns([WORDS, TAGS], [[[1, 2, 3]], [[1]]])
    assert (x.tolist(), y.tolist()) == ([[1, 2, 3]], [[1, -100, -100]])
    with pytest.raises(DataError, match="x has 1 rows, but y has 2"):
        check_columns([NUMBERS, LABEL], [[[0, 0]], [0, 0]])
    with pytest.raises(DataError, match=r"takes 2 arrays \(x, y\), not 1"):
        check_columns([NUMBERS, LABEL], [[[0, 0]]])
