"""A table for a plan without features: its cells are the model's numbers as they stand."""

import itertools
import json
import math
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from edge_sdk.arrays import Array
from edge_sdk.device.data.names import Request, find
from edge_sdk.device.data.stored import is_one_value, sift
from edge_sdk.device.data.table_file import Chunk, TableFile
from edge_sdk.device.data.tables import Wanted
from edge_sdk.device.data.writing import Ending
from edge_sdk.errors import DataError, RowError
from edge_sdk.features.cells import normalised, numbers
from edge_sdk.plan.model import Column
from edge_sdk.tasks.examples import ArrayExamples, Skipped
from edge_sdk.training.examples import join_examples
from edge_sdk.training.scale import ScaleError

_LIST_ITEM = re.compile(r"[^\s,;\[\]()]+")
_COMMAS_AND_GAPS = re.compile(r"\d,\d+[\s;]+[+-]?\d|\d[\s;]+[+-]?\d+,\d")


class PlainTable:
    """The wanted columns are the owner's, if there is one, and then those that fill each of the model's in turn."""

    def __init__(self, path: Path, request: Request) -> None:
        self._request, self._model = request, request.model
        self._sources = lru_cache(maxsize=1)(request.sources)
        label = self._model.columns[-1]
        has_digits = not label.shape and label.classes is not None and label.classes <= 10
        wanted = Wanted(
            self._pick,
            request.header,
            last_words=frozenset("0123456789" if has_digits else ""),
            verbatim=self._verbatim,
            unread=request.unread_names,
            ragged=any(column.padding is not None for column in self._model.columns),
        )
        self._table = TableFile(path, wanted)

    def read(self, ending: Ending) -> tuple[ArrayExamples, Array | None]:
        """The examples, and the owner of each."""
        pieces, owners, skipped = [], [], Skipped()
        for chunk in self._table.chunks(ending):
            for rows, arrays in self._convert(chunk):
                pieces.append(arrays)
                owners += [str(chunk.columns[0][row]).strip() for row in rows] if self._request.owner else []
            for row, problem in sorted(chunk.faults.items()):
                skipped.add(self._table.fault(chunk.lines[row], problem))
        examples = ArrayExamples(self._model, join_examples(self._model, pieces))
        examples.columns, examples.skipped = frozenset(self._table.names), skipped
        return examples, np.array(owners) if self._request.owner else None

    def _pick(self, names: Sequence[str]) -> list[int]:
        places = list(itertools.chain(*self._sources(tuple(names))))
        return [find(names, self._request.owner), *places] if self._request.owner else places

    def _groups(self, names: Sequence[str]) -> list[range]:
        """For each of the model's columns, which of the wanted ones fill it."""
        ends = itertools.accumulate(map(len, self._sources(tuple(names))), initial=int(bool(self._request.owner)))
        return list(itertools.starmap(range, itertools.pairwise(ends)))

    def _verbatim(self, names: Sequence[str]) -> list[int]:
        pairs = zip(self._model.columns, self._groups(names), strict=True)
        lists = [group[0] for column, group in pairs if _is_list(column, group)]
        return [0, *lists] if self._request.owner else lists

    def _convert(self, chunk: Chunk) -> Iterator[tuple[list[int], tuple[Array, ...]]]:
        """Runs of usable rows, and their arrays. The others are added to the chunk's faults."""
        names, groups = self._table.names, self._groups(self._table.header)
        for row, owner in enumerate(chunk.columns[0] if self._request.owner else ()):
            if not normalised(owner):
                chunk.faults.setdefault(row, f"column {names[0]!r:.60} is empty")
        values = [_values(*pair, chunk, names) for pair in zip(self._model.columns, groups, strict=True)]
        readable = [row for row in range(len(chunk.lines)) if row not in chunk.faults]
        uneven = [column for column in values if isinstance(column, list)]
        for _, run in itertools.groupby(readable, lambda row: [column[row].shape for column in uneven]):
            rows = np.array(list(run))
            given = [_shaped(column, own, rows) for column, own in zip(self._model.columns, values, strict=True)]
            usable, arrays, faults = sift(self._model, given)
            for faulty, error in faults:
                problem = self._problem(error, names, groups)
                if isinstance(error, ScaleError):
                    raise DataError(self._table.where(chunk.lines[rows[faulty[0]]], problem))
                chunk.faults.update(dict.fromkeys(rows[faulty].tolist(), problem))
            if len(usable):
                yield rows[usable].tolist(), arrays

    def _problem(self, error: DataError, names: Sequence[str], groups: Sequence[range]) -> str:
        if not isinstance(error, RowError):
            raise error
        group = groups[[column.name for column in self._model.columns].index(error.column)]
        if len(group) > 1 and not is_one_value(error):
            return f"gives {error.column}, which {error.problem}"
        return f"column {names[group[min(error.position or 0, len(group) - 1)]]!r:.60} {error.problem}"


