"""Opening a file of examples, whatever its format."""

import csv
import gzip
import itertools
import logging
import os
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from edge_sdk.arrays import Array
from edge_sdk.device.data import tables
from edge_sdk.device.data.cells import Converter
from edge_sdk.device.data.names import Request, find
from edge_sdk.device.data.writing import Ending, HalfWritten, open_unreplaced
from edge_sdk.errors import DataError, MissingColumn
from edge_sdk.features.base import Raw
from edge_sdk.features.cells import plain_name
from edge_sdk.plan import Plan
from edge_sdk.plan.model import Column, Model
from edge_sdk.training.examples import check_examples, join_examples

MAX_BYTES = 4 << 30
MAX_LINE = 16 << 20
_CHUNK_CELLS = 1 << 16
_READERS = {
    **dict.fromkeys((".csv", ".tsv", ".tab"), tables.delimited),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), tables.json_lines),
    **dict.fromkeys((".txt", ".text", ".md"), tables.plain_text),
}

log = logging.getLogger("edgefed.device")

TextEncoder = Callable[[Plan], Callable[[list[str]], Sequence[Array]] | None]
"""How a plan turns texts into examples, or None if it takes no text."""


class Dataset(NamedTuple):
    arrays: tuple[Array, ...]
    owners: Array | None
    """Each row's value in the `owner` column."""


def read_examples(
    path: str | os.PathLike[str],
    plan: Plan,
    *,
    owner: str | None = None,
    columns: str = "",
    text: TextEncoder | None = None,
    labelled: bool = True,
) -> Dataset:
    """A file's examples, checked against the plan. `columns` overrides the plan's setting of that name.

    An unfinished last line is left out if the file shows signs of being written, and read otherwise. Unless
    `labelled`, only the model's inputs are read.
    """
    with explained(path := Path(path)):
        ending = Ending(path, patience=0)
    dataset = read_until(ending, path, plan, owner=owner, columns=columns, text=text, labelled=labelled)
    if ending.left_out:
        log.warning("%s", ending)
    return dataset


def check_opens(path: Path, ending: Ending) -> None:
    """Raise what is wrong with a file whatever the plan."""
    with explained(path), path.open("rb") as file:
        if _format(path) == ".npz":
            _open_archive(file, ending).close()
        else:
            next(_lines(path, file, ending), None)


def read_until(
    ending: Ending,
    path: Path,
    plan: Plan,
    *,
    owner: str | None = None,
    columns: str,
    text: TextEncoder | None,
    labelled: bool = True,
) -> Dataset:
    encode = text(plan) if text else None
    request = Request.of(plan.model, columns or plan.settings.training.columns, owner, text=encode is not None)
    if not labelled:
        request = request.unlabelled()
    with explained(path):
        if _format(path) == ".npz":
            return _read_arrays(path, request, ending)
        open_table = partial(_open_table, path, request, ending)
        with open_table() as table:
            converter, pieces, owners = Converter(request.model, table.layout, encode, open_table), [], []
            while rows := list(itertools.islice(table.rows, converter.chunk_rows(_CHUNK_CELLS))):
                arrays, names = converter.convert(rows)
                pieces.append(arrays)
                owners += names
        return Dataset(join_examples(request.model, pieces), np.array(owners) if owner else None)


def read_columns(path: Path, names: Sequence[str], ending: Ending) -> Iterator[Raw]:
    model = Model((), tuple(Column(name, (), "float32") for name in names), (), 1, "sgd", 0.0)
    request = Request(model, {plain_name(name): [name] for name in names}, None, text=False)
    with explained(path), _open_table(path, request, ending) as table:
        while rows := list(itertools.islice(table.rows, _CHUNK_CELLS // len(names) + 1)):
            places = zip(names, table.layout.sources, strict=True)
            yield {name: [cells[place] for _, cells in rows] for name, (place,) in places}


@contextmanager
def explained(path: Path) -> Iterator[None]:
    try:
        yield
    except (HalfWritten, MissingColumn) as error:
        raise type(error)(f"{path}: {error}") from None
    except DataError as error:
        raise DataError(f"{path}: {error}") from None
    except UnicodeDecodeError:
        raise DataError(f"{path} is not UTF-8 text: save it again with that encoding") from None
    except OSError as error:
        raise DataError(f"cannot read {path}: {error.strerror or error}") from None
    except (ValueError, EOFError, MemoryError, RuntimeError, csv.Error, zipfile.BadZipFile, zlib.error) as error:
        raise DataError(f"{path} is damaged, or not in the format that its name says: {error!s:.150}") from None


def _format(path: Path) -> str:
    path.stat()
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix != ".npz" and suffix not in _READERS:
        raise DataError("its name must end in .npz, .csv, .tsv, .jsonl or .txt, which says how to read it")
    return suffix


@contextmanager
def _open_table(path: Path, request: Request, ending: Ending) -> Iterator[tables.Table]:
    with open_unreplaced(path) as file:
        yield _READERS[_format(path)](_lines(path, file, ending), request, ending)


def _open_text(path: Path, file: IO[bytes]) -> IO[str]:
    """Closing the text leaves `file` open."""
    if path.suffix.lower() == ".gz":
        return gzip.open(file, "rt", encoding="utf-8-sig")
    return open(file.fileno(), encoding="utf-8-sig", closefd=False)


def _lines(path: Path, file: IO[bytes], ending: Ending) -> Iterator[str]:
    """They stop at one without a line break, since what a writer adds to that is no line of its own."""
    size = 0
    with _open_text(path, file) as text:
        for number in itertools.count(1):
            try:
                line = text.readline(MAX_LINE)
            except (EOFError, UnicodeDecodeError) as error:
                is_cut = isinstance(error, EOFError) or error.reason == "unexpected end of data"
                if is_cut and ending.leave_out(number):
                    return
                raise
            size += len(line)
            if len(line) == MAX_LINE or size > MAX_BYTES:
                limits = f"{MAX_LINE >> 20} MiB a line or {MAX_BYTES >> 30} GiB"
                raise DataError(f"line {number} passes the limit of {limits}")
            if "\0" in line:
                raise DataError(f"line {number} holds a zero byte: save the file as UTF-8 text")
            if line:
                yield line
            if not line.endswith("\n"):
                return


def _open_archive(file: IO[bytes], ending: Ending) -> np.lib.npyio.NpzFile:
    """An archive's directory is written last."""
    if b"PK".startswith(file.read(2)) and not zipfile.is_zipfile(file) and ending.may_be_cut():
        raise HalfWritten("it is still being written, or it is damaged")
    return np.lib.npyio.NpzFile(file)


def _read_arrays(path: Path, request: Request, ending: Ending) -> Dataset:
    with open_unreplaced(path) as file, _open_archive(file, ending) as archive:
        assert archive.zip
        if sum(member.file_size for member in archive.zip.infolist()) > MAX_BYTES:
            raise DataError(f"its arrays take more than the limit of {MAX_BYTES >> 30} GiB")
        names = archive.files
        count = len(request.model.columns)
        if all(re.fullmatch(r"arr_\d+", name) for name in names) and len(names) in (count, count + len(request.unread)):
            sources = [[index] for index in range(count)]  # From np.savez(path, x, y).
        else:
            sources = list(request.sources(names, "array"))
        arrays = [
            archive[names[first]] if not rest else np.stack([archive[names[i]] for i in (first, *rest)], 1)
            for first, *rest in sources
        ]
        owners = np.asarray(archive[names[find(names, request.owner, "array")]]) if request.owner else None
    return Dataset(check_examples(request.model, arrays), owners)
