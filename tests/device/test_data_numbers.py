"""Decimal marks and marks between thousands: the value that was written, or a message."""

import numpy as np
import pandas as pd
import pytest

from edge_sdk.device.data import read_examples
from edge_sdk.errors import DataError
from tests.device.helpers import model_of
from tests.device.test_data import PLAN, plan_of

# The decimal mark, the mark between thousands, and the separator.
LOCALES = {
    "German": (",", ".", ";"),
    "German with tabs": (",", ".", "\t"),
    "German in quotes": (",", ".", ","),
    "English": (".", ",", ","),
    "English with semicolons": (".", ",", ";"),
    "French": (",", "\u202f", ";"),
    "Swedish": (",", " ", ";"),
    "Swiss": (".", "’", ";"),
    "plain": (".", "", ","),
}


def read(tmp_path, content, plan=PLAN):
    path = tmp_path / ("a.jsonl" if content.startswith("{") else "a.csv")
    path.write_text(content, encoding="utf-8")
    return read_examples(path, plan).arrays[0]


@pytest.mark.parametrize("locale", LOCALES)
def test_numbers_in_a_locale_are_read_as_written_or_refused(tmp_path, locale):
    (decimal, thousands, separator), rng, refused = LOCALES[locale], np.random.default_rng(0), 0
    marks, path = str.maketrans({".": decimal, ",": thousands}), tmp_path / "a.csv"
    for _ in range(150):
        digits = rng.integers(0, 5, 2)
        values = rng.uniform(-1, 1, (rng.integers(1, 6), 2)) * 10.0 ** rng.integers(0, 8, 2)
        cells = [[f"{value:,.{n}f}" for value, n in zip(row, digits, strict=True)] for row in values]
        table = pd.DataFrame([[cell.translate(marks) for cell in row] for row in cells], columns=["x0", "x1"])
        table.assign(y=0).to_csv(path, sep=separator, index=False)
        written = np.float32([[cell.replace(",", "") for cell in row] for row in cells])
        if thousands.isascii():
            theirs = pd.read_csv(path, sep=separator, decimal=decimal, thousands=thousands or None)
            np.testing.assert_array_equal(theirs[["x0", "x1"]].to_numpy(np.float32), written)
        is_settled = bool({1, 2, 4} & set(digits))
        if not is_settled and decimal == "," and separator != ";":
            continue  # The same bytes may be an English file, with three decimals throughout.
        try:
            np.testing.assert_array_equal(read_examples(path, PLAN).arrays[0], written)
        except DataError as error:
            assert not is_settled and "may mark thousands or decimals" in str(error)
            refused += 1
    assert refused < 20


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("x0;x1;y\n2.000;1;0\n21,5;1;0\n", [[2000, 1], [21.5, 1]]),
        ("x0;x1;y\n1,5;2.000;0\n", [[1.5, 2000]]),
        ('x0,x1,y,tags\n2.000,1,0,"1,2"\n', [[2, 1]]),
        ("x0;x1;y\n1.234.567;2.000;0\n", [[1234567, 2000]]),
        ("x0;x1;y\n1,5;2.125;0\n1,125;0.5;0\n", [[1.5, 2.125], [1.125, 0.5]]),
        ('x0,x1,y\n"1,234",0.5,0\n"12,34,567",2.125,0\n', [[1234, 0.5], [1234567, 2.125]]),
        ("x0,x1,y\n2.125,2.000,0\n3,1.000,0\n", [[2.125, 2], [3, 1]]),
        ("x0,x1,y,host\n2.125,3.250,0,192.168.100.200\n", [[2.125, 3.25]]),
        ("x;y;ignored\n2.125 0.500;0;1,5\n", [[2.125, 0.5]]),
        ("x;y\n[2.125, 1.500];0\n", [[2.125, 1.5]]),
        ('{"x0": "2.000", "x1": "1,5", "y": 0}\n{"x0": "3.000", "x1": 2.125, "y": 0}\n', [[2000, 1.5], [3000, 2.125]]),
    ],
)
def test_the_file_settles_a_number_with_two_readings(tmp_path, content, expected):
    assert read(tmp_path, content).tolist() == expected


def test_the_last_line_of_a_long_file_settles_the_first(tmp_path):
    x = read(tmp_path, "x0\tx1\ty\n" + "2.000\t1\t0\n" * 25_000 + "1\t0,5\t0\n")
    assert x[0].tolist() == x[-2].tolist() == [2000, 1]


def test_whole_numbers_may_have_thousands(tmp_path):
    plan = plan_of(model_of((2,), "int64"))
    assert read(tmp_path, "x0;x1;y\n1.234;1.000.000;0\n", plan).tolist() == [[1234, 1_000_000]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("x0;x1;y\n1;2;0\n1;2.000;0\n", "line 3, column 'x1' holds '2.000', .* write 2000 .* or 2.0000"),
        ("x0\tx1\ty\n950\t1\t0\n2.000\t1\t0\n", "line 3, column 'x0' holds '2.000', whose point"),
        ("x0,x1,y\n" + '"1,234",2,0\n', "line 2, column 'x0' holds '1,234', .* write 1234 .* or 1,2340"),
        ("x0;x1;y\n1,5;1;0\n2.5;1;0\n2.000;1;0\n", "line 4, column 'x0' holds '2.000'"),
        ("x0;x1;y;ignored\n1;2.000;0;21,5\n", "line 2, column 'x1' holds '2.000'"),
        ("x0;x1;y;host\n2.125;3;0;192.168.100.200\n", "line 2, column 'x0' holds '2.125'"),
        ("x0;x1;y;date\n2.000;3;1;12.05\n950;3;1;13.05\n", "line 2, column 'x0' holds '2.000'"),
        ("x0\tx1\ty\tdate\n2.000\t3\t1\t12.05\n950\t3\t1\t13.05\n", "line 2, column 'x0' holds '2.000'"),
        ('x0,x1,y,version\n"2,125",3,1,1.2\n', "line 2, column 'x0' holds '2,125'"),
        ("x0;x1;y\n1.23.4;1;0\n", "line 2, column 'x0' holds '1.23.4', which is not a number"),
    ],
)
def test_a_number_that_the_file_does_not_settle_gets_its_line_and_the_fix(tmp_path, content, message):
    with pytest.raises(DataError, match=message):
        read(tmp_path, content)


def test_decimal_commas_in_a_list_do_not_double_its_length(tmp_path):
    with pytest.raises(DataError, match=r"line 2, column 'x' holds '1,5 2,5', .* like \[1.5, 2\]"):
        read(tmp_path, "x;y\n1,5 2,5;0\n", plan_of(model_of((-1,))))
