"""Java's `Row` as a dict of raw cells, and an answer as Java's `Answer`."""

from typing import Any

import numpy as np
from java import jclass

from edge_android.runner import to_array
from edge_sdk.prediction import Answer

_Answer = jclass("org.edgefed.core.Answer")


def to_cells(row: Any) -> dict[str, Any]:
    return {cell.name: _value(cell) for cell in row.cells()}


def _value(cell: Any) -> Any:
    if cell.tensor is None:
        return cell.text
    array = to_array(cell.tensor)
    if cell.isFile:
        return array.tobytes()
    return array if array.ndim else array.item()


def to_java(answer: Answer) -> Any:
    label, shares = answer.label, answer.probabilities
    values: list[float] = []
    if not isinstance(label, str | None):
        label, values = None, np.array(label, float).ravel().tolist()
    return _Answer(label, tuple(shares), tuple(shares.values()), tuple(values), answer.problem)