def _is_list(column: Column, group: range) -> bool:
    return len(group) == 1 and math.prod(column.shape) != 1


def _values(column: Column, group: range, chunk: Chunk, names: Sequence[str]) -> Any:
    """Each row's numbers, in a list if rows may differ. One with a cell that is no number is added to the faults."""
    if _is_list(column, group):
        lists = [_list(column, cell) for cell in chunk.columns[group[0]]]
        for row, result in enumerate(lists):
            if isinstance(result, str):
                chunk.faults.setdefault(row, f"column {names[group[0]]!r:.60} {result}")
        return lists
    values = np.column_stack([numbers(chunk.columns[index]) for index in group])
    if not np.isnan(values).any():
        return values
    rows = list(values)
    for row in np.flatnonzero(np.isnan(values).any(axis=1)).tolist():
        cells = [chunk.columns[index][row] for index in group]
        while column.padding is not None and len(cells) > 1 and not normalised(cells[-1]):
            cells.pop()
        rows[row] = numbers([cell[0] if isinstance(cell, list) and len(cell) == 1 else cell for cell in cells])
        for index in np.flatnonzero(np.isnan(rows[row]))[:1].tolist():
            chunk.faults.setdefault(row, f"column {names[group[index]]!r:.60} {_no_number(cells[index])}")
    return rows


def _list(column: Column, cell: Any) -> Array | str:
    """Several values in one cell: as JSON, or apart by spaces or commas. Otherwise what is wrong with it."""
    if isinstance(text := cell, str):
        try:
            cell = json.loads(text)
        except (ValueError, RecursionError):
            cell = _LIST_ITEM.findall(text)
            if len(cell) != math.prod(column.shape) and _COMMAS_AND_GAPS.search(text):
                return f"holds {text!r:.40}, whose commas may part values or mark decimals: write a list like [1.5, 2]"
    if cell is None or (isinstance(text, str) and not text.strip()):
        return "is empty"
    try:
        return np.atleast_1d(np.array(cell, np.float64))
    except (ValueError, TypeError, OverflowError):
        if not isinstance(cell, list) or any(isinstance(item, list) for item in cell):
            return "is not a rectangular array of numbers"
    values = numbers(cell)
    return _no_number(cell[int(np.isnan(values).argmax())]) if np.isnan(values).any() else values


def _no_number(cell: Any) -> str:
    return f"holds {cell!r:.40}, which is not a number" if normalised(cell) else "is empty"


def _shaped(column: Column, values: Array | list[Array], rows: Array) -> Array:
    """Flat rows in the model's shape, where their size allows it; whole numbers as integers."""
    array = np.array([values[row] for row in rows.tolist()]) if isinstance(values, list) else values[rows]
    size, fixed = array[0].size, abs(math.prod(column.shape))
    if column.dtype == "int64" and (np.abs(array) < 2**53).all() and (array == np.trunc(array)).all():
        array = array.astype(np.int64)
    if array.ndim <= 2 and size and (size == fixed or (-1 in column.shape and size % fixed == 0)):
        return array.reshape(len(array), *column.shape)
    return array
