"""Telling values that are plainly on another scale than the example that a plan was exported with.

An example may be random numbers that stand in for measurements of any size, so size alone proves nothing. A refusal
takes many values in many places of a row, which no outlier has, and the marks of raw pixels or samples.
"""

import numpy as np

from edge_sdk.arrays import Array
from edge_sdk.errors import RowError
from edge_sdk.plan.model import Column, Scale

_SMALL = 16  # Values that are scaled to 0..1, or normalised, stay below this.
_NORMALISED = 4  # Normalised pixels stay below this.
_LARGE = 32
_BRIGHT, _WHITE, _BYTE = 192, 250, 255
_MANY_PLACES, _MANY_SHARE = 8, 0.01
_ENOUGH_TO_JUDGE = 256


class ScaleError(RowError):
    """`rows` is a mask of all the rows that are on the wrong scale."""

    def __init__(self, rows: Array, column: str, problem: str) -> None:
        super().__init__(int(rows.argmax()), column, problem)
        self.rows, self.args = rows, (rows, column, problem)


def scale_of(example: Array) -> Scale | None:
    """What a column's example shows of its scale. Zeros and small whole numbers show nothing."""
    if example.dtype.kind != "f" or not example.size:
        return None
    if _fills_bytes(example):
        return "bytes"
    if np.abs(example).max() > _SMALL or _is_whole(example):
        return None
    return "small_signal" if _is_signal(example) else "small"


def check_scale(column: Column, array: Array, given: np.dtype, largest: float) -> None:
    """`array` holds finite floats up to `largest` in size, which came as the type `given`."""
    if column.scale == "bytes":
        if largest <= _NORMALISED and not _is_whole(array):
            problem = (
                f"holds fractions from {array.min():.3g} to {array.max():.3g}, but the plan was exported with values "
                "from 0 to 255: give the values unscaled, or export with an example on their scale"
            )
            raise ScaleError(np.ones(len(array), bool), column.name, problem)
    elif column.scale and largest > (_LARGE if column.scale == "small_signal" or given == np.uint8 else _BRIGHT):
        rows = np.abs(array).reshape(len(array), -1).max(axis=1) > _SMALL
        if _is_raw(column, values := array[rows], given):
            problem = (
                f"holds unscaled {given.name} values from {values.min():g} to {values.max():g}, but the plan was "
                "exported with values scaled to about 1: scale them as the example was (for uint8 pixels, x / 255), "
                "or export with an example on their scale"
            )
            raise ScaleError(rows, column.name, problem)


def _is_raw(column: Column, values: Array, given: np.dtype) -> bool:
    is_signal = column.scale == "small_signal"
    if _fills_bytes(values):
        return is_signal or _is_whole(values)
    if given == np.uint8 and (is_signal or len(column.shape) >= 3):
        return _many(values > _LARGE)  # A dark picture.
    if given == np.uint8 and _are_colours(values):
        return True
    # Samples of another width, such as 16-bit sound. A stuck sensor, or a code for "missing", has few levels.
    return is_signal and _is_whole(values) and _many(np.abs(values) > _LARGE) and len(np.unique(values)) > _SMALL


def _fills_bytes(values: Array) -> bool:
    return bool(_WHITE <= values.max() <= _BYTE and values.min() >= 0) and _many(values >= _BRIGHT)


def _are_colours(values: Array) -> bool:
    """Whether every channel runs from dark to bright. Measurements have ranges of their own; counts are mostly low."""
    darkest, middle, brightest = np.percentile(values, [0, 50, 100], axis=0)
    are_spread = (darkest <= _LARGE) & (middle > _LARGE) & (brightest >= _BRIGHT)
    return bool(are_spread.size in (3, 4) and are_spread.all() and values.max() >= _WHITE)


def _many(marked: Array) -> bool:
    places = np.count_nonzero(marked.any(axis=0))
    return bool(places >= _MANY_PLACES and np.count_nonzero(marked) >= _MANY_SHARE * marked.size)


def _is_whole(values: Array) -> bool:
    return bool((values == np.rint(values)).all())


def _is_signal(example: Array) -> bool:
    """Whether neighbours along a long axis of a row correlate by over a half, as random numbers do not."""
    axes = [axis for axis in range(1, example.ndim) if example.shape[axis] >= _MANY_PLACES]
    is_smooth = any(np.mean(np.diff(example, axis=axis) ** 2) < example.var() for axis in axes)
    return is_smooth and example.size >= _ENOUGH_TO_JUDGE
