"""A file for a plan with a `Table`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from edge_sdk.arrays import Array
from edge_sdk.device.data.files import explained
from edge_sdk.device.data.followed import FollowedTable
from edge_sdk.device.data.index import LineIndex
from edge_sdk.device.data.rereading import Rereading
from edge_sdk.device.data.stored import StoredExamples
from edge_sdk.device.data.table_file import Chunk, TableFile, named, whole_words
from edge_sdk.device.data.tables import Wanted
from edge_sdk.device.data.writing import Ending
from edge_sdk.errors import DataError
from edge_sdk.features.cells import category
from edge_sdk.features.table import Table
from edge_sdk.plan import Plan
from edge_sdk.tasks.examples import ArrayExamples, Examples, Skipped
from edge_sdk.training.examples import join_examples

LARGE_BYTES = 2 << 20
"""Of a larger file, a round that is limited by `max_examples` reads only its own rows."""


class TableReader:
    def __init__(self, path: Path, plan: Plan, columns: str, once: bool, cache: Path | None) -> None:
        assert isinstance(plan.features, Table)
        self.path, self.model, self.features, self._columns = path, plan.model, plan.features, columns
        self._samples = bool(plan.settings.training.max_examples) and not once
        self._rereading = Rereading(path, plan.model, self._read, once=once)
        self._followed: _FollowedFile | None = None
        self._cache, self.skipped = cache, Skipped()

    def examples(self) -> Examples:
        with explained(self.path):
            is_large = self._samples and self.path.stat().st_size > LARGE_BYTES
        if not is_large:
            return self._rereading.examples()
        self._followed = self._followed or _FollowedFile(self.path, self._wanted(), once=False, cache=self._cache)
        examples = _SampledRows(self, self._followed)
        examples.check_any_usable()
        return examples

    def prepare(self, table: TableFile, chunk: Chunk) -> tuple[Array, tuple[Array, ...]]:
        """The chunk's usable rows, and their arrays."""
        arrays, faults = self.features.prepare(dict(zip(self.features.reads, chunk.columns, strict=False)))
        for row, problem in (faults | chunk.faults).items():
            self.skipped.add(table.fault(chunk.lines[row], problem))
        return np.delete(np.arange(len(chunk.lines)), list(faults)), arrays

    def owners(self, column: str) -> Array:
        owners = []
        with explained(self.path):
            table = TableFile(self.path, self._wanted(column))
            for chunk in table.chunks(Ending(self.path, patience=0)):
                usable, _ = self.prepare(table, chunk)
                for row in usable.tolist():
                    if (owner := category(chunk.columns[-1][row])) is None:
                        raise DataError(table.where(chunk.lines[row], f"column {column!r} is empty"))
                    owners.append(owner)
        return np.array(owners)

    def _wanted(self, *more: str) -> Wanted:
        wanted = named([*self.features.reads, *more], self._columns, self.features.header)
        return wanted if more else replace(wanted, last_words=whole_words(self.features.classes))

    def _read(self, ending: Ending) -> Examples:
        table, self.skipped = TableFile(self.path, self._wanted()), Skipped()
        pieces = [self.prepare(table, chunk)[1] for chunk in table.chunks(ending)]
        return _AllRows(self, table, pieces or [self.features.prepare(dict.fromkeys(self.features.reads, ())).arrays])


class _OneFileIndex(LineIndex):
    def paths(self) -> list[Path]:
        return [self.path]


class _FollowedFile(FollowedTable):
    """A table is not a log, so files with similar names are not part of it."""

    index_kind = _OneFileIndex


class _AllRows(ArrayExamples):
    def __init__(self, reader: TableReader, table: TableFile, pieces: Sequence[Sequence[Array]]) -> None:
        super().__init__(reader.model, join_examples(reader.model, pieces), reader.features)
        self._reader, self.columns, self.skipped = reader, frozenset(table.names), reader.skipped

    def owners(self, column: str) -> Array:
        return self._reader.owners(column)


class _SampledRows(StoredExamples):
    def __init__(self, reader: TableReader, table: FollowedTable) -> None:
        super().__init__(reader.model, reader.features)
        self._reader, self._table, self._rows = reader, table, table.refresh()
        self.columns, self.skipped = frozenset(table.names), reader.skipped

    def __len__(self) -> int:
        return self._rows.total

    def read(self, positions: Array) -> tuple[Array, tuple[Array, ...]]:
        with explained(self._table.path):
            found = {position: (row.line, row.cells) for position, row in self._rows.at(positions).items()}
            present = np.flatnonzero(np.isin(positions, list(found)))
            rows = [found[position] for position in positions[present].tolist()]
            chunk = self._table.chunk(rows, last=found.get(len(self) - 1))
        usable, arrays = self._reader.prepare(self._table, chunk)
        return present[usable], arrays
