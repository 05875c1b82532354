"""A device's data: files and folders, the example store, and what an app holds in memory."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from edge_sdk.device.data.example_file import Dataset, ExampleFile, read_examples
from edge_sdk.device.data.source import GivenArrays, GivenColumns, Source

__all__ = ["Data", "Dataset", "ExampleFile", "Source", "as_source", "read_examples"]

Data = Source | str | os.PathLike[str] | Mapping[str, Any] | Sequence[Any]
"""A store, a file or folder, raw columns by name, or one array for each of the model's inputs and targets."""


def as_source(data: Data) -> Source:
    if isinstance(data, Source):
        return data
    if isinstance(data, str | os.PathLike):
        return ExampleFile(data)
    return GivenColumns(data) if hasattr(data, "keys") else GivenArrays(data)
