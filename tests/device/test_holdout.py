"""Which rows are held out: by their content alone, and as release 0.1.0 chose wherever its choice was stable."""

import numpy as np
import pytest

from edge_sdk.plan.model import Column, Model
from edge_sdk.tasks.holdout import held_out
from edge_sdk.training.examples import check_examples

LABEL = Column("label", (), "int64")
COLUMNS = {
    "zeros": [Column("x", (-1,), "int64", padding=0), LABEL],
    "tags": [Column("x", (-1,), "int64", padding=1, shortest=3), Column("y", (-1,), "int64", padding=-100)],
    "steps of floats": [Column("x", (-1, 3), "float32", padding=-1), LABEL],
    "channels first": [Column("x", (3, -1), "float32", padding=0), LABEL],
    "mask": [Column("x", (2, -1, 2), "float32", padding=9), Column("mask", (-1,), "bool", padding=1), LABEL],
}


def model_of(columns):
    return Model((), tuple(columns[:-1]), (columns[-1],), 8, "sgd", 0.1)


def random_rows(columns, lengths, seed=0):
    """Rows in which any column but the first may end in its padding value."""
    rng = np.random.default_rng(seed)

    def row(column, length):
        values = rng.integers(10, 1000, [length if extent < 0 else extent for extent in column.shape])
        if column is not columns[0] and column.padding is not None:
            values = np.where(rng.random(values.shape) < 0.5, column.padding, values)
        return values.astype(column.dtype)

    return [[row(column, length) for length in lengths] for column in columns]


def side_in_0_1_0(row, share):
    """That release's hash, in Python's integers."""
    value = 0
    for array in row:
        words = np.ravel(array).view(f"u{array.itemsize}").tolist()
        value = (value + sum(word * 0x9E3779B97F4A7C15**power for power, word in enumerate(words, 1))) % 2**64
        for _ in range(2):
            value = (value ^ value >> 31) * 0xD6E8FEB86659FD93 % 2**64
    return value / 2**64 >= 1 - share


@pytest.mark.parametrize("kind", COLUMNS)
def test_a_row_among_longer_ones_is_on_the_side_that_0_1_0_gave_it_alone(kind):
    model = model_of(COLUMNS[kind])
    rows = random_rows(model.columns, np.random.default_rng(1).integers(1, 12, 200))
    alone = [check_examples(model, [[cell] for cell in row]) for row in zip(*rows, strict=True)]
    expected = [side_in_0_1_0(row, 0.3) for row in alone]
    assert 40 < sum(expected) < 80
    assert [held_out(model, row, 0.3)[0] for row in alone] == expected
    assert held_out(model, check_examples(model, rows), 0.3).tolist() == expected
    longer = [column + extra for column, extra in zip(rows, random_rows(model.columns, [40]), strict=True)]
    assert held_out(model, check_examples(model, longer), 0.3)[:-1].tolist() == expected


@pytest.mark.parametrize("column", [Column("x", (2, 6), "int64", padding=-1), Column("x", (2, -1), "float32")])
def test_rows_whose_length_never_changed_keep_their_sides(column):
    model, rng = model_of([column, LABEL]), np.random.default_rng(0)
    x = rng.integers(1, 1000, (100, 2, 6))
    x[:, :, 4:] = column.padding or 0
    examples = check_examples(model, (x, rng.integers(3, size=100)))
    expected = [side_in_0_1_0(row, 0.5) for row in zip(*examples, strict=True)]
    assert held_out(model, examples, 0.5).tolist() == expected


def test_a_tokenizer_may_pad_further():
    model = model_of([Column("ids", (-1,), "int64", padding=1), Column("mask", (-1,), "int64"), LABEL])
    rng = np.random.default_rng(0)
    mask = np.arange(20) < rng.integers(1, 9, (100, 1))
    ids, labels = np.where(mask, rng.integers(2, 1000, mask.shape), 1), rng.integers(2, size=100)
    short, long = (check_examples(model, (ids[:, :length], mask[:, :length], labels)) for length in (8, 20))
    np.testing.assert_array_equal(held_out(model, short, 0.5), held_out(model, long, 0.5))
