"""Rows that stay where they are, in their stored type, and are checked only when a round reads them."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from edge_sdk.arrays import Array
from edge_sdk.errors import DataError, RowError
from edge_sdk.features.base import Side
from edge_sdk.plan.model import Model
from edge_sdk.tasks.examples import ArrayExamples, Examples, Skipped
from edge_sdk.training.examples import check_examples, join_examples
from edge_sdk.training.scale import ScaleError

_PROBED_ROWS = 1000

Fault = tuple[Array, DataError]
"""The rows that cannot be used for one reason."""


class StoredExamples(Examples):
    """Examples of which some may prove unusable once they are read."""

    @abstractmethod
    def read(self, positions: Array) -> tuple[Array, tuple[Array, ...]]:
        """Which of `positions` are usable, as ascending indices into it, and their prepared arrays."""

    def prepared(self, positions: Array) -> tuple[Array, ...]:
        return self.read(positions)[1]

    def sides(self, positions: Array, share: float) -> Array:
        sides = np.full(len(positions), Side.NEITHER, np.int8)
        usable, arrays = self.read(positions)
        if len(usable):
            sides[usable] = ArrayExamples(self.model, arrays, self.features).sides(np.arange(len(usable)), share)
        return sides


class StoredArrays(StoredExamples):
    """`arrays` are the model's inputs and targets. Each has a length, and gives its rows at an array of positions."""

    def __init__(self, model: Model, arrays: Sequence[Any], *, skipped: Skipped, source: str = "") -> None:
        super().__init__(model)
        self._arrays, self.skipped, self._source = arrays, skipped, source
        if len(arrays) != len(model.columns) or not all(array.shape for array in arrays):
            check_examples(model, [array if not array.shape else array[np.arange(0)] for array in arrays])
        for column, array in zip(model.columns, arrays, strict=True):
            if len(array) != len(self):
                raise DataError(f"{model.columns[0].name} has {len(self)} rows, but {column.name} has {len(array)}")
        # A wrong shape, type or scale is not the fault of single rows.
        first = next(self.split(np.arange(min(len(self), _PROBED_ROWS))), np.arange(0))
        for _, error in sift(model, [array[first] for array in arrays])[2] if len(first) else ():
            if not is_one_value(error):
                raise error

    def __len__(self) -> int:
        return len(self._arrays[0])

    def read(self, positions: Array) -> tuple[Array, tuple[Array, ...]]:
        try:
            given = [array[positions] for array in self._arrays]
        except DataError as error:  # A file that has changed since this visit began.
            self.skipped.add(str(error))
            return positions[:0], join_examples(self.model, [])
        usable, arrays, faults = sift(self.model, given)
        for rows, fault in faults:
            for row in positions[rows].tolist():
                self.skipped.add(f"{self._source}{renumbered(fault, row)}")
        return usable, arrays


def is_one_value(error: DataError) -> bool:
    return isinstance(error, RowError) and error.position is not None


def renumbered(error: DataError, row: int) -> DataError:
    return RowError(row, error.column, error.problem) if isinstance(error, RowError) else error


def sift(model: Model, arrays: Sequence[Array]) -> tuple[Array, tuple[Array, ...], list[Fault]]:
    """The rows that fit the model, their checked arrays, and the faults of the others."""
    usable, pieces, faults = [np.arange(0)], [], []
    for rows, result in _stretches(model, arrays, np.arange(len(arrays[0]))):
        if isinstance(result, DataError):
            faults.append((rows, result))
        else:
            usable.append(rows)
            pieces.append(result)
    return np.concatenate(usable), join_examples(model, pieces), faults


def _stretches(
    model: Model, arrays: Sequence[Array], rows: Array
) -> Iterator[tuple[Array, tuple[Array, ...] | DataError]]:
    """Halving keeps the cost near that of one check."""
    try:
        yield rows, check_examples(model, arrays)
        return
    except ScaleError as error:
        yield rows[error.rows], error
        parts: list[Any] = [] if error.rows.all() else [~error.rows]
    except DataError as error:
        if len(rows) == 1 or not is_one_value(error):
            yield rows, error
            return
        parts = [slice(len(rows) // 2), slice(len(rows) // 2, None)]
    for part in parts:
        yield from _stretches(model, [array[part] for array in arrays], rows[part])
