"""A table's cells as arrays that fit the model, with errors that name the line and the column."""

import itertools
import json
import math
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter
from typing import Any

import numpy as np

from edge_sdk.arrays import Array
from edge_sdk.device.data.names import RowPlaces
from edge_sdk.device.data.numbers import COMMA, LIST_ITEM, POINT, DecimalMarks, normalised, readings, strings
from edge_sdk.device.data.tables import Row, Table
from edge_sdk.errors import DataError, RowError
from edge_sdk.plan.model import Column, Model
from edge_sdk.training.examples import check_examples, join_examples

_TRUTHS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
_THREE_DECIMALS = re.compile(r"\.\d{3}(?!\d)")
_COMMAS_AND_GAPS = re.compile(r"\d,\d+[\s;]+[+-]?\d|\d[\s;]+[+-]?\d+,\d")


@dataclass
class Converter:
    """`reopen` gives the table again from its start, which only a number with two readings calls for."""

    model: Model
    layout: RowPlaces
    encode: Callable[[list[str]], Sequence[Array]] | None
    reopen: Callable[[], AbstractContextManager[Table]]

    def chunk_rows(self, cells: int) -> int:
        return max(cells // sum(abs(math.prod(column.shape)) for column in self.model.columns), 16)

    def convert(self, rows: list[Row]) -> tuple[tuple[Array, ...], list[str]]:
        """The examples in these rows, and the owner of each if the layout has owners."""
        layout = self.layout
        owners = [] if layout.owner is None else [self._owner(row, layout.owner) for row in rows]
        if layout.text is not None:
            return self._from_text(rows, layout.text, owners)
        arrays = [self._column(*pair, rows) for pair in zip(self.model.columns, layout.sources, strict=True)]
        try:
            return check_examples(self.model, arrays), owners
        except RowError as error:
            places = layout.sources[[column.name for column in self.model.columns].index(error.column)]
            if error.position is None and len(places) > 1:
                raise DataError(f"line {rows[error.row][0]}: {error.column} {error.problem}") from None
            place = places[min(error.position or 0, len(places) - 1)]
            raise self._fault(rows[error.row][0], place, error.problem) from None

    @cached_property
    def _marks(self) -> DecimalMarks:
        pairs = zip(self.model.columns, self.layout.sources, strict=True)
        with self.reopen() as table:
            return DecimalMarks(table, {places[0] for column, places in pairs if _is_list(column, places)})

    def _fault(self, line: int, place: int, problem: str) -> DataError:
        return DataError(f"line {line}, column {self.layout.names[place].strip()!r:.60} {problem}")

    def _owner(self, row: Row, place: int) -> str:
        if row[1][place] is None or not (owner := str(row[1][place]).strip()):
            raise self._fault(row[0], place, "is empty")
        return owner

    def _from_text(self, rows: list[Row], place: int, owners: list[str]) -> tuple[tuple[Array, ...], list[str]]:
        assert self.encode
        pieces, repeated = [], []
        for owner, run in itertools.groupby(itertools.zip_longest(owners, rows), itemgetter(0)):
            texts: list[str] = []
            for _, (line, cells) in run:
                said = cells[place] if isinstance(cells[place], list) else [cells[place] or ""]
                if not all(isinstance(text, str) for text in said):
                    raise self._fault(line, place, f"holds {cells[place]!r:.40}, which is not text")
                texts += said
            pieces.append(check_examples(self.model, self.encode(texts)))
            repeated += [owner] * len(pieces[-1][0]) if owners else []
        return join_examples(self.model, pieces), repeated

    def _column(self, column: Column, places: Sequence[int], rows: list[Row]) -> Array | list[Array]:
        pick = itemgetter(*places)
        picked = [pick(cells) for _, cells in rows]
        array = self._plain(itertools.chain(*picked) if len(places) > 1 else picked, places, picked)
        if array is None:
            return [_shaped(column, self._row(column, places, row)[None])[0] for row in rows]
        return _shaped(column, array)

    def _plain(self, cells: Iterable[Any], places: Sequence[int], nested: Any) -> Array | None:
        """The `nested` cells at NumPy's speed, if they are rectangular and their points are decimal marks."""
        try:
            array = np.array(nested, np.float64)
        except (ValueError, TypeError, OverflowError):
            return None
        if _THREE_DECIMALS.search(" ".join(strings(cells))):
            return array if all(self._marks.of(place, POINT) == POINT for place in places) else None
        return array

    def _row(self, column: Column, places: Sequence[int], row: Row) -> Array:
        line, cells = row
        if _is_list(column, places):
            return self._list(column, line, places[0], cells[places[0]])
        if column.padding is not None:
            while len(places) > 1 and cells[places[-1]] in ("", None):
                places = places[:-1]
        values = np.array([self._number(line, place, cells[place]) for place in places])
        return values if column.shape or len(places) > 1 else values.reshape(())

    def _list(self, column: Column, line: int, place: int, cell: Any) -> Array:
        """Several values in one cell: as JSON, or apart by spaces or commas."""
        if isinstance(text := cell, str):
            try:
                cell = json.loads(text)
            except (ValueError, RecursionError):
                cell = LIST_ITEM.findall(text)
                if len(cell) != math.prod(column.shape) and _COMMAS_AND_GAPS.search(text):
                    problem = "whose commas may part values or mark decimals: write a list like [1.5, 2]"
                    raise self._fault(line, place, f"holds {text!r:.40}, {problem}") from None
        if (array := self._plain([cell], [place], cell)) is not None:
            return np.atleast_1d(array)
        if isinstance(cell, list) and not any(isinstance(item, list) for item in cell):
            return np.array([self._number(line, place, item) for item in cell])
        raise self._fault(line, place, "is not a rectangular array of numbers")

    def _number(self, line: int, place: int, cell: Any) -> float:
        if isinstance(cell, list) and len(cell) == 1:
            cell = cell[0]
        if (text := normalised(cell)) in _TRUTHS:
            return _TRUTHS[text]
        if not (isinstance(cell, str) and _THREE_DECIMALS.search(text)):
            with suppress(ValueError):
                return float(text)
        if not (values := readings(text)):
            raise self._fault(line, place, f"holds {cell!r:.40}, which is not a number" if text else "is empty")
        if len(set(values.values())) == 1:
            return next(iter(values.values()))
        written = POINT if POINT in text else COMMA
        if mark := self._marks.of(place, written):
            return values[mark]
        problem = (
            f"holds {cell!r}, whose {'point' if written == POINT else 'comma'} may mark thousands or decimals: "
            f"write {text.replace(written, '')} for the one, or {text}0 for the other"
        )
        raise self._fault(line, place, problem)


def _is_list(column: Column, places: Sequence[int]) -> bool:
    return len(places) == 1 and math.prod(column.shape) != 1


def _shaped(column: Column, array: Array) -> Array:
    """Flat rows in the model's shape, where their size allows it; whole numbers as integers."""
    size, fixed = array[0].size, abs(math.prod(column.shape))
    if column.dtype == "int64" and (np.abs(array) < 2**53).all() and (array == np.trunc(array)).all():
        array = array.astype(np.int64)
    if array.ndim <= 2 and size and (size == fixed or (-1 in column.shape and size % fixed == 0)):
        return array.reshape(len(array), *column.shape)
    return array
