"""A log for a plan with `Windows`. A position is a place where a window may start."""

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np

from edge_sdk.arrays import Array
from edge_sdk.device.data.files import explained
from edge_sdk.device.data.followed import FollowedTable, RowsByPosition
from edge_sdk.device.data.stored import StoredExamples
from edge_sdk.device.data.table_file import named, whole_words
from edge_sdk.device.data.tables import Wanted
from edge_sdk.errors import DataError
from edge_sdk.features.base import Side
from edge_sdk.features.cells import category
from edge_sdk.features.windows import LogRows, Windows
from edge_sdk.plan import Plan
from edge_sdk.tasks.examples import PIECE_VALUES, Examples, Skipped

_NEWEST_ROWS = 200


class WindowReader:
    def __init__(self, path: Path, plan: Plan, columns: str, once: bool, cache: Path | None) -> None:
        assert plan.features
        self._path, self._plan, self._features, self._columns = path, plan, plan.features, columns
        wanted = replace(self._wanted(), last_words=whole_words(self._features.classes))
        self._table = FollowedTable(path, wanted, once=once, cache=cache)
        self._skipped = Skipped()

    def examples(self) -> "LogWindows":
        examples = LogWindows(self._table.refresh(), self._plan)
        examples.columns, examples.skipped, examples.source = frozenset(self._table.names), self._skipped, self._path
        examples.check_any_usable()
        return examples

    def owned(self, column: str) -> tuple[Examples, Array]:
        """Windows that each have one value in a column, and those values."""
        rows = FollowedTable(self._path, self._wanted(column), once=True, cache=None).refresh()
        cells = [category(row.cells[-1]) or "" for found in rows.stream() for row in found.values()]
        examples = self.examples()
        names, examples.series = np.unique(cells, return_inverse=True)
        starts = examples.among(np.arange(len(examples)), Side.TRAINING, 0.0) * examples.features.steps.step
        if not len(starts) or "" in names[examples.series[starts]]:
            raise DataError(f"{self._path}: each row needs a {column!r}, and each owner's rows must be together")
        return examples, names[examples.series[starts]]

    def _wanted(self, *more: str) -> Wanted:
        return named([*self._features.reads, *more], self._columns, self._features.header)


class LogWindows(StoredExamples):
    features: Windows
    source: Path | None = None
    series: Array | None = None
    """A number for each row. All rows of a window have the same."""

    def __init__(self, rows: RowsByPosition, plan: Plan) -> None:
        super().__init__(plan.model, plan.features)
        self._rows, self._steps = rows, self.features.steps
        self._faults_met = 0

    def __len__(self) -> int:
        """The last places give no window. They count, since under noise a device must not show how long its log is."""
        return len(range(0, self._rows.total, self._steps.step))

    def read(self, positions: Array) -> tuple[Array, tuple[Array, ...]]:
        """Windows that overlap share the reading of their rows."""
        spans = positions[:, None] * self._steps.step + np.arange(self._steps.span)
        rows = np.unique(spans)
        readings, starts = self.readings(rows), np.searchsorted(rows, spans[:, 0])
        is_usable = self.features.are_usable(readings, starts)
        if self.series is not None:
            series = self.series.take(spans, mode="clip")
            is_usable &= (series == series[:, :1]).all(axis=1)
        return np.flatnonzero(is_usable), self.features.cut(readings, starts[is_usable])

    def split(self, positions: Array) -> Iterator[Array]:
        """The rows between a window and its target are read too, though the model never gets them."""
        batch_size = self.model.batch_size
        size = max(PIECE_VALUES // (self._steps.span * batch_size), 1) * batch_size
        for piece in super().split(positions):
            yield from np.split(piece, range(size, len(piece), size))

    def among(self, positions: Array, side: Side, share: float) -> Array:
        """Most places are not held out, and one row of each is enough to show that."""
        if side is Side.HELD_OUT:
            first_rows, places = np.unique(positions * self._steps.step, return_inverse=True)
            times = self.readings(first_rows).times[places]
            positions = positions[self._steps.sides(times, times, share) == side]
        return super().among(positions, side, share)

    def readings(self, rows: Array) -> LogRows:
        """Of the rows at these ascending positions. One that is gone has no time."""
        steps = self._steps
        shapes = (len(rows),), (len(rows), len(steps.rows.inputs)), (len(rows), len(steps.answers))
        readings = LogRows(*(np.full(shape, np.nan) for shape in shapes))
        for found in filter(None, self._rows.stream(rows)):
            chunk = self._rows.chunk(present := list(found.values()))
            part, faults = self.features.read(dict(zip(self.features.reads, chunk.columns, strict=True)))
            self._faults_met += len(faults)
            for row, problem in (faults | chunk.faults).items():
                self.skipped.add(self._rows.fault(present[row], problem))
            for whole, values in zip(readings, part, strict=True):
                whole[np.searchsorted(rows, list(found))] = values
        return readings

    def check_any_usable(self) -> None:
        """By the newest rows alone, as a log that gives no window would otherwise be read whole."""
        total, self._faults_met = self._rows.total, 0
        times = self.readings(np.arange(max(total - _NEWEST_ROWS, 0), total)).times
        if self._faults_met == len(times) > 1:
            raise DataError(f"{self.skipped.first}, and none of the newest rows can be used")
        with explained(self.source) if self.source else nullcontext():
            self._steps.check_pace(times)
