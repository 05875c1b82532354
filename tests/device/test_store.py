import signal
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from edge_sdk import ExampleStore
from edge_sdk.device import consent
from edge_sdk.errors import DataError, StateError
from tests.device.helpers import model_of

MODEL = model_of((2,))
SECRET = np.float32([[1234.5678, 8765.4321]])


def rows(*numbers):
    return np.float32([[n, n] for n in numbers]), [0] * len(numbers)


def kept(store):
    return store.read(MODEL)[0][:, 0].tolist()


def test_arrays_and_rows_come_back_in_order_as_the_model_takes_them(tmp_path):
    store = ExampleStore(tmp_path / "new")
    assert (len(store), kept(store), store.append([], []), store.folder.exists()) == (0, [], 0, False)
    assert store.append(*rows(1, 2)) == 2
    store.append(y=[2], x=[[3, 3]], note=[9])
    store.append_rows([{"x": [4.0, 4.0], "y": True}])
    store.append_rows([([5, 5], 1)])
    x, y = store.read(MODEL)
    assert (x[:, 0].tolist(), y.tolist(), x.dtype, y.dtype) == ([1, 2, 3, 4, 5], [0, 0, 2, 1, 1], "float32", "int64")
    assert all(path.stat().st_mode & 0o077 == 0 for path in (store.folder, *store.folder.iterdir()))


def test_rows_of_any_length_are_padded_together(tmp_path):
    store = ExampleStore(tmp_path)
    store.append([[1], [2, 3]], [0, 1])
    store.append([[4, 5, 6]], [2])
    assert store.read(model_of((-1,), "int64", padding=0))[0].tolist() == [[1, 0, 0], [2, 3, 0], [4, 5, 6]]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"x": [[1, 2], [3, np.nan]], "y": [0, 0]}, "row 1 of x holds nan"),
        ({"0": [[1, 2]], "1": ["cat"]}, "row 0 of array 1 must hold numbers, not 'cat'"),
        ({"x": [[1, 2]] * 2, "y": ["cat", {}]}, "row 1 of y must hold numbers"),
        ({"x": [1, np.inf], "y": ["cat", "dog"]}, "row 1 of x holds inf"),
        ({"x": [Path("no such.png")], "y": ["cat"]}, "row 0 of x names no such.png, which cannot be read"),
        ({"x": [[1, 2], [1, None]], "y": [0, 0]}, "row 1 of x must hold numbers"),
        ({"x": [[1, 2]], "y": [0, 1]}, "differ in their numbers of rows"),
        ({"x": [1, 2], "y": 0}, r"for one row, use \[row\]"),
        ({"x": np.zeros((100, 2)), "y": np.zeros(100)}, "raise max_bytes"),
    ],
)
def test_a_bad_batch_is_refused_whole(tmp_path, columns, message):
    store = ExampleStore(tmp_path, max_bytes=1000)
    store.append(*rows(1))
    with pytest.raises(DataError, match=message):
        store.append(**columns)
    assert kept(store) == [1]


def test_rows_that_do_not_fit_the_plan_are_named_and_passed_over(tmp_path, caplog):
    store = ExampleStore(tmp_path)
    store.append(rows(0, 1, 2, 3)[0], [0, 0, 9, 0])
    store.append([[1, 2, 3]], [0])
    assert kept(store) == [0, 1, 3] and len(store) == 5
    assert store.problem == "2 of 5 stored examples do not fit: row 2 of y holds 9, outside 0 to 2"
    assert store.problem in caplog.text


def test_the_oldest_go_beyond_the_size_cap_which_every_opener_keeps(tmp_path):
    ExampleStore(tmp_path, max_bytes=100_000).append(SECRET, [0])
    store = ExampleStore(tmp_path)
    for start in range(0, 10_000, 500):
        store.append(*rows(*range(start, start + 500)))
    assert kept(store) == list(range(10_000 - 100_000 // 64, 10_000))
    assert store.path.stat().st_size < 200_000
    assert all(SECRET.tobytes() not in path.read_bytes() for path in tmp_path.iterdir())


def test_old_examples_are_passed_over_and_then_erased(tmp_path, time_machine):
    store = ExampleStore(tmp_path, max_age_days=10)
    store.append(SECRET, [0])
    time_machine.run(days=6)
    store.append(*rows(2))
    time_machine.reboot(time_machine.moment.calendar + 5 * 86_400)
    assert kept(store) == [2] and SECRET.tobytes() in store.path.read_bytes()
    store.expire()
    assert kept(store) == [2] and SECRET.tobytes() not in store.path.read_bytes()


def test_a_clock_that_starts_in_the_past_and_leaps_neither_erases_nor_preserves(tmp_path, time_machine):
    store, today = ExampleStore(tmp_path, max_age_days=10), time_machine.moment.calendar
    store.append(*rows(1))
    time_machine.reboot(calendar=0)
    store.append(*rows(2))
    assert kept(store) == [1, 2]
    time_machine.set_calendar(today + 30 * 86_400)  # The power had been off for a month.
    store.expire()
    assert kept(store) == [2]
    time_machine.reboot(calendar=0)  # This boot never finds a time server.
    time_machine.run(days=9)
    assert kept(store) == [2]
    time_machine.run(days=2)
    assert kept(store) == []


def test_erasing_leaves_no_trace_and_opting_out_refuses_more(tmp_path):
    store = ExampleStore(tmp_path)
    store.append(np.repeat(SECRET, 5000, 0), np.zeros(5000))
    consent.forget(tmp_path)
    assert all(SECRET.tobytes() not in path.read_bytes() for path in tmp_path.iterdir())
    assert (store.append(SECRET, [0]), len(store)) == (0, 0) and store.path.stat().st_size < 50_000
    consent.opt_in(tmp_path)
    assert store.append(SECRET, [0]) == 1


def test_a_damaged_or_newer_store_is_named_and_can_still_be_erased(tmp_path):
    store = ExampleStore(tmp_path)
    store.append(SECRET, [0])
    with closing(sqlite3.connect(store.path)) as database:
        database.execute("PRAGMA user_version = 3")
    with pytest.raises(StateError, match="format version 3"):
        store.read(MODEL)
    store.path.write_bytes(b"damaged" + store.path.read_bytes())
    with pytest.raises(StateError, match="not a database"):
        store.read(MODEL)
    store.erase()
    assert not list(tmp_path.iterdir())


def test_writers_and_readers_share_it_and_a_kill_loses_nothing_that_was_acknowledged(tmp_path):
    writer = """
import sys, edge_sdk
store = edge_sdk.ExampleStore(sys.argv[1])
for n in range(1, 100_000):
    store.append([[n, n]] * 5, [0] * 5)
    print(n, flush=True)
"""
    store = ExampleStore(tmp_path)
    with subprocess.Popen([sys.executable, "-c", writer, tmp_path], stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            with ThreadPoolExecutor(4) as threads:
                list(threads.map(lambda n: (store.append(*rows(-n)), store.read(MODEL)), range(1, 21)))
        finally:
            process.send_signal(signal.SIGKILL)
        acknowledged = 1 + len(process.stdout.read().split())
    values, counts = np.unique(kept(store), return_counts=True)
    assert {*range(-20, 0), *range(1, acknowledged + 1)} <= set(values)
    assert set(counts[values > 0]) == {5}
