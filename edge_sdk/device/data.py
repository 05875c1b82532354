"""Examples from a file."""

import zipfile
import zlib
from pathlib import Path

import numpy as np

from edge_sdk.arrays import Array
from edge_sdk.errors import DataError


def read_columns(path: Path) -> dict[str, Array]:
    """The arrays of an `.npz` file, by name."""
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            return dict(archive)
    except OSError as error:
        raise DataError(f"cannot read {path}: {error.strerror or error}") from None
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise DataError(f"{path} is not an .npz file of plain arrays: {error}") from None


def pick(columns: dict[str, Array], names: list[str], source: Path) -> tuple[Array, ...]:
    if missing := [name for name in names if name not in columns]:
        raise DataError(f"{source} has no array {missing[0]!r}; it has {', '.join(map(repr, columns)) or 'none'}")
    return tuple(columns[name] for name in names)
