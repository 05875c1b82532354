"""Text for a plan with a vocabulary: plain text, or a table's column."""

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from edge_sdk.arrays import Array
from edge_sdk.device.data.files import PROSE, file_format, read_lines
from edge_sdk.device.data.names import find, find_all, parse_columns
from edge_sdk.device.data.table_file import TableFile
from edge_sdk.device.data.tables import Row, Wanted
from edge_sdk.device.data.writing import Ending, open_unreplaced
from edge_sdk.errors import DataError
from edge_sdk.features.cells import plain_name
from edge_sdk.plan import Plan
from edge_sdk.tasks.examples import ArrayExamples
from edge_sdk.training.examples import check_examples, join_examples

Encode = Callable[[list[str]], Sequence[Array]]
TextEncoder = Callable[[Plan], Encode | None]
"""How a plan turns texts into examples, or None if it takes no text."""

_TEXTS = ("text", "message", "sentence")
_SPEAKER = re.compile(r"\s*([^:\t]{1,60}?)\s*[:\t](.*)", re.DOTALL)
_CHUNK_ROWS = 2048


def read_text(
    path: Path, plan: Plan, encode: Encode, columns: str, owner: str | None, ending: Ending
) -> tuple[ArrayExamples, Array | None]:
    given = parse_columns(columns)[0].get("text", _TEXTS)

    def pick(names: Sequence[str]) -> list[int]:
        text = next((name for name in given if plain_name(name) in map(plain_name, names)), given[0])
        return find_all(names, [text, owner or text])

    table = TableFile(path, Wanted(pick, free_text=True))
    rows = prose_rows(path, owner or "text", ending) if file_format(path) in PROSE else table.read(ending)
    pieces, owners = [], []
    for name, run in itertools.groupby(rows, lambda row: owner and row[1][1] is not None and str(row[1][1]).strip()):
        while chunk := list(itertools.islice(run, _CHUNK_ROWS)):
            if owner and not name:
                raise DataError(f"line {chunk[0][0]}, column {owner!r} is empty")
            pieces.append(check_examples(plan.model, encode([text for row in chunk for text in _texts(row)])))
            owners += [name] * len(pieces[-1][0])
    examples = ArrayExamples(plan.model, join_examples(plan.model, pieces))
    examples.columns = frozenset(table.names or ["text"])
    return examples, np.array(owners) if owner else None


def _texts(row: Row) -> list[str]:
    line, (cell, _) = row
    texts = cell if isinstance(cell, list) else [cell or ""]
    if not all(isinstance(text, str) for text in texts):
        raise DataError(f"line {line} holds {cell!r:.40}, which is not text")
    return texts


def prose_rows(path: Path, owner: str, ending: Ending) -> Iterator[Row]:
    """Text has three columns to deal it by: `line`, `paragraph`, and `speaker` for lines like "Ann: hello"."""
    place, paragraph, speaker = find(["text", "line", "paragraph", "speaker"], owner), 0, None
    with open_unreplaced(path) as file:
        for number, line in enumerate(read_lines(path, file, ending), 1):
            if not line.endswith(("\n", ".", "!", "?")) and ending.leave_out(number):
                return
            if plain_name(owner) == "speaker" and (spoken := _SPEAKER.fullmatch(line)):
                speaker, line = spoken.groups()
            if line.strip():
                yield number, (line, (line, str(number), str(paragraph), speaker)[place])
            else:
                paragraph += 1
