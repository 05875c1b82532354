"""Raw examples in the store, and rounds that read only their own rows of the store, an `.npz` file or arrays."""

import datetime as dt
import sqlite3
import tracemalloc
from contextlib import closing

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_sdk import ExampleStore, Trainer
from edge_sdk.device.data import as_source, read_examples
from edge_sdk.device.data.packing import pack, unpack
from edge_sdk.errors import DataError, MissingColumn
from edge_sdk.features import Table
from edge_sdk.features.base import Side
from edge_sdk.tasks import examples as examples_module
from edge_sdk.tasks.examples import ArrayExamples
from edge_sdk.tasks.holdout import held_out
from edge_sdk.tasks.task import Inputs
from edge_sdk.tasks.training import train
from edge_sdk.training.examples import check_examples
from tests import toy
from tests.device.helpers import model_of
from tests.device.test_data import plan_of
from tests.features.media import COLOURS, coloured, encoded, linear_plan, picture_plan, write
from tests.features.tables import patients, table_plan, tensors_of

CELLS = st.none() | st.text() | st.binary() | st.integers(-(2**63), 2**63 - 1) | st.floats(-1e9, 1e9) | st.booleans()


@given(st.lists(st.tuples(CELLS, CELLS), min_size=1))
def test_raw_cells_come_back_as_they_were(rows):
    columns = {"a": [a for a, _ in rows], "b": [b for _, b in rows], "word": ["x"] * len(rows)}
    [packed] = pack(columns, may_be_raw=True)
    assert unpack(packed) == columns


def test_a_later_model_uses_the_same_stored_rows(tmp_path):
    store, frame = ExampleStore(tmp_path), patients(50)
    store.append(**frame[:30])
    store.append_rows(frame[30:].assign(when=dt.datetime(2024, 1, 31, 6)).to_dict("records"))
    np.testing.assert_array_equal(store.read(table_plan())[0], tensors_of(frame)[0])
    later = Table(numbers={"Dose": (0, 1e-6)}, dates="when", label="ward", classes=["north", "south"])
    x, y = store.read(linear_plan(later))
    kept = frame[frame.ward != "east"]
    np.testing.assert_allclose(x[:, :2], np.column_stack([kept.dose * 1e6, kept.index >= 30]), rtol=1e-6)
    assert y.tolist() == (kept.ward == "south").tolist() and "'east', which is not one of" in store.problem
    assert [cell for chunk in store.chunks(["WARD"]) for cell in chunk["WARD"]] == frame.ward.tolist()
    with pytest.raises(MissingColumn, match="no column 'height'"):
        list(store.chunks(["height"]))


def test_pictures_stay_encoded_and_only_those_of_a_round_are_decoded(tmp_path, monkeypatch):
    store, plan, names = ExampleStore(tmp_path), picture_plan(), [*COLOURS] * 20
    store.append(images=[encoded(coloured(name, seed)) for seed, name in enumerate(names)], label=names)
    store.append(images=[write(tmp_path / "a.png", encoded(coloured("blue"))), coloured("Red")], label=["blue", "red"])
    examples, decoded, decode = store.examples(plan), [], plan.features.decode
    monkeypatch.setattr(plan.features, "decode", lambda cell: decoded.append(cell) or decode(cell))
    rows = examples.sample(Side.TRAINING, 0.3, 5, np.random.default_rng(0))
    x, y = examples.take(np.append(rows, [60, 61]))
    assert len(decoded) == 7 and x.mean(axis=(2, 3)).argmax(axis=1).tolist() == y.tolist() == [*rows % 3, 2, 0]
    assert 8 < len(aside := examples.sample(Side.HELD_OUT, 0.3)) < 30 and not set(aside) & set(rows)


def test_a_store_of_numbers_moves_to_the_new_format_with_its_first_raw_row(tmp_path):
    def version():
        with closing(sqlite3.connect(store.path)) as database:
            return database.execute("PRAGMA user_version").fetchone()[0]

    store = ExampleStore(tmp_path)
    store.append(x=[[1, 2]], y=[0])
    assert version() == 1
    store.append(x=[[3, 4], [5, 6], [7, 8]], y=[1, None, "cat"], note=["a", "b", "c"])
    assert version() == 2 and store.read(model_of((2,)))[0].tolist() == [[1, 2], [3, 4]]
    assert store.problem.startswith("2 of 4")


PLAN = plan_of(model_of((20_000,), "int64"), max_examples=8)
PIXELS, LABELS = np.random.default_rng(0).integers(256, size=(800, 20_000), dtype=np.uint8), np.arange(800) % 3


def stored(kind, folder):
    if kind == "store":
        (store := ExampleStore(folder)).append(PIXELS, LABELS)
        return store
    if kind != "arrays":
        getattr(np, kind)(folder / "a.npz", x=PIXELS, y=LABELS)
    return (PIXELS, LABELS) if kind == "arrays" else folder / "a.npz"


@pytest.mark.parametrize("kind", ["arrays", "savez", "savez_compressed", "store"])
def test_a_round_widens_only_its_own_rows(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(examples_module, "PIECE_VALUES", 1)
    source = as_source(stored(kind, tmp_path))
    tracemalloc.start()
    examples = source.examples(PLAN)
    rows = examples.sample(Side.TRAINING, 0.2, 8, np.random.default_rng(0))
    x, y = examples.take(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < PIXELS.nbytes / 2 and len(rows) == 8
    assert (x == PIXELS[rows]).all() and (y == LABELS[rows]).all()
    assert not held_out(PLAN.model, check_examples(PLAN.model, (PIXELS[rows], LABELS[rows])), 0.2).any()


def test_an_npz_file_that_is_written_over_during_a_round_gives_no_rows(tmp_path):
    examples = as_source(path := stored("savez", tmp_path)).examples(PLAN)
    path.write_bytes(path.read_bytes()[:1000])
    assert not len(examples.take(np.arange(700, 708))[0]) and "written over" in examples.skipped.first


def test_a_bad_row_of_an_npz_file_is_skipped_and_a_bad_shape_is_refused(tmp_path, caplog):
    plan, path = plan_of(model_of((2,))), tmp_path / "a.npz"
    np.savez(path, x=[[1, 2], [np.nan, 0], [3, 4]], y=[0, 1, 2], home=["a", "b", "c"])
    (_, y), owners = read_examples(path, plan, owner="home")
    assert (y.tolist(), owners.tolist()) == ([0, 2], ["a", "c"]) and "row 1 of x holds nan" in caplog.text
    np.savez(path, x=np.zeros((3, 5)), y=[0, 1, 2])
    with pytest.raises(DataError, match="has length 5"):
        read_examples(path, plan)


@pytest.mark.parametrize("algorithm", ["fedavg", "fedsgd"])
def test_small_pieces_and_skipped_rows_change_nothing(monkeypatch, algorithm):
    plan, (x, y) = toy.plan(holdout=0.3, algorithm=algorithm), toy.examples(200)

    def trained(examples):
        return train(Inputs(Trainer(plan), examples, plan.weights()), 0.1, np.random.default_rng(0))

    whole = trained(ArrayExamples(plan.model, (x, y)))
    monkeypatch.setattr(examples_module, "PIECE_VALUES", 1)
    pieces = trained(as_source((np.insert(x, 5, np.nan, axis=0), np.insert(y, 5, 0))).examples(plan))
    np.testing.assert_array_equal(pieces.delta, whole.delta)
    assert (pieces.examples, pieces.accuracy) == (whole.examples, whole.accuracy)
    assert (pieces.loss, pieces.evaluation_loss) == pytest.approx((whole.loss, whole.evaluation_loss))
