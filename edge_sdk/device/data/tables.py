"""Each text format as rows of raw cells, with their line numbers.

A row is yielded before the next line is taken, and does not depend on the rows above it. So an index can hand over any
stretch of a file behind its header.
"""

import csv
import itertools
import json
import re
from collections import Counter
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from edge_sdk.device.data.writing import Ending, HalfWritten
from edge_sdk.errors import DataError
from edge_sdk.features.cells import plain_name

Row = tuple[int, Sequence[Any]]

NO_OBJECT = 'is not a JSON object with named values, as in {"x": [1, 2], "y": 0}'
ZERO_BYTES = "holds zero bytes, as a power cut leaves them"

_SEPARATORS = ",\t;|"
_NO_SEPARATOR = "\0"
_SUMMARIES = frozenset({"total", "totals", "grand total", "sum", "mean", "average"})
_TITLE_LINES = 30
_CUT_TOKEN = re.compile(r"[\w.+\\-]*")


@dataclass(frozen=True)
class Wanted:
    """`pick` gives the places of the wanted columns among a file's names, or raises `MissingColumn`."""

    pick: Callable[[Sequence[str]], list[int]]
    header: tuple[str, ...] = ()
    """The names for a file that has none."""
    last_words: frozenset[str] = frozenset()
    """Values of the last wanted column that are whole even without a line break behind them."""
    verbatim: Callable[[Sequence[str]], Collection[int]] = lambda _: ()
    """From a file's names, which of the wanted columns hold no single number or date, and so are not respelt."""
    ragged: bool = False
    """A row may stop short."""
    free_text: bool = False
    """A cell may be any text, of several lines too."""
    unread: frozenset[str] = frozenset()
    """The plain names of those in `header` that a file may lack, all together: the answers, when predicting."""
    keeps_empty: bool = False
    """A line of separators alone is a row of missing values, so that answers keep their places."""


@dataclass(frozen=True)
class Header:
    names: list[str]
    separator: str
    line: int
    """0 for names that the file does not hold."""

    @property
    def width(self) -> int:
        return max(index for index, name in enumerate(self.names, 1) if name.strip())


class Unusable(list[Any]):
    """The cells of a row that cannot be read, all missing."""

    def __init__(self, count: int, problem: str) -> None:
        super().__init__([None] * count)
        self.problem = problem


class TotalsRow(list[Any]):
    """The cells of a row that starts with a word like "Total". As a file's last row, it is no example."""


def split(line: str, separator: str) -> list[str]:
    if '"' in line:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    return line.split() if separator == " " else line.rstrip("\n").split(separator)


def separators(line: str) -> str:
    """Those to try. Spaces separate only where nothing else could."""
    return "".join(separator for separator in _SEPARATORS if separator in line) or " ,"


def find_header(lines: Iterator[str], wanted: Wanted, ending: Ending) -> Header:
    """The first line that, under some separator, names all that is wanted."""
    above, most, fault = 0, 0, DataError("it is empty")
    for number, line in enumerate(lines, 1):
        may_be_header = not re.match(r"[-+\d]", line)
        if may_be_header and not line.endswith("\n") and ending.leave_out(number):
            break
        above += bool(line.strip(f"{_SEPARATORS} \n"))
        for separator in separators(line):
            try:
                names = split(line.lstrip("# "), separator)
                wanted.pick(names)
            except csv.Error:
                continue
            except DataError as error:
                if (count := sum(bool(name.strip()) for name in names)) > most:
                    most, fault = count, error
                continue
            if len(names) == 1:
                separator = _NO_SEPARATOR if wanted.free_text else ","
            return Header(names, separator, number)
        if above > _TITLE_LINES:
            break
    if ending.left_out or (above <= 1 and ending.may_be_cut()):
        raise HalfWritten(f"it is still being written, or {fault}")
    raise fault


def given_header(lines: Sequence[str], wanted: Wanted) -> Header | None:
    """The plan's or the owner's names, as most of a file's first lines fit them, unless one of those is a header."""
    if not wanted.header:
        return None
    sought = {plain_name(wanted.header[place]) for place in wanted.pick(wanted.header)}
    choices = dict.fromkeys([wanted.header, tuple(n for n in wanted.header if plain_name(n) not in wanted.unread)])
    fitting: Counter[tuple[tuple[str, ...], str]] = Counter()
    for line in lines:
        for separator in reversed(separators(line)):  # Beside another, a comma more likely marks decimals.
            cells = split(line.lstrip("# "), separator)
            if len(sought.intersection(map(plain_name, cells))) > len(sought) / 2:
                return None
            for names in () if line.startswith("#") else choices:
                if len(cells) >= len(names) and not any(map(str.strip, cells[len(names) :])):
                    fitting[names, separator] += 1
                    break
    if not fitting:
        return None
    names, separator = max(fitting, key=lambda choice: (fitting[choice], len(choice[0])))
    return Header(list(names), separator, 0)


def has_row_names(lines: Sequence[str], header: Header) -> bool:
    """Whether these first rows each start with a name that the header lacks, as R writes them.

    A decimal comma among commas also gives one value more, so there the names must be in quotes, or count up.
    """
    rows = [line for line in lines if line.endswith("\n") and line.strip()] or lines
    cells = [split(line, header.separator) for line in rows if len(line) < csv.field_size_limit()]
    names = [row[0] for row in cells if len(row) == len(header.names) + 1 and row[-1].strip()]
    if len(set(names)) <= len(rows) / 2:
        return False
    if header.separator != "," or not names[0].isdecimal() or rows[0].startswith('"'):
        return True
    counts = [int(name[:18]) for name in names if name.isdecimal()]
    return len(counts) > 1 and counts == sorted(set(counts))


