"""Raw pixels and samples are refused by a plan that was exported on scaled ones; honest data never is."""

import json
import pickle

import numpy as np
import pytest

from edge_sdk import ExampleStore
from edge_sdk.device.data import read_examples
from edge_sdk.errors import DataError
from edge_sdk.plan import Plan, Settings
from edge_sdk.plan.model import Column
from edge_sdk.training.examples import check_columns
from edge_sdk.training.scale import scale_of
from tests.device.helpers import model_of

RNG = np.random.default_rng(0)
PIXELS = RNG.integers(256, size=(40, 3, 4, 4)).astype(np.uint8)
WAVES = np.sin(np.arange(400) * RNG.uniform(0.02, 0.3, (40, 1)) + RNG.uniform(0, 6, (40, 1)))
PHOTOS = np.rint(127.5 + 127.5 * WAVES).astype(np.uint8).reshape(40, 20, 20)
PATIENTS = np.stack([RNG.integers(low, high, 40) for low, high in [(20, 90), (0, 2), (90, 200), (120, 256)] * 3], 1)
WORD_COUNTS = RNG.zipf(2.2, (40, 784)).clip(max=256) - 1


def like(array):
    return RNG.random((4, *array.shape[1:]))


def changed(array, where, value):
    array = array.copy()
    array[where] = value
    return array


def check(example, rows):
    column = Column("x", example.shape[1:], "float32", scale=scale_of(example.astype(np.float32)))
    check_columns([column], [example])
    return check_columns([column], [rows])[0]


WRONG = {
    "bytes": (like(PIXELS), PIXELS, "row 0 of x holds unscaled uint8 values from 0 to 255, .* x / 255"),
    "bytes as floats": (like(PIXELS), PIXELS.astype(np.float32), "float32 values from 0 to 255"),
    "bytes as lists": (like(PIXELS), PIXELS.tolist(), "from 0 to 255"),
    "flat bytes": (RNG.random((4, 48)), PIXELS.reshape(40, 48), "uint8"),
    "colours": (np.full((4, 3), 0.5), PIXELS.reshape(-1, 3)[:64], "uint8 values"),
    "a normalised example": (RNG.normal(size=(4, 3, 4, 4)), PIXELS, "uint8"),
    "one dark picture": (like(PIXELS), PIXELS[:1] // 3, "uint8"),
    "a dark photo as whole numbers": (PHOTOS[:4] / 255, (PHOTOS[:1] // 3).tolist(), "to 85"),
    "resized photos": (PHOTOS[:4] / 255, (PHOTOS[1:] / 2 + PHOTOS[:-1] / 2), "to 255"),
    "raw rows after scaled ones": (like(PIXELS), np.concatenate([PIXELS / 255, PIXELS[:5]]), "row 40 of x"),
    "16-bit photos": (PHOTOS[:4] / 255, PHOTOS.astype(np.uint16) * 257, "uint16 values from 0 to 65535"),
    "16-bit sound": (WAVES[:4], (WAVES * 9000).astype(np.int16), "int16"),
    "scaled twice": (PIXELS[:4], PIXELS / 255, "fractions from 0 to 1, .* give the values unscaled"),
}
HONEST = {
    "measurements": (like(PATIENTS), PATIENTS),
    "measurements as uint8": (like(PATIENTS), PATIENTS.astype(np.uint8)),
    "word counts": (like(WORD_COUNTS), WORD_COUNTS.astype(np.uint8)),
    "flags": (like(PIXELS), PIXELS // 128),
    "an example of zeros": (np.zeros((4, 3, 4, 4)), PIXELS),
    "a window of pulses": (RNG.random((4, 400)), np.rint(130 + 60 * WAVES)),
    "a thermal camera": (like(PIXELS), RNG.integers(15, 45, PIXELS.shape)),
    "pressure maps": (like(PIXELS), RNG.uniform(0, 255, PIXELS.shape)),
    "an accelerometer's counts": (like(WAVES), (WAVES * 9000).astype(np.int16)),
    "outliers": (PHOTOS[:4] / 255, changed(PHOTOS / 255, np.s_[:, 3, 3], 255)),
    "a loud stretch": (WAVES[:4], WAVES * 100),
    "a dead sensor": (WAVES[:4], changed(WAVES, 7, -999)),
    "bytes for a model that scales them": (PIXELS[:4], PIXELS),
    "a black picture for it": (PIXELS[:4], PIXELS // 255),
    "three high measurements as uint8": (RNG.random((4, 3)), RNG.integers(90, 256, (40, 3), np.uint8)),
    "three counts that saturate": (RNG.random((4, 3)), RNG.zipf(1.5, (400, 3)).clip(max=255).astype(np.uint8)),
    "percentages as uint8": (RNG.random((4, 64)), RNG.integers(101, size=(40, 64), dtype=np.uint8)),
}


@pytest.mark.parametrize("name", WRONG)
def test_another_scale_is_refused_with_its_range_and_the_fix(name):
    example, rows, message = WRONG[name]
    with pytest.raises(DataError, match=message) as caught:
        check(example, rows)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


@pytest.mark.parametrize("name", HONEST)
def test_honest_data_is_taken_as_it_is_in_batches_of_any_size(name):
    example, rows = HONEST[name]
    for size in (1, 8, 40):
        taken = [check(example, rows[start : start + size]) for start in range(0, len(rows), size)]
        np.testing.assert_array_equal(np.concatenate(taken), rows.astype(np.float32))


def test_a_plan_that_states_no_scale_takes_any():
    np.testing.assert_array_equal(check_columns(model_of((3, 4, 4)).inputs, [PIXELS])[0], PIXELS)


def test_every_kind_of_file_is_checked(tmp_path):
    plan = Plan.assemble("pixels", model_of((3, 4, 4), scale="small"), Settings(), {"w": np.zeros(100)}, {})
    flat = PIXELS.reshape(40, 48)
    np.savez(tmp_path / "a.npz", x=PIXELS, y=[0] * 40)
    header = ",".join(["y", *(f"x{index}" for index in range(48))])
    np.savetxt(tmp_path / "a.csv", np.c_[[0] * 40, flat], "%d", ",", header=header)
    (tmp_path / "a.jsonl").write_text("".join(json.dumps({"x": x, "y": 0}) + "\n" for x in PIXELS.tolist()))
    for name, place in {"a.npz": "row 0", "a.csv": "line 2", "a.jsonl": "line 1"}.items():
        with pytest.raises(DataError, match=f"{place}.* from 0 to 255"):
            read_examples(tmp_path / name, plan)


def test_the_store_leaves_out_every_raw_row_and_keeps_the_rest(tmp_path):
    store, scaled = ExampleStore(tmp_path), (PIXELS / 255).astype(np.float32)
    dark = PIXELS[:3] // 4
    for x in (scaled[:20], PIXELS.astype(np.float32), dark.astype(np.float32), scaled[20:], PIXELS):
        store.append(x, [0] * len(x))
    np.testing.assert_array_equal(store.read(model_of((3, 4, 4), scale="small"))[0], scaled)
    assert store.problem.startswith("83 of 123 stored examples do not fit: row 20 of x holds unscaled")
