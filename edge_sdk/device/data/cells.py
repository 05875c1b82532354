"""A table's cells as arrays that fit the model, with errors that name the line and the column."""

import itertools
import json
import math
import re
import unicodedata
from collections.abc import Callable, Sequence
from contextlib import suppress
from operator import itemgetter
from typing import Any

import numpy as np

from edge_sdk.arrays import Array
from edge_sdk.device.data.names import Layout
from edge_sdk.device.data.tables import Row
from edge_sdk.errors import DataError, RowError
from edge_sdk.plan.model import Column, Model
from edge_sdk.training.examples import check_examples, join_examples

_TRUTHS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
_COMMA_NUMBER = re.compile(r"[+-]?\d*,\d+(e[+-]?\d+)?")
_GROUPED = re.compile(r"[+-]?\d{1,3}([., ']\d{3})+([.,]\d+)?")
_COULD_BE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")


class Converter:
    def __init__(self, model: Model, layout: Layout, encode: Callable[[list[str]], Sequence[Array]] | None) -> None:
        self._model, self._layout, self._encode = model, layout, encode
        self._decimal_comma = False
        self._doubtful: dict[str, DataError] = {}
        """By its mark, the first number like 1,234 or 1.234, which only the rest of the file can explain."""

    def chunk_rows(self, cells: int) -> int:
        return max(cells // sum(abs(math.prod(column.shape)) for column in self._model.columns), 16)

    def convert(self, rows: list[Row]) -> tuple[tuple[Array, ...], list[str]]:
        """The examples in these rows, and the owner of each if the layout has owners."""
        layout = self._layout
        owners = [] if layout.owner is None else [self._owner(row, layout.owner) for row in rows]
        if layout.text is not None:
            return self._from_text(rows, layout.text, owners)
        arrays = [self._column(*pair, rows) for pair in zip(self._model.columns, layout.sources, strict=True)]
        try:
            return check_examples(self._model, arrays), owners
        except RowError as error:
            places = layout.sources[[column.name for column in self._model.columns].index(error.column)]
            if error.position is None and len(places) > 1:
                raise DataError(f"line {rows[error.row][0]}: {error.column} {error.problem}") from None
            place = places[min(error.position or 0, len(places) - 1)]
            raise self._fault(rows[error.row][0], place, error.problem) from None

    def finish(self) -> None:
        if doubt := self._doubtful.get("." if self._decimal_comma else ","):
            raise doubt

    def _fault(self, line: int, place: int, problem: str) -> DataError:
        return DataError(f"line {line}, column {self._layout.names[place].strip()!r:.60} {problem}")

    def _owner(self, row: Row, place: int) -> str:
        if row[1][place] is None or not (owner := str(row[1][place]).strip()):
            raise self._fault(row[0], place, "is empty")
        return owner

    def _from_text(self, rows: list[Row], place: int, owners: list[str]) -> tuple[tuple[Array, ...], list[str]]:
        assert self._encode
        pieces, repeated = [], []
        for owner, run in itertools.groupby(itertools.zip_longest(owners, rows), itemgetter(0)):
            texts: list[str] = []
            for _, (line, cells) in run:
                said = cells[place] if isinstance(cells[place], list) else [cells[place] or ""]
                if not all(isinstance(text, str) for text in said):
                    raise self._fault(line, place, f"holds {cells[place]!r:.40}, which is not text")
                texts += said
            pieces.append(check_examples(self._model, self._encode(texts)))
            repeated += [owner] * len(pieces[-1][0]) if owners else []
        return join_examples(self._model, pieces), repeated

    def _column(self, column: Column, places: Sequence[int], rows: list[Row]) -> Array | list[Array]:
        pick = itemgetter(*places)
        try:
            array = np.array([pick(cells) for _, cells in rows], np.float64)
        except (ValueError, TypeError, OverflowError):
            return [_shaped(column, self._row(column, places, row)[None])[0] for row in rows]
        if "." not in self._doubtful and isinstance(rows[0][1][places[0]], str):
            self._note_thousands(array, places, rows)
        return _shaped(column, array)

    def _note_thousands(self, array: Array, places: Sequence[int], rows: list[Row]) -> None:
        """Numbers with a point are doubtful if the file turns out to have decimal commas."""
        with np.errstate(invalid="ignore"):
            fractions = np.flatnonzero(array % 1 > 0)
        if len(fractions) and array.size == len(rows) * len(places):
            row, position = divmod(int(fractions[0]), len(places))
            self._number(rows[row][0], places[position], rows[row][1][places[position]])

    def _row(self, column: Column, places: Sequence[int], row: Row) -> Array:
        line, cells = row
        if len(places) == 1 and math.prod(column.shape) != 1:
            return self._list(line, places[0], cells[places[0]])
        if column.padding is not None:
            while len(places) > 1 and cells[places[-1]] in ("", None):
                places = places[:-1]
        values = np.array([self._number(line, place, cells[place]) for place in places])
        return values if column.shape or len(places) > 1 else values.reshape(())

    def _list(self, line: int, place: int, cell: Any) -> Array:
        """Several values in one cell: as JSON, or apart by spaces or commas."""
        if isinstance(cell, str):
            try:
                cell = json.loads(cell)
            except (ValueError, RecursionError):
                cell = re.findall(r"[^\s,;\[\]()]+", cell)
        try:
            return np.atleast_1d(np.array(cell, np.float64))
        except (ValueError, TypeError, OverflowError):
            if isinstance(cell, list) and not any(isinstance(item, list) for item in cell):
                return np.array([self._number(line, place, item) for item in cell])
            raise self._fault(line, place, "is not a rectangular array of numbers") from None

    def _number(self, line: int, place: int, cell: Any) -> float:
        if isinstance(cell, list) and len(cell) == 1:
            cell = cell[0]
        text = "" if cell is None else unicodedata.normalize("NFKC", str(cell)).strip().lower().replace("−", "-")
        if text in _TRUTHS:
            return _TRUTHS[text]
        if "." in text and "." not in self._doubtful and isinstance(cell, str):
            problem = f"holds {cell!r:.40}, but other numbers have a decimal comma: use one decimal mark"
            self._doubtful["."] = self._fault(line, place, problem)
        if _COMMA_NUMBER.fullmatch(text):
            if not _COULD_BE_THOUSANDS.fullmatch(text):
                self._decimal_comma = True
            elif "," not in self._doubtful:
                problem = (
                    f"holds {cell!r}, whose comma may mark thousands or decimals: write it without, or with a point"
                )
                self._doubtful[","] = self._fault(line, place, problem)
            text = text.replace(",", ".")
        with suppress(ValueError):
            return float(text)
        if _GROUPED.fullmatch(text):
            raise self._fault(line, place, f"holds {cell!r:.40}: write numbers without marks between thousands")
        raise self._fault(line, place, f"holds {cell!r:.40}, which is not a number" if text else "is empty")


def _shaped(column: Column, array: Array) -> Array:
    """Flat rows in the model's shape, where their size allows it; whole numbers as integers."""
    size, fixed = array[0].size, abs(math.prod(column.shape))
    if column.dtype == "int64" and (np.abs(array) < 2**53).all() and (array == np.trunc(array)).all():
        array = array.astype(np.int64)
    if array.ndim <= 2 and size and (size == fixed or (-1 in column.shape and size % fixed == 0)):
        return array.reshape(len(array), *column.shape)
    return array
