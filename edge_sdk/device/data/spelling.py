"""Numbers and dates as each locale writes them. `1,234` and `1/2/2024` have two readings, and the file picks one."""

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Generator, Sequence
from contextlib import closing, suppress
from functools import cached_property
from typing import Any

import numpy as np

from edge_sdk.device.data.tables import Row
from edge_sdk.errors import RowError
from edge_sdk.features.cells import normalised

POINT, COMMA = ".", ","

_WITH_MARK = {
    # The second kind of group is India's, as in 12,34,567.
    POINT: re.compile(r"[+-]?(\d*|[1-9]\d{0,2}([, '’]\d{3})+|[1-9]\d?(,\d\d)+,\d{3})(\.\d*)?(e[+-]?\d+)?"),
    COMMA: re.compile(r"[+-]?(\d*|[1-9]\d{0,2}([. '’]\d{3})+)(,\d+)?(e[+-]?\d+)?"),
}
_DATE = re.compile(r"\s*(\d\d?)([/-])(\d\d?)\2(\d{4}|\d\d)(\s.*|)")
# These search a column's joined cells. Each starts with a mark, since a search for a digit is slow among numbers.
_MAY_BE_RESPELT = re.compile(
    r"[,./ '’\xa0\u202f-](?:(?<=,)\d|(?<=\.)\d{3}\.|(?<=\d[^./-])\d{3}|(?<=[/-])(?<!\d{3}.)\d\d?[/-]\d\d)"
)
_THREE_DECIMALS = re.compile(r"\.\d{3} *(\0|$)")
_PLAIN_DECIMAL = re.compile(r"\0 *-?(0\.\d+|\d+\.(\d\d?|\d{4,})) *(\0|$)")
_DIGITS_AS_ONES = str.maketrans("23456789", "1" * 8)
_SURVEY_CELLS = 1 << 19


class Spelling:
    """`survey` gives the file's rows again from the start, which only a cell with two readings calls for."""

    def __init__(self, survey: Callable[[], Generator[Row, None, None]], *, by_semicolons: bool) -> None:
        self._survey, self._by_semicolons = survey, by_semicolons
        self._has_points: set[int] = set()
        self._day_first: dict[int, bool | None] = {}

    def respelt(self, column: int, cells: Any) -> Any:
        """With decimal points, no marks between thousands, and the year first. A doubt is a `RowError`."""
        if isinstance(cells, np.ndarray):
            return cells
        text = _joined(cells)
        if _MAY_BE_RESPELT.search(text):
            self._has_points.discard(column)
        elif column in self._has_points or "." not in text:
            return cells
        elif _PLAIN_DECIMAL.search(f"\0{text}"):
            self._has_points.add(column)
            return cells
        elif not _THREE_DECIMALS.search(text):
            return cells
        return [self._cell(column, row, cell) if isinstance(cell, str) else cell for row, cell in enumerate(cells)]

    def _cell(self, column: int, row: int, cell: str) -> str:
        if date := _DATE.fullmatch(cell):
            return self._date(column, row, date)
        text = normalised(cell)
        readings = _readings(text)
        if len(set(readings.values())) < 2:
            return next(iter(readings.values()), cell)
        written = POINT if POINT in text else COMMA
        if mark := self._decimal_mark(column, written):
            return readings[mark]
        problem = (
            f"holds {cell!r}, whose {'point' if written == POINT else 'comma'} may mark thousands or decimals: "
            f"write {text.replace(written, '')} for the one, or {text}0 for the other"
        )
        raise RowError(row, "", problem)

    def _decimal_mark(self, column: int, written: str) -> str | None:
        """The column's other numbers decide, or else those of the other columns that are read."""
        shown, has_hundreds = self._shown
        marks = shown[column] or set().union(*shown.values())
        if len(marks) == 1:
            return next(iter(marks))
        is_doubtful = marks or self._by_semicolons or column in has_hundreds
        return POINT if written == POINT and not is_doubtful else None

    @cached_property
    def _shown(self) -> tuple[dict[int, set[str]], set[int]]:
        """The decimal marks of the numbers that have one reading, and the columns with a whole number like 950."""
        shown: dict[int, set[str]] = defaultdict(set)
        has_hundreds = set()
        with closing(self._survey()) as survey:
            rows = [cells for _, cells in itertools.islice(survey, 1)]
            rows += [cells for _, cells in itertools.islice(survey, _SURVEY_CELLS // max(map(len, rows), default=1))]
        for column, cells in enumerate(zip(*rows, strict=True)):
            # A column has far fewer patterns of digits than numbers.
            for pattern in map(normalised, set(_joined(cells).translate(_DIGITS_AS_ONES).split("\0"))):
                if len(readings := _readings(pattern)) == 1:
                    shown[column].update(readings)
                elif re.fullmatch(r"[+-]?1\d\d", pattern):
                    has_hundreds.add(column)
        return shown, has_hundreds

    def _date(self, column: int, row: int, date: re.Match[str]) -> str:
        first, _, second, year, clock = date.groups()
        is_day_first = _is_day_first(date)
        if is_day_first is None and int(first) != int(second):
            is_day_first = self._order(column)
            if is_day_first is None:
                problem = f"holds {date[0]!r}, and no date shows which part is the day: write it like 2024-01-31"
                raise RowError(row, "", problem)
        day, month = (first, second) if is_day_first else (second, first)
        if len(year) == 2:
            year = ("20" if year < "69" else "19") + year  # As POSIX reads it.
        return f"{year}-{int(month):02}-{int(day):02}{clock}"

    def _order(self, column: int) -> bool | None:
        if self._day_first.get(column) is None:
            with closing(self._survey()) as survey:
                dates = filter(None, (_DATE.fullmatch(str(cells[column])) for _, cells in survey))
                self._day_first[column] = next(
                    (order for order in map(_is_day_first, dates) if order is not None), None
                )
        return self._day_first[column]


def _is_day_first(date: re.Match[str]) -> bool | None:
    return int(date[1]) > 12 if max(int(date[1]), int(date[3])) > 12 else None


def _readings(text: str) -> dict[str, str]:
    """Normalised text as Python would write it, under each decimal mark that makes it a number."""
    readings = {}
    for mark, pattern in _WITH_MARK.items():
        if pattern.fullmatch(text) and any(map(str.isdigit, text)):
            readings[mark] = re.sub(f"[^\\de+{mark}-]", "", text).replace(COMMA, POINT)
    return readings


def _joined(cells: Sequence[Any]) -> str:
    """JSON's own numbers have one reading."""
    with suppress(TypeError):
        return "\0".join(cells)
    return "\0".join([cell for cell in cells if isinstance(cell, str)])
