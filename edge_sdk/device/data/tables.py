"""Each text format as a table: a header that meets the request, and rows of cells with their line numbers."""

import csv
import itertools
import json
import re
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from edge_sdk.device.data.names import Request, RowPlaces, find
from edge_sdk.device.data.writing import Ending, HalfWritten
from edge_sdk.errors import DataError
from edge_sdk.features.cells import plain_name as plain
from edge_sdk.plan.model import Column, Model

Row = tuple[int, Sequence[Any]]

_SEPARATORS = ",\t;| "
_SUMMARIES = ("total", "totals", "grand_total", "sum", "mean", "average")
_TITLE_LINES = 30
_SPEAKER = re.compile(r"\s*([^:\t]{1,60}?)\s*[:\t](.*)", re.DOTALL)
_CUT_TOKEN = re.compile(r"[\w.+\\-]*")


class Table(NamedTuple):
    layout: RowPlaces
    rows: Iterator[Row]
    separator: str = ""


def delimited(lines: Iterator[str], request: Request, ending: Ending) -> Table:
    """The header is the first line that, under some separator, names all that is wanted."""
    above, best = 0, (0, DataError("it is empty"))
    for number, line in enumerate(lines, 1):
        may_be_header = not re.match(r"[-+\d]", line)
        if may_be_header and not line.endswith("\n") and ending.leave_out(number):
            break
        above += bool(line.strip(f"{_SEPARATORS}\n"))
        for separator in _SEPARATORS if line.strip() else ():
            if separator == " " and (request.text or any(other in line for other in _SEPARATORS[:-1])):
                continue
            try:
                names = next(csv.reader([line.lstrip("# ")], delimiter=separator, skipinitialspace=True))
                layout = request.layout(names)
            except csv.Error:
                continue
            except DataError as error:
                best = max(best, (sum(map(bool, names)), error), key=lambda candidate: candidate[0])
                continue
            if len(names) == 1 and layout.text is not None:
                separator = "\0"
            rows = _delimited_rows(lines, separator, layout, number, request.model, ending)
            return Table(layout, rows, separator)
        if above > _TITLE_LINES:
            break
    if ending.left_out or (above <= 1 and ending.may_be_cut()):
        raise HalfWritten(f"it is still being written, or {best[1]}")
    raise best[1]


def _delimited_rows(
    lines: Iterator[str], separator: str, layout: RowPlaces, header: int, model: Model, ending: Ending
) -> Iterator[Row]:
    split, names = partial(csv.reader, delimiter=separator, skipinitialspace=True), list(layout.names)
    lines, again = itertools.tee(lines)
    reader = split(itertools.chain(lines, [""]))  # Only an open quote takes in the line that is added.
    width = max(index for index, name in enumerate(names, 1) if name.strip())
    done, last = header, (header, names)
    try:
        for cells in reader:
            line, end = done + 1, header + reader.line_num
            spanned = list(itertools.islice(again, end + 1 - line))
            if len(spanned) < end + 1 - line and cells:
                is_whole = len(spanned) > 1 and layout.text is None  # Among numbers, that is a stray quote.
            else:
                is_whole = not cells or spanned[-1].endswith("\n") or _has_every_value(cells, last[1], layout, model)
            if not is_whole and ending.leave_out(line):
                return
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


def _has_every_value(cells: Sequence[str], above: Sequence[str], layout: RowPlaces, model: Model) -> bool:
    """Whether more text at the end of a line could not change what is used of it."""
    last = len(cells) - 1
    if last != max(layout.used):
        return last > max(layout.used)
    labels = [places for column, places in zip(model.columns, layout.sources, strict=False) if _is_digit(column)]
    return [last] in labels and all(re.fullmatch(r"\d", row[last]) for row in (cells, above))


def _is_digit(column: Column) -> bool:
    return not column.shape and column.classes is not None and column.classes <= 10


def json_lines(lines: Iterator[str], request: Request, ending: Ending) -> Table:
    records = _records(lines, ending)
    first = next(records, None)
    if first is None:
        if ending.may_be_cut():
            raise HalfWritten("it is still being written, or it is empty")
        raise DataError("it is empty")
    layout = request.layout(names := list(first[1]))
    used = layout.used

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


def _records(lines: Iterator[str], ending: Ending) -> Iterator[tuple[int, dict[str, Any]]]:
    """One object a line. The same objects as one JSON array, or spread over lines, are read too."""
    decoder = json.JSONDecoder()
    for number, line in enumerate(lines, 1):
        try:
            values = [(number, decoder.decode(line))] if line.strip() else []
        except (ValueError, RecursionError):
            values = list(_spread(decoder, "".join([line, *lines]), number, ending))
        for at, value in values:
            for record in value if isinstance(value, list) and value and isinstance(value[0], dict) else [value]:
                if not isinstance(record, dict):
                    raise DataError(f'line {at} must be an object with named values, as in {{"x": [1, 2], "y": 0}}')
                yield at, record


def _spread(decoder: json.JSONDecoder, text: str, line: int, ending: Ending) -> Iterator[tuple[int, Any]]:
    between, at, counted = re.compile(r"[\s,\[\]]*"), 0, 0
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


def plain_text(lines: Iterator[str], request: Request, ending: Ending) -> Table:
    """Text has three columns to deal it by: `line`, `paragraph`, and `speaker` for lines like "Ann: hello"."""
    if not request.text:
        raise DataError("this plan takes numbers, not plain text; if the file is a table, name it .csv")
    names = ["text", "line", "paragraph", "speaker"]
    by_speaker = plain(request.owner or "") == "speaker"

    def rows() -> Iterator[Row]:
        paragraph, speaker = 0, None
        for number, line in enumerate(lines, 1):
            if not line.endswith(("\n", ".", "!", "?")) and ending.leave_out(number):
                return
            if by_speaker and (spoken := _SPEAKER.fullmatch(line)):
                speaker, line = spoken.groups()
            if line.strip():
                yield number, (line, number, paragraph, speaker)
            else:
                paragraph += 1

    return Table(RowPlaces(names, text=0, owner=find(names, request.owner) if request.owner else None), rows())
