"""Each text format as a table: a header that meets the request, and rows of cells with their line numbers."""

import csv
import itertools
import json
import re
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from edge_sdk.device.data.names import Layout, Request, find, plain
from edge_sdk.errors import DataError

Row = tuple[int, Sequence[Any]]

_SEPARATORS = ",\t;| "
_SUMMARIES = ("total", "totals", "grand_total", "sum", "mean", "average")
_TITLE_LINES = 30
_SPEAKER = re.compile(r"\s*([^:\t]{1,60}?)\s*[:\t](.*)", re.DOTALL)


class Table(NamedTuple):
    layout: Layout
    rows: Iterator[Row]


def delimited(lines: Iterator[str], request: Request) -> Table:
    """The header is the first line that, under some separator, names all that is wanted."""
    above, best = 0, (0, DataError("it is empty"))
    for number, line in enumerate(lines, 1):
        above += bool(line.strip(f"{_SEPARATORS}\n"))
        for separator in _SEPARATORS if line.strip() else ():
            if separator == " " and any(other in line for other in _SEPARATORS[:-1]):
                continue
            try:
                names = next(csv.reader([line.lstrip("# ")], delimiter=separator, skipinitialspace=True))
                if separator == " " and request.text:
                    continue
                layout = request.layout(names)
            except csv.Error:
                continue
            except DataError as error:
                best = max(best, (sum(map(bool, names)), error), key=lambda candidate: candidate[0])
                continue
            if len(names) == 1 and layout.text is not None:
                return Table(layout, _delimited_rows(lines, "\0", names, number))
            return Table(layout, _delimited_rows(lines, separator, names, number))
        if above > _TITLE_LINES:
            break
    raise best[1]


def _delimited_rows(lines: Iterator[str], separator: str, names: list[str], header: int) -> Iterator[Row]:
    split = partial(csv.reader, delimiter=separator, skipinitialspace=True)
    lines, again = itertools.tee(lines)
    reader = split(lines)
    width = max(index for index, name in enumerate(names, 1) if name.strip())
    done, last = header, (header, names)
    try:
        for cells in reader:
            line, end = done + 1, header + reader.line_num
            spanned = list(itertools.islice(again, end + 1 - line))
            if len(spanned) > 1:  # A stray quote is harmless within a line, but must not swallow those after it.
                next(split(spanned, strict=True))
            done = end
            if not any(map(str.strip, cells)) or cells == names:
                continue
            if len(cells) != width:
                if cells[0].startswith("#") and len(names) > 1:
                    continue
                if any(map(str.strip, cells[width:])):
                    raise DataError(f"line {line} has {len(cells)} values, but the header names {width}")
                cells += [""] * (width - len(cells))
            yield (last := (line, cells))
    except csv.Error as error:
        raise DataError(f"line {done + 1} cannot be read; is a quote left open? ({error})") from None
    if last[0] > header and len(names) > 1 and plain(last[1][0]).rstrip(":") in _SUMMARIES:
        raise DataError(f"line {last[0]} looks like a row of totals, not an example: remove it")


def json_lines(lines: Iterator[str], request: Request) -> Table:
    records = _records(lines)
    first = next(records, None)
    if first is None:
        raise DataError("it is empty")
    layout = request.layout(names := list(first[1]))
    used = {*itertools.chain(*layout.sources), layout.text, layout.owner}

    def rows() -> Iterator[Row]:
        for line, record in itertools.chain([first], records):
            keys = list(record)
            if keys == names:
                yield line, list(record.values())
                continue
            try:
                cells = [
                    record[name if name in record else keys[find(keys, name, "key")]] if index in used else None
                    for index, name in enumerate(names)
                ]
            except DataError as error:
                raise DataError(f"line {line}: {error}") from None
            yield line, cells

    return Table(layout, rows())


def _records(lines: Iterator[str]) -> Iterator[tuple[int, dict[str, Any]]]:
    """One object a line. The same objects as one JSON array, or spread over lines, are read too."""
    decoder = json.JSONDecoder()
    for number, line in enumerate(lines, 1):
        try:
            values = [(number, decoder.decode(line))] if line.strip() else []
        except (ValueError, RecursionError):
            values = list(_spread(decoder, "".join([line, *lines]), number))
        for at, value in values:
            for record in value if isinstance(value, list) and value and isinstance(value[0], dict) else [value]:
                if not isinstance(record, dict):
                    raise DataError(f'line {at} must be an object with named values, as in {{"x": [1, 2], "y": 0}}')
                yield at, record


def _spread(decoder: json.JSONDecoder, text: str, line: int) -> Iterator[tuple[int, Any]]:
    between, at, counted = re.compile(r"[\s,\[\]]*"), 0, 0
    while (gap := between.match(text, at)) and (at := gap.end()) < len(text):
        line, counted = line + text.count("\n", counted, at), at
        try:
            value, at = decoder.raw_decode(text, at)
        except json.JSONDecodeError as error:
            raise DataError(f"line {line} is not valid JSON: {error.msg}") from None
        except (ValueError, RecursionError):
            raise DataError(f"line {line} is nested too deeply, or holds too long a number") from None
        yield line, value


def plain_text(lines: Iterator[str], request: Request) -> Table:
    """Text has three columns to deal it by: `line`, `paragraph`, and `speaker` for lines like "Ann: hello"."""
    if not request.text:
        raise DataError("this plan takes numbers, not plain text; if the file is a table, name it .csv")
    names = ["text", "line", "paragraph", "speaker"]
    by_speaker = plain(request.owner or "") == "speaker"

    def rows() -> Iterator[Row]:
        paragraph, speaker = 0, None
        for number, line in enumerate(lines, 1):
            if by_speaker and (spoken := _SPEAKER.fullmatch(line)):
                speaker, line = spoken.groups()
            if line.strip():
                yield number, (line, number, paragraph, speaker)
            else:
                paragraph += 1

    return Table(Layout(names, text=0, owner=find(names, request.owner) if request.owner else None), rows())
