"""One file as blocks of whole rows. A block is known by its checksum, so it is found again under another name."""

import array
import gzip
import io
import itertools
import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import IO, Any, cast

import numpy as np

from edge_sdk.arrays import Array
from edge_sdk.device.data.files import MAX_LINE
from edge_sdk.device.data.writing import Ending, Finished, HalfWritten
from edge_sdk.errors import DataError

BLOCK_BYTES = 8 << 10
MAX_BLOCK = 1 << 30
UNREADABLE = (OSError, EOFError, zlib.error)

NumberedRow = tuple[int, Sequence[Any]]
RowReader = Callable[[Iterator[str], Ending], Iterator[NumberedRow]]
"""From a file's lines, with its header, to rows and their line numbers. It yields the rows of the lines that it has
taken before it takes another. Any blocks behind the header must give the rows that they gave in the whole file."""

_BLOCK = np.dtype([(name, "<i8") for name in ("start", "end", "line", "lines", "rows_to_end", "checksum")])


@dataclass(frozen=True)
class FileIndex:
    """The blocks of a file, in order. `header` is the text above its first row, or that of an earlier file."""

    header: str = ""
    inherits_header: bool = False
    start: int = 0
    """The offset of the first line to read."""
    table: bytes = b""
    ends_in_cut_line: bool = False

    @cached_property
    def blocks(self) -> Array:
        return np.frombuffer(self.table, _BLOCK)

    @cached_property
    def rows_to_end(self) -> Array:
        return np.ascontiguousarray(self.blocks["rows_to_end"])

    def __len__(self) -> int:
        return int(self.blocks[-1]["rows_to_end"]) if self.table else 0

    @property
    def end(self) -> int:
        return int(self.blocks[-1]["end"]) if self.table else self.start

    @property
    def is_whole(self) -> bool:
        """Whether waiting cannot give more rows."""
        return bool(self.table) and not self.ends_in_cut_line

    def describes(self, path: Path) -> bool:
        """Whether the file begins with what was indexed, as far as the first and the last block show."""
        try:
            with open_bytes(path) as file:
                for block in self.blocks[[0, -1]]:
                    _read_block(file, block)
        except (HalfWritten, *UNREADABLE):
            return False
        return True

    def rows(self, path: Path, reader: RowReader, positions: Array) -> Iterator[NumberedRow]:
        """The rows at these ascending positions. `HalfWritten` says that the file is no longer what was indexed."""
        homes = np.searchsorted(self.rows_to_end, positions, side="right")
        numbers = np.unique(homes).tolist()
        header = list(io.StringIO(self.header)) if numbers[0] or self.inherits_header else []
        with open_bytes(path) as file:
            texts = (_read_block(file, self.blocks[number]) for number in numbers)
            rows = reader(itertools.chain(header, itertools.chain.from_iterable(texts)), Finished(path))
            lines_fed = len(header)
            for number, wanted in zip(numbers, np.split(positions, np.flatnonzero(np.diff(homes)) + 1), strict=True):
                _, _, line, lines, rows_to_end, _ = self.blocks[number].tolist()
                first = int(self.rows_to_end[number - 1]) if number else 0
                in_block = list(itertools.islice(rows, rows_to_end - first))
                for position in wanted.tolist():
                    line_fed, cells = in_block[position - first]
                    yield line_fed - lines_fed + line - 1, cells
                lines_fed += lines


class Scan:
    """One pass over what a file has gained. After an error, `index` still has the blocks before the fault."""

    def __init__(self, known: FileIndex) -> None:
        # The last block is read again: it may be short, or end in a line that has grown since.
        self._kept = replace(known, table=known.table[: -_BLOCK.itemsize])
        self._header = known.header
        self._has_header = bool(self._kept.table) or known.inherits_header
        self._offset, self._rows = self._kept.end, len(self._kept)
        self._line = int(known.blocks[-1]["line"]) if known.table else 1 + bool(known.start)
        self._added = array.array("q")
        self._pending: list[str] = []
        """The lines after the last block. The first `_whole` of them hold whole rows."""
        self._whole = 0
        self._is_cut = False

    @property
    def index(self) -> FileIndex:
        table = self._kept.table + self._added.tobytes()
        return replace(self._kept, header=self._header, table=table, ends_in_cut_line=self._is_cut)

    def run(self, path: Path, reader: RowReader, ending: Ending) -> None:
        header = list(io.StringIO(self._header)) if self._has_header else []
        with open_bytes(path) as file, _renumbered(self._line - 1 - len(header)):
            file.seek(self._offset)
            lines = self._lines(io.TextIOWrapper(file, "utf-8", newline=""), ending, len(header))
            for line, _ in reader(itertools.chain(header, lines), ending):
                if not self._has_header:
                    self._header, self._has_header = "".join(map(_plain_line, self._pending[: line - 1])), True
                self._rows += 1
                self._whole = len(self._pending)
        if self._whole:
            self._close_block()
        if ending.left_out:
            ending.left_out, self._is_cut = self._line, True

    def _lines(self, text: IO[str], ending: Ending, above: int) -> Iterator[str]:
        """They stop at one without a line break, since what a writer adds to that is no line of its own."""
        size = 0
        for number in itertools.count(above + 1):
            if size >= BLOCK_BYTES and self._whole == len(self._pending):
                self._close_block()
                size = 0
            try:
                line = text.readline(MAX_LINE)
            except (EOFError, UnicodeDecodeError) as error:
                is_cut = isinstance(error, EOFError) or error.reason == "unexpected end of data"
                if is_cut and ending.leave_out(number):
                    return
                raise
            size += len(line)
            if len(line) == MAX_LINE or size > MAX_BLOCK:
                raise DataError(f"line {number} passes the limit of {MAX_LINE >> 20} MiB a line or 1 GiB a row")
            if "\0" in line:
                raise DataError(f"line {number} holds a zero byte: save the file as UTF-8 text")
            if not line:
                return
            self._pending.append(line)
            yield _plain_line(line)
            if line[-1] not in "\r\n":
                return

    def _close_block(self) -> None:
        content = "".join(self._pending[: self._whole]).encode()
        end = self._offset + len(content)
        self._added.extend((self._offset, end, self._line, self._whole, self._rows, zlib.crc32(content)))
        self._offset, self._line = end, self._line + self._whole
        self._pending, self._whole = [], 0


@contextmanager
def _renumbered(passed_over: int) -> Iterator[None]:
    """A reader counts the lines that it was given. Its messages must count those of the file."""
    try:
        yield
    except DataError as error:
        message = re.sub(r"^line (\d+)", lambda found: f"line {int(found[1]) + passed_over}", str(error))
        raise type(error)(message) from None


def open_bytes(path: Path) -> IO[bytes]:
    return cast(IO[bytes], gzip.open(path)) if path.suffix.lower() == ".gz" else path.open("rb")


def _read_block(file: IO[bytes], block: Any) -> Iterator[str]:
    file.seek(block["start"])
    content = file.read(block["end"] - block["start"])
    if zlib.crc32(content) != block["checksum"]:
        raise HalfWritten("it was written over while it was read")
    return map(_plain_line, io.StringIO(content.decode(), newline=""))


def _plain_line(line: str) -> str:
    """Without a byte order mark, and with one kind of line break."""
    line = line.removeprefix("\ufeff")
    return line.rstrip("\r\n") + "\n" if "\r" in line else line
