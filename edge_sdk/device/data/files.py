"""Opening a file of examples, whatever its format."""

import csv
import gzip
import itertools
import os
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from edge_sdk.arrays import Array
from edge_sdk.device.data import tables
from edge_sdk.device.data.cells import Converter
from edge_sdk.device.data.names import Request, find
from edge_sdk.errors import DataError
from edge_sdk.plan import Plan
from edge_sdk.training.examples import check_examples, join_examples

MAX_BYTES = 4 << 30
MAX_LINE = 16 << 20
_CHUNK_CELLS = 1 << 16
_READERS = {
    **dict.fromkeys((".csv", ".tsv", ".tab"), tables.delimited),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), tables.json_lines),
    **dict.fromkeys((".txt", ".text", ".md"), tables.plain_text),
}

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
) -> Dataset:
    """A file's examples, checked against the plan. `columns` overrides the plan's setting of that name."""
    path, encode = Path(path), text(plan) if text else None
    request = Request.of(plan.model, columns or plan.settings.training.columns, owner, text=encode is not None)
    with _explained(path):
        if (suffix := _format(path)) == ".npz":
            return _read_arrays(path, request)
        with _open_text(path) as file:
            table = _READERS[suffix](_lines(file), request)
            converter, pieces, owners = Converter(plan.model, table.layout, encode), [], []
            while rows := list(itertools.islice(table.rows, converter.chunk_rows(_CHUNK_CELLS))):
                arrays, names = converter.convert(rows)
                pieces.append(arrays)
                owners += names
            converter.finish()
        return Dataset(join_examples(plan.model, pieces), np.array(owners) if owner else None)


class ExampleFile:
    """A file as a `Client`'s examples. It is read when the plan is known, and again whenever either changes."""

    def __init__(self, path: str | os.PathLike[str], *, columns: str = "", text: TextEncoder | None = None) -> None:
        self.path, self._columns, self._text = Path(path), columns, text
        self._known: tuple[object, tuple[Array, ...]] | None = None
        with _explained(self.path):
            if _format(self.path) == ".npz":
                zipfile.ZipFile(self.path).close()
            else:
                with _open_text(self.path) as file:
                    next(_lines(file), None)

    def read(self, plan: Plan) -> tuple[Array, ...]:
        with _explained(self.path):
            stat = self.path.stat()
        version = plan.manifest.sha256, stat.st_ino, stat.st_size, stat.st_mtime_ns
        if self._known is None or self._known[0] != version:
            self._known = None
            self._known = version, read_examples(self.path, plan, columns=self._columns, text=self._text).arrays
        return self._known[1]


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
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


def _open_text(path: Path) -> IO[str]:
    return (
        gzip.open(path, "rt", encoding="utf-8-sig") if path.suffix.lower() == ".gz" else path.open(encoding="utf-8-sig")
    )


def _lines(file: IO[str]) -> Iterator[str]:
    size = 0
    for number, line in enumerate(iter(lambda: file.readline(MAX_LINE), ""), 1):
        size += len(line)
        if len(line) == MAX_LINE or size > MAX_BYTES:
            raise DataError(f"line {number} passes the limit of {MAX_LINE >> 20} MiB a line or {MAX_BYTES >> 30} GiB")
        if "\0" in line:
            raise DataError(f"line {number} holds a zero byte: save the file as UTF-8 text")
        yield line


def _read_arrays(path: Path, request: Request) -> Dataset:
    with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
        assert archive.zip
        if sum(member.file_size for member in archive.zip.infolist()) > MAX_BYTES:
            raise DataError(f"its arrays take more than the limit of {MAX_BYTES >> 30} GiB")
        names = archive.files
        if all(re.fullmatch(r"arr_\d+", name) for name in names) and len(names) == len(request.model.columns):
            sources = [[index] for index in range(len(names))]  # From np.savez(path, x, y).
        else:
            sources = list(request.sources(names, "array"))
        arrays = [
            archive[names[first]] if not rest else np.stack([archive[names[i]] for i in (first, *rest)], 1)
            for first, *rest in sources
        ]
        owners = np.asarray(archive[names[find(names, request.owner, "array")]]) if request.owner else None
    return Dataset(check_examples(request.model, arrays), owners)
