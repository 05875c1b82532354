"""Numbers as each locale writes them. `1.234` and `1,234` have two readings, and the rest of the file picks one."""

import itertools
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from edge_sdk.device.data.tables import Table

POINT, COMMA = ".", ","
LIST_ITEM = re.compile(r"[^\s,;\[\]()]+")

_WITH_MARK = {
    # The second kind of group is India's, as in 12,34,567.
    POINT: re.compile(r"[+-]?(\d*|[1-9]\d{0,2}([, '’]\d{3})+|[1-9]\d?(,\d\d)+,\d{3})(\.\d*)?(e[+-]?\d+)?"),
    COMMA: re.compile(r"[+-]?(\d*|[1-9]\d{0,2}([. '’]\d{3})+)(,\d+)?(e[+-]?\d+)?"),
}
_DIGITS_AS_ONES = str.maketrans("23456789", "1" * 8)
_IP_ADDRESS = re.compile(r"\s*\d{1,3}(\.\d{1,3}){3}\s*")
_SURVEY_CELLS = 1 << 16


def normalised(cell: Any) -> str:
    return "" if cell is None else unicodedata.normalize("NFKC", str(cell)).strip().lower().replace("−", "-")


def readings(text: str) -> dict[str, float]:
    """The value of normalised text under each decimal mark that makes it a number."""
    values = {}
    for mark, pattern in _WITH_MARK.items():
        if pattern.fullmatch(text):
            with suppress(ValueError):
                values[mark] = float(re.sub(f"[^\\de+{mark}-]", "", text).replace(COMMA, POINT))
    return values


class DecimalMarks:
    """What a whole table shows of its decimal marks. The cells at the places in `lists` hold several numbers each."""

    def __init__(self, table: Table, lists: set[int]) -> None:
        self._by_semicolons = table.separator == ";"
        self._shown: dict[int, set[str]] = defaultdict(set)
        self._has_hundreds: set[int] = set()
        self._sources = {place for places in table.layout.sources for place in places}
        while rows := list(itertools.islice(table.rows, 1 + _SURVEY_CELLS // len(table.layout.names))):
            for place, cells in enumerate(zip(*(cells for _, cells in rows), strict=False)):
                self._note(place, strings(map(_items, cells) if place in lists else cells))
        self._used = {mark for place in self._sources for mark in self._shown[place]}
        self._anywhere = {mark for marks in self._shown.values() for mark in marks}

    def _note(self, place: int, texts: list[str]) -> None:
        # A column has far fewer patterns of digits than numbers.
        for pattern in set("\0".join(texts).translate(_DIGITS_AS_ONES).split("\0")):
            if place not in self._sources and _IP_ADDRESS.fullmatch(pattern):
                continue
            if len(values := readings(normalised(pattern))) == 1:
                self._shown[place].update(values)
            elif re.fullmatch(r"\s*[+-]?1\d\d\s*", pattern):
                self._has_hundreds.add(place)

    def of(self, place: int, written: str) -> str | None:
        """The decimal mark of a number with two readings that holds the mark `written`, if the table settles it."""
        marks = self._shown[place] or self._used
        # An ignored cell such as "1,2" may be a list, but semicolons are how decimal commas are usually saved.
        if not marks and (self._by_semicolons or COMMA not in self._anywhere):
            marks = self._anywhere
        if len(marks) == 1:
            return next(iter(marks))
        is_doubtful = self._by_semicolons or COMMA in self._anywhere or place in self._has_hundreds
        return POINT if written == POINT and not is_doubtful else None


def _items(cell: Any) -> Any:
    return LIST_ITEM.findall(cell) if isinstance(cell, str) else cell


def strings(cells: Iterable[Any]) -> list[str]:
    """The text among these cells and their lists. JSON's own numbers have one reading."""
    found = []
    for cell in cells:
        if isinstance(cell, str):
            found.append(cell)
        elif isinstance(cell, list) and not {str, list}.isdisjoint(map(type, cell)):
            found += strings(cell)
    return found
