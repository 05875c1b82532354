"""Examples as the bytes of the store's rows, and back.

A layout names a row's columns. Rows of numbers alone are their arrays back to back. A raw row, which may also hold
text, times, files and missing values, is the length of a JSON list of its cells, that list, and its cells' bytes.
"""

import json
import math
import os
import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import date
from decimal import Decimal
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from edge_sdk.arrays import Array
from edge_sdk.errors import DataError, RowError
from edge_sdk.features.cells import is_missing

_RAW = "raw"
_LENGTH = struct.Struct("<I")


class Packed(NamedTuple):
    """Consecutive rows that share a layout."""

    layout: str
    rows: list[bytes]


def pack(columns: Mapping[str, Any], *, may_be_raw: bool) -> list[Packed]:
    for name, column in columns.items():
        if isinstance(column, str | bytes) or not hasattr(column, "__len__") or getattr(column, "ndim", 1) == 0:
            raise DataError(f"{_title(name)} must be an array of rows, not {column!r:.60}; for one row, use [row]")
    if len(counts := {len(column) for column in columns.values()}) > 1:
        raise DataError(f"the arrays differ in their numbers of rows: {sorted(counts)}")
    if not min(counts):
        return []
    if may_be_raw and any(map(_has_raw_cells, columns.values())):
        rows = enumerate(zip(*columns.values(), strict=True))
        layout = json.dumps([(name, _RAW, ()) for name in columns])
        return [Packed(layout, [_pack_raw(columns, row, cells) for row, cells in rows])]
    return list(_pack_numbers(columns))


def is_raw(layout: str) -> bool:
    return _row_type(layout) is None


def names_of(layout: str) -> list[str]:
    return [name for name, _, _ in json.loads(layout)]


def unpack(packed: Packed) -> dict[str, Any]:
    """Each column's cells: an array, or for raw rows a list."""
    names = names_of(packed.layout)
    if (row_type := _row_type(packed.layout)) is None:
        return dict(zip(names, map(list, zip(*map(_unpack_raw, packed.rows), strict=True)), strict=True))
    rows = np.frombuffer(b"".join(packed.rows), row_type)
    return {name: rows[name].copy() for name in names}


@lru_cache(maxsize=1024)
def _row_type(layout: str) -> np.dtype[Any] | None:
    fields = [(name, kind, tuple(shape)) for name, kind, shape in json.loads(layout)]
    return None if fields[0][1] == _RAW else np.dtype(fields)


def _has_raw_cells(column: Any) -> bool:
    if isinstance(column, np.ndarray) and column.dtype.kind in "biuf":
        return column.ndim == 1 and bool(np.isnan(column).any())
    return any(_is_raw_cell(cell) for cell in column)


def _is_raw_cell(cell: Any) -> bool:
    if isinstance(cell, list | tuple):
        return bool(cell) and all(isinstance(item, str) for item in cell)
    if isinstance(cell, str | bytes | bytearray | memoryview | os.PathLike | date | np.datetime64 | Decimal):
        return True
    return not hasattr(cell, "__len__") and is_missing(cell)


def _pack_raw(names: Iterable[str], row: int, cells: Sequence[Any]) -> bytes:
    described, contents = [], []
    for name, cell in zip(names, cells, strict=True):
        description, content = _pack_cell(name, row, cell)
        described.append(description)
        contents.append(content)
    header = json.dumps(described, ensure_ascii=False, separators=(",", ":")).encode(errors="surrogatepass")
    return b"".join([_LENGTH.pack(len(header)), header, *contents])


def _pack_cell(name: str, row: int, cell: Any) -> tuple[Any, bytes]:
    """What stands for a cell in its row's JSON, and the bytes that follow that."""
    if isinstance(cell, os.PathLike):
        try:
            cell = Path(cell).read_bytes()
        except OSError as error:
            raise RowError(row, name, f"names {cell}, which cannot be read: {error.strerror}") from None
    if isinstance(cell, bytes | bytearray | memoryview):
        return {"size": len(content := bytes(cell))}, content
    if not _is_raw_cell(cell):
        array = _numbers(name, _row(name, cell, row), row)[0]
        if not array.ndim:
            return array.item(), b""
        return {"size": array.nbytes, "type": array.dtype.str, "shape": array.shape}, array.tobytes()
    if isinstance(cell, str | list | tuple):
        return cell, b""
    if is_missing(cell):
        return None, b""
    return cell.isoformat() if isinstance(cell, date) else str(cell), b""


def _unpack_raw(row: bytes) -> list[Any]:
    start = _LENGTH.size + _LENGTH.unpack_from(row)[0]
    cells: list[Any] = json.loads(row[_LENGTH.size : start])
    for index, cell in enumerate(cells):
        if isinstance(cell, dict):
            content = row[start : start + cell["size"]]
            cells[index] = np.frombuffer(content, cell["type"]).reshape(cell["shape"]) if "type" in cell else content
            start += len(content)
    return cells


def _pack_numbers(columns: Mapping[str, Any]) -> Iterator[Packed]:
    try:
        runs = [(0, {name: np.asarray(column) for name, column in columns.items()})]
        if any(array.dtype == object for array in runs[0][1].values()):
            raise ValueError
    except ValueError:
        runs = [
            (row, {name: _row(name, cell, row) for name, cell in zip(columns, cells, strict=True)})
            for row, cells in enumerate(zip(*columns.values(), strict=True))
        ]
    for first, arrays in runs:
        arrays = {name: _numbers(name, array, first) for name, array in arrays.items()}
        layout = json.dumps([(name, array.dtype.str, array.shape[1:]) for name, array in arrays.items()])
        rows = np.empty(min(map(len, arrays.values())), _row_type(layout))
        if not rows.itemsize:
            raise DataError(f"row {first} holds no values")
        for name, array in arrays.items():
            rows[name] = array
        yield Packed(layout, [row.tobytes() for row in rows])


def _title(name: str) -> str:
    return f"array {name}" if name.isdecimal() else name


def _row(name: str, cell: Any, row: int) -> Array:
    try:
        return np.asarray([cell])
    except ValueError:
        raise RowError(row, _title(name), "is not a rectangular array") from None


def _numbers(name: str, array: Array, first: int) -> Array:
    if array.dtype.kind not in "biuf":
        advice = "; raw values need their column's name" if name.isdecimal() else ""
        raise RowError(first, _title(name), f"must hold numbers, not {array.tolist()[0]!r:.60}{advice}")
    if array.dtype.kind == "f" and not (finite := np.abs(array) <= np.finfo(np.float32).max).all():
        row, position = divmod(int(finite.argmin()), math.prod(array.shape[1:]))
        value = array[row].flat[position]
        raise RowError(first + row, _title(name), f"holds {value}, which is not a finite 32-bit number")
    return array
