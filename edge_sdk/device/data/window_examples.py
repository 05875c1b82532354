"""A log for a plan with `Windows`. A position is a place where a window may start."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from edge_sdk.arrays import Array
from edge_sdk.device.data.files import explained
from edge_sdk.device.data.followed import FollowedTable, RowsByPosition
from edge_sdk.device.data.stored import StoredExamples
from edge_sdk.device.data.table_file import named, whole_words
from edge_sdk.errors import DataError
from edge_sdk.features.cells import category
from edge_sdk.features.windows import Readings, Windows
from edge_sdk.plan import Plan
from edge_sdk.tasks.examples import Examples, Skipped

_NEWEST_ROWS = 200


class WindowReader:
    def __init__(self, path: Path, plan: Plan, columns: str, once: bool, cache: Path | None) -> None:
        assert isinstance(plan.features, Windows)
        self.path, self.model, self.features, self._columns = path, plan.model, plan.features, columns
        wanted = named(self.features.reads, columns, self.features.header)
        wanted = replace(wanted, last_words=whole_words(self.features.classes))
        self.table = FollowedTable(path, wanted, once=once, cache=cache)
        self.skipped = Skipped()

    def examples(self) -> Examples:
        examples = _LogWindows(self, rows := self.table.refresh())
        newest = examples.readings(np.arange(max(rows.total - _NEWEST_ROWS, 0), rows.total))
        if self.skipped.first and np.isnan(newest.times).all() and rows.total > 1:
            raise DataError(f"{self.skipped.first}, and none of the newest rows can be used")
        with explained(self.path):
            self.features.steps.check_pace(newest.times)
        return examples

    def owner_cells(self, column: str) -> list[str | None]:
        wanted = named([*self.features.reads, column], self._columns, self.features.header)
        rows = FollowedTable(self.path, wanted, once=True, cache=None).refresh()
        return [category(row.cells[-1]) for found in rows.stream() for row in found.values()]


class _LogWindows(StoredExamples):
    features: Windows

    def __init__(self, reader: WindowReader, rows: RowsByPosition) -> None:
        super().__init__(reader.model, reader.features)
        self._reader, self._rows, self._steps = reader, rows, reader.features.steps
        self.columns, self.skipped = frozenset(reader.table.names), reader.skipped
        self._owners: Array | None = None

    def __len__(self) -> int:
        """The last places give no window. They count, since under noise a device must not show how long its log is."""
        return len(range(0, self._rows.total, self._steps.step))

    def read(self, positions: Array) -> tuple[Array, tuple[Array, ...]]:
        """Windows that overlap share the reading of their rows."""
        spans = positions[:, None] * self._steps.step + np.arange(self._steps.span)
        rows = np.unique(spans)
        readings, starts = self.readings(rows), np.searchsorted(rows, spans[:, 0])
        is_usable = self.features.are_usable(readings, starts)
        if self._owners is not None:
            owners = self._owners.take(spans, mode="clip")
            is_usable &= (owners == owners[:, :1]).all(axis=1)
        return np.flatnonzero(is_usable), self.features.cut(readings, starts[is_usable])

    def readings(self, rows: Array) -> Readings:
        """Of the rows at these ascending positions. One that is gone has no time."""
        steps, table = self._steps, self._reader.table
        shapes = (len(rows),), (len(rows), len(steps.rows.inputs)), (len(rows), len(steps.answers))
        readings = Readings(*(np.full(shape, np.nan) for shape in shapes))
        for found in filter(None, self._rows.stream(rows)):
            chunk = table.cells(present := list(found.values()))
            part, faults = self.features.read(dict(zip(self.features.reads, chunk.columns, strict=True)))
            for row, problem in (faults | chunk.faults).items():
                self.skipped.add(table.fault_in(present[row], problem))
            for whole, values in zip(readings, part, strict=True):
                whole[np.searchsorted(rows, list(found))] = values
        return readings

    def owners(self, column: str) -> Array:
        """From here on, no window spans the rows of two owners."""
        cells = self._reader.owner_cells(column)[: self._rows.total]
        names, self._owners = np.unique([cell or "" for cell in cells], return_inverse=True)
        usable = [piece[self.read(piece)[0]] for piece in self.split(np.arange(len(self)))]
        owners = names[self._owners[np.concatenate([np.arange(0), *usable]) * self._steps.step]]
        if not len(owners) or (owners == "").any():
            raise DataError(f"{self._reader.path}: each row needs a {column!r}, and each owner's rows must be together")
        return np.asarray(owners)
