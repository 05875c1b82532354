"""Opening a file of examples, whatever its format, with errors that name it."""

import csv
import gzip
import itertools
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from edge_sdk.device.data.writing import Ending, HalfWritten
from edge_sdk.errors import DataError, MissingColumn, MissingLibrary

MAX_BYTES = 4 << 30
MAX_LINE = 16 << 20

ARRAYS, PARQUET, LOG = ".npz", ".parquet", ".log"
JSON = (".jsonl", ".ndjson", ".json")
PROSE = (".txt", ".text", ".md")
DELIMITED = (".csv", ".tsv", ".tab", LOG, ".dat", ".data")

ROTATED = r"\.(?P<number>\d{1,4})|[.-](?P<date>\d{4}-?\d\d-?\d\d[\d_-]*)"
"""What logrotate and Python's logging add to the name of an old log."""

_WIDE_CHARACTERS = re.compile(r"(?:[^\0]\0{1,3}){2}[^\0]")  # UTF-16 or UTF-32. A power cut leaves one long run.


@contextmanager
def explained(path: Path) -> Iterator[None]:
    try:
        yield
    except (HalfWritten, MissingColumn, MissingLibrary) as error:
        raise type(error)(f"{path}: {error}") from None
    except DataError as error:
        raise DataError(f"{path}: {error}") from None
    except UnicodeDecodeError:
        raise DataError(f"{path} is not UTF-8 text: save it again with that encoding") from None
    except OSError as error:
        raise DataError(f"cannot read {path}: {error.strerror or error}") from None
    except (ValueError, EOFError, MemoryError, RuntimeError, csv.Error, zipfile.BadZipFile, zlib.error) as error:
        raise DataError(f"{path} is damaged, or not in the format that its name says: {error!s:.150}") from None


def file_format(path: Path) -> str:
    if path.is_dir():
        raise MissingColumn("it is a folder, and this plan reads a file")
    name = re.sub(rf"({ROTATED})?(\.gz)?$", "", path.name.lower(), count=1)
    suffix = Path(name).suffix or LOG
    if suffix not in (ARRAYS, PARQUET, *JSON, *PROSE, *DELIMITED):
        raise DataError("its name must end in .csv, .tsv, .jsonl, .parquet, .npz or .txt, which says how to read it")
    return suffix


def _open_text(path: Path, file: IO[bytes]) -> IO[str]:
    """Closing the text leaves `file` open."""
    if path.suffix.lower() == ".gz":
        return gzip.open(file, "rt", encoding="utf-8-sig")
    return open(file.fileno(), encoding="utf-8-sig", closefd=False)


def read_lines(path: Path, file: IO[bytes], ending: Ending) -> Iterator[str]:
    """They stop at one without a line break, since what a writer adds to that is no line of its own."""
    size = 0
    with _open_text(path, file) as text:
        for number in itertools.count(1):
            line = next_line(text, number, ending)
            size += len(line)
            if size > MAX_BYTES:
                raise DataError(f"line {number} passes the limit of {MAX_BYTES >> 30} GiB")
            if line:
                yield line
            if not line.endswith("\n"):
                return


def next_line(text: IO[str], number: int, ending: Ending) -> str:
    """Empty at the end, and where the file stops within a character or a compressed block that may yet be finished."""
    try:
        line = text.readline(MAX_LINE)
    except (EOFError, UnicodeDecodeError) as error:
        is_cut = isinstance(error, EOFError) or error.reason == "unexpected end of data"
        if is_cut and ending.leave_out(number):
            return ""
        raise
    if len(line) == MAX_LINE:
        raise DataError(f"line {number} passes the limit of {MAX_LINE >> 20} MiB a line")
    if "\0" in line and _WIDE_CHARACTERS.search(line):
        raise DataError(f"line {number} holds zero bytes between its letters: save the file as UTF-8 text")
    return line
