"""What callers give to be answered, in the forms in which they have it."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from edge_sdk.device.data.files import explained
from edge_sdk.device.data.listing import Lister
from edge_sdk.device.data.names import find
from edge_sdk.device.data.source import pick_columns
from edge_sdk.errors import DataError
from edge_sdk.features.base import Features, Raw
from edge_sdk.features.cells import plain_name
from edge_sdk.features.media import Media
from edge_sdk.plan.model import Model

log = logging.getLogger("edgefed.device")


def files_at(path: Path, features: Features | None) -> list[Path]:
    """A file itself, or those under a folder at any depth, by name. For pictures and recordings, those of the kind."""
    with explained(path):
        path.stat()
        if not path.is_dir():
            return [path]
        lister = Lister()
        files = [listing.path / name for listing in lister.walk(path) for name in listing.files]
        if lister.unreadable:
            raise DataError(f"cannot read {lister.unreadable[0].filename}: {lister.unreadable[0].strerror}")
        if isinstance(features, Media):
            others = [file for file in files if not features.takes(file.name)]
            if others:
                log.warning("left out: %s", features.other_endings(others))
            files = [file for file in files if features.takes(file.name)]
        if not files:
            raise DataError("it holds no files to answer")
        return files


def raw_columns(data: Any, names: Sequence[str]) -> Raw:
    """From a data frame, a dict of columns, a list of rows or one row. For a single name, also a list of its cells."""
    if hasattr(data, "keys") and not hasattr(data, "columns"):  # A data frame's row is no dict, but acts as one.
        keys = list(data.keys())
        cells = {name: data[keys[find(list(map(str, keys)), name)]] for name in names}
        is_one_row = not all(map(_is_column, cells.values()))
        data = [cells] if is_one_row else cells
    if hasattr(data, "keys"):
        return pick_columns(data, names)
    if isinstance(data, bytes):
        data = [data]
    if isinstance(data, list | tuple):
        if all(isinstance(row, Mapping) for row in data):
            return _columns_of(data, names)
        if len(names) == 1:
            return {names[0]: data}
    if len(names) == 1:
        raise DataError(f"give a list, with one entry for each row of {names[0]}, and not a {type(data).__name__}")
    raise DataError(f"give rows with names, such as dicts or a data frame, that have {', '.join(names):.200}")


def _is_column(cells: Any) -> bool:
    return isinstance(cells, list | tuple | range) or getattr(cells, "ndim", 0) > 0


def _columns_of(rows: Sequence[Mapping[Any, Any]], names: Sequence[str]) -> Raw:
    """A name that some rows lack is a missing value in those."""
    plain_names = {key: plain_name(str(key)) for key in {key for row in rows for key in row}}
    for name in names if rows else ():
        find(sorted(set(plain_names.values())), name)
    named = [{plain_names[key]: cell for key, cell in row.items()} for row in rows]
    return {name: [row.get(key) for row in named] for name, key in zip(names, map(plain_name, names), strict=True)}


def model_inputs(data: Any, model: Model) -> Sequence[Any]:
    """For a plan without features: from its one input, a tuple of its inputs, or a dict or a list of rows by name."""
    names = [column.name for column in model.inputs]
    if hasattr(data, "keys"):
        return list(pick_columns(data, names).values())
    if isinstance(data, list) and data and isinstance(data[0], Mapping):
        return list(raw_columns(data, names).values())
    return data if isinstance(data, tuple) else [data]
