"""A file for a plan with a `Table`."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from edge_sdk.arrays import Array
from edge_sdk.device.data.files import PARQUET, explained, file_format
from edge_sdk.device.data.index import LineIndex
from edge_sdk.device.data.rereading import Rereading
from edge_sdk.device.data.stored import StoredExamples
from edge_sdk.device.data.table_file import Chunk, TableFile, named, whole_words
from edge_sdk.device.data.tables import Row
from edge_sdk.device.data.writing import Ending, HalfWritten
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
        self._indexed: tuple[TableFile, LineIndex] | None = None
        self._cache, self.skipped = cache, Skipped()

    def examples(self) -> Examples:
        with explained(self.path):
            is_followed = self._is_large() and file_format(self.path) != PARQUET
        if not is_followed:
            return self._rereading.examples()
        if self._indexed is None:
            table = self._table()
            self._indexed = table, _OneFileIndex(self.path, table.rows, cache=self._cache, purpose=table.purpose)
        table, index = self._indexed
        rows = index.refresh()

        def at(positions: Array) -> dict[int, Row]:
            return {position: (found.line, found.cells) for position, found in rows.at(positions).items()}

        examples = _SampledRows(self, table, len(rows), at)
        examples.check_any_usable()
        return examples

    def prepare(self, table: TableFile, chunk: Chunk, skipped: Skipped) -> tuple[Array, tuple[Array, ...]]:
        """The chunk's usable rows, and their arrays."""
        arrays, faults = self.features.prepare(dict(zip(self.features.reads, chunk.columns, strict=False)))
        for row, problem in (faults | chunk.faults).items():
            skipped.add(table.fault(chunk.lines[row], problem))
        return np.delete(np.arange(len(chunk.lines)), list(faults)), arrays

    def owners(self, column: str) -> Array:
        owners = []
        with explained(self.path):
            table = self._table(column)
            for chunk in table.chunks(Ending(self.path, patience=0)):
                usable, _ = self.prepare(table, chunk, self.skipped)
                for row in usable.tolist():
                    if (owner := category(chunk.columns[-1][row])) is None:
                        raise DataError(table.where(chunk.lines[row], f"column {column!r} is empty"))
                    owners.append(owner)
        return np.array(owners)

    def _is_large(self) -> bool:
        return self._samples and self.path.stat().st_size > LARGE_BYTES

    def _table(self, *more: str) -> TableFile:
        features = self.features
        wanted = named([*features.reads, *more], self._columns, features.header)
        return TableFile(self.path, wanted if more else replace(wanted, last_words=whole_words(features.classes)))

    def _read(self, ending: Ending) -> Examples:
        table, self.skipped = self._table(), Skipped()
        if self._is_large() and file_format(self.path) == PARQUET:
            file = table.open_parquet(ending)

            def at(positions: Array) -> dict[int, Row]:
                with suppress(HalfWritten):
                    return {row[0] - 1: row for row in file.read(table.picked, np.unique(positions))}
                return {}

            return _SampledRows(self, table, len(file), at)
        pieces = [self.prepare(table, chunk, self.skipped)[1] for chunk in table.chunks(ending)]
        return _AllRows(self, table, pieces or [self.features.prepare(dict.fromkeys(self.features.reads, ())).arrays])


class _OneFileIndex(LineIndex):
    """A table is not a log, so files with similar names are not part of it."""

    def paths(self) -> list[Path]:
        return [self.path]


class _AllRows(ArrayExamples):
    def __init__(self, reader: TableReader, table: TableFile, pieces: Sequence[Sequence[Array]]) -> None:
        super().__init__(reader.model, join_examples(reader.model, pieces), reader.features)
        self._reader, self.columns, self.skipped = reader, frozenset(table.names), reader.skipped

    def owners(self, column: str) -> Array:
        return self._reader.owners(column)


class _SampledRows(StoredExamples):
    """`at` gives the rows at some positions, but for those that the file no longer holds."""

    def __init__(
        self, reader: TableReader, table: TableFile, count: int, at: Callable[[Array], dict[int, Row]]
    ) -> None:
        super().__init__(reader.model, reader.features)
        self._reader, self._table, self._count, self._at = reader, table, count, at
        self.columns, self.skipped = frozenset(table.names), reader.skipped

    def __len__(self) -> int:
        return self._count

    def read(self, positions: Array) -> tuple[Array, tuple[Array, ...]]:
        with explained(self._table.path):
            found = self._at(positions)
            present = np.flatnonzero(np.isin(positions, list(found)))
            rows = [found[position] for position in positions[present].tolist()]
            chunk = self._table.chunk(rows, last=found.get(self._count - 1))
        usable, arrays = self._reader.prepare(self._table, chunk, self.skipped)
        return present[usable], arrays