def delimited_rows(
    lines: Iterator[str],
    header: Header,
    wanted: Wanted,
    ending: Ending,
    *,
    has_row_names: bool,
    more: Iterable[str] = (),
) -> Generator[Row, None, int]:
    """The last row may go on into `more`. Returns the number of the last line that was taken."""
    names, width, places = header.names, header.width, wanted.pick(header.names)
    last_used, end = max(places), header.line
    for line in lines:
        number = end + 1
        if "\0" in line:
            end = number
            yield number, Unusable(len(places), ZERO_BYTES)
            continue
        cells, spanned = _cells(line, itertools.chain(lines, more), header.separator, number)
        end += len(spanned)
        if not spanned[-1].endswith("\n"):
            is_whole = bool(spanned[-1]) and _is_whole(cells[has_row_names:], places, wanted)
            if not spanned[-1] and len(spanned) > 2 and not wanted.free_text:
                raise DataError(f"line {number} cannot be read, since a quote is left open")
            if not is_whole and ending.leave_out(number):
                break
        if not any(map(str.strip, cells)):
            if wanted.keeps_empty and len(cells) >= width and line.strip(" \n"):
                yield number, [""] * len(places)
            continue
        if cells == names:
            continue
        if has_row_names and not line.startswith("#"):
            cells = cells[1:] or [""]
        if len(cells) != width:
            if cells[0].startswith("#") and width > 1:
                continue
            if wanted.ragged:
                cells += [""] * (width - len(cells))
            if len(cells) <= last_used or any(map(str.strip, cells[width:])):
                yield number, Unusable(len(places), f"has {len(cells)} values, but the header names {width}")
                continue
        picked = [cells[place] for place in places]
        yield number, TotalsRow(picked) if width > 1 and names_totals(cells[0]) else picked
    return end


def names_totals(cell: str) -> bool:
    return cell.strip(": ").lower() in _SUMMARIES


def _cells(line: str, rest: Iterator[str], separator: str, number: int) -> tuple[list[str], list[str]]:
    """A row's cells, and the lines that it spans. The last is empty if the file ends within a quote."""
    spanned = [line]
    if '"' not in line:
        return split(line, separator), spanned

    def taken() -> Iterator[str]:
        yield line
        for more in itertools.chain(rest, [""]):
            spanned.append(more)
            yield more

    try:
        cells = next(csv.reader(taken(), delimiter=separator, skipinitialspace=True))
        if len(spanned) > 1 and spanned[-1]:  # A stray quote is harmless in a line, but must not swallow others.
            next(csv.reader(spanned, delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error as error:
        raise DataError(f"line {number} cannot be read; is a quote left open? ({error})") from None
    return cells, spanned


def _is_whole(cells: Sequence[str], places: Sequence[int], wanted: Wanted) -> bool:
    """Whether more text at the end of a line could not change what is used of it."""
    last = len(cells) - 1
    if last != max(places):
        return last > max(places)
    return last == places[-1] and cells[last].strip().casefold() in wanted.last_words


def json_rows(records: Iterator[tuple[int, Any]], names: Sequence[str]) -> Iterator[Row]:
    """A key that an object lacks is a missing value."""
    plain_names = list(map(plain_name, names))
    for number, record in records:
        if not isinstance(record, dict):
            yield number, Unusable(len(names), NO_OBJECT)
        elif all(name in record for name in names):
            yield number, [record[name] for name in names]
        else:
            by_plain_name = {plain_name(key): value for key, value in record.items()}
            yield number, [by_plain_name.get(name) for name in plain_names]


def json_records(lines: Iterator[str], ending: Ending) -> Iterator[tuple[int, Any]]:
    """One value a line, or None for a line that is not JSON. One array, or objects spread over lines, are read too."""
    is_first = True
    for number, line in enumerate(lines, 1):
        if not (text := line.strip()):
            continue
        if is_first and re.match(r"\[\s*(\{|$)|\{$", text):
            yield from _spread("".join([line, *lines]), number, ending)
            return
        is_first = False
        try:
            yield number, json.loads(text.removesuffix(","))
        except (ValueError, RecursionError):
            if not line.endswith("\n") and ending.leave_out(number):
                return
            yield number, None


def _spread(text: str, line: int, ending: Ending) -> Iterator[tuple[int, Any]]:
    decoder, between, at, counted = json.JSONDecoder(), re.compile(r"[\s,\[\]]*"), 0, 0
    while (gap := between.match(text, at)) and (at := gap.end()) < len(text):
        line, counted = line + text.count("\n", counted, at), at
        try:
            value, at = decoder.raw_decode(text, at)
        except json.JSONDecodeError as error:
            is_cut = error.msg.startswith("Unterminated") or _CUT_TOKEN.fullmatch(text, error.pos)
            if is_cut and ending.leave_out(line):
                return
            raise DataError(f"line {line} is not valid JSON: {error.msg}") from None
        except (ValueError, RecursionError):
            raise DataError(f"line {line} is nested too deeply, or holds too long a number") from None
        yield line, value
