"""Reading a whole file fast: a stretch of lines with nothing odd in it is split at once, and not row by row."""

import csv
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from edge_sdk.device.data.tables import Header, Row, Wanted, delimited_rows, names_totals
from edge_sdk.device.data.writing import Ending

STRETCH_CHARACTERS = 1 << 19


class Stretch(NamedTuple):
    """The wanted columns of consecutive lines, all of which are rows."""

    lines: range
    columns: list[Any]


def rows_and_stretches(
    lines: Iterator[str], header: Header, wanted: Wanted, ending: Ending, *, has_row_names: bool
) -> Iterator[Row | Stretch]:
    """The same rows as `delimited_rows` gives."""
    places = [place + has_row_names for place in wanted.pick(header.names)]
    has_text = wanted.free_text or bool(wanted.verbatim(header.names))
    end, count = header.line, len(header.names) + has_row_names
    while some := _next_stretch(lines):
        columns = None
        if _is_regular(some, header):
            columns = None if has_text else _whole_numbers(some, header.separator, count, places)
            columns = columns or _texts(some, header.separator, count, places)
        if columns:
            yield Stretch(range(end + 1, end + 1 + len(some)), columns)
            end += len(some)
        else:
            above = replace(header, line=end)
            end = yield from delimited_rows(iter(some), above, wanted, ending, has_row_names=has_row_names, more=lines)


def _next_stretch(lines: Iterator[str]) -> list[str]:
    some, size = [], 0
    for line in lines:
        some.append(line)
        size += len(line)
        if size >= STRETCH_CHARACTERS:
            break
    return some


def _is_regular(lines: Sequence[str], header: Header) -> bool:
    """Whether none of these lines can be empty, unfinished, damaged, a comment, the header or the file's totals."""
    separator, text = header.separator, "".join(["\n", *lines])
    if separator in " \0" or header.width != len(header.names) or not text.endswith("\n"):
        return False
    if "\0" in text or "\n#" in text or re.search(rf'\n(?:[^\S\n]|["{separator}])*+\n', text):
        return False
    is_header_repeated = _bare(f"\n{separator.join(header.names)}\n") in _bare(text)
    return not is_header_repeated and not any(names_totals(cell.strip('" \n')) for cell in lines[-1].split(separator))


def _bare(text: str) -> str:
    return text.replace('"', "").replace(" ", "")


def _whole_numbers(lines: Sequence[str], separator: str, count: int, places: Sequence[int]) -> list[Any] | None:
    """These have one reading in every locale, so NumPy may parse them."""
    if "".join(lines).encode().translate(None, f"0123456789-\n{separator}".encode()):
        return None
    try:
        values = np.loadtxt(lines, np.int64, delimiter=separator, ndmin=2)
    except ValueError:
        return None
    return list(values.T[places]) if values.shape[1] == count else None


def _texts(lines: Sequence[str], separator: str, count: int, places: Sequence[int]) -> list[Any] | None:
    """None unless each line is one row of `count` cells."""
    text = "".join(lines)
    if '"' in text:
        try:
            rows = list(csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True))
        except csv.Error:
            return None
        if len(rows) != len(lines) or set(map(len, rows)) != {count}:
            return None
        cells = list(itertools.chain.from_iterable(rows))
    elif set(map(str.count, lines, itertools.repeat(separator))) == {count - 1}:
        cells = text[:-1].replace("\n", separator).split(separator)
    else:
        return None
    return [cells[place::count] for place in places]
