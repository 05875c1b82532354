"""Where a device's data is, before any plan says what to make of it."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from edge_sdk.device.data.names import find
from edge_sdk.device.data.stored import StoredArrays
from edge_sdk.errors import DataError, MissingColumn
from edge_sdk.features.base import Features, Raw
from edge_sdk.plan import Plan
from edge_sdk.tasks.examples import ArrayExamples, Examples, Skipped
from edge_sdk.training.examples import check_examples


class Source(ABC):
    """Both methods raise `MissingColumn` for what the source lacks. Any other `DataError` may depend on its values."""

    cache: Path | None = None
    """A folder in which it may keep what saves a later process a long reading."""

    @abstractmethod
    def examples(self, plan: Plan) -> Examples:
        """What it holds now, for this plan."""

    @abstractmethod
    def chunks(self, names: Sequence[str]) -> Iterator[Raw]:
        """The raw cells of these columns under these names, some thousands of rows at a time."""

    def check_columns(self, names: Sequence[str], features: Features | None = None) -> None:
        """Raise `MissingColumn` for one that the source lacks, whatever its values are."""
        next(self.chunks(names), None)

    def plain_columns(self, plan: Plan) -> Collection[str]:
        """Its columns that a plan without features would read, by their names alone. May raise `MissingColumn`."""
        return ()

    def chunks_with_text(self, names: Sequence[str], texts: Collection[str]) -> Iterator[Raw]:
        """As `chunks`, where the columns in `texts` may hold any text."""
        return self.chunks(names)


class PathReader(Protocol):
    """Reads a file or folder for one kind of features. It lasts from round to round, so it may keep an index."""

    def __init__(self, path: Path, plan: Plan, columns: str, once: bool, cache: Path | None) -> None:
        """`columns` is the owner's `--columns`. A path that is read only `once` cannot wait for a line to be ended."""

    def examples(self) -> Examples:
        """What the path holds now."""


class GivenArrays(Source):
    """One array for each of the model's inputs and targets, or an object whose `read(plan)` returns those."""

    def __init__(self, given: Any) -> None:
        self._given, self._skipped = given, Skipped()

    def examples(self, plan: Plan) -> Examples:
        arrays = self._given.read(plan) if hasattr(self._given, "read") else self._given
        if not all(isinstance(array, np.ndarray) and array.dtype != object for array in arrays):
            arrays = check_examples(plan.model, arrays)
        examples = StoredArrays(plan.model, arrays, skipped=self._skipped)
        examples.check_any_usable()
        return examples

    def chunks(self, names: Sequence[str]) -> Iterator[Raw]:
        raise MissingColumn(f"this device's examples are arrays without names, so they have no column {names[0]!r}")


class GivenColumns(Source):
    """Raw columns by name, in a dict or a data frame."""

    def __init__(self, given: Any) -> None:
        self._given, self._skipped = given, Skipped()

    def examples(self, plan: Plan) -> Examples:
        features = plan.features
        raw = pick_columns(self._given, features.reads if features else [column.name for column in plan.model.columns])
        if features:
            arrays, faults = features.prepare(raw)
        else:
            arrays, faults = check_examples(plan.model, list(raw.values())), {}
        examples = ArrayExamples(plan.model, arrays, features)
        examples.columns, examples.skipped = frozenset(raw), self._skipped
        for row, fault in faults.items():
            examples.skipped.add(f"row {row}: {fault}")
        examples.check_any_usable()
        return examples

    def chunks(self, names: Sequence[str]) -> Iterator[Raw]:
        yield pick_columns(self._given, names)

    def plain_columns(self, plan: Plan) -> Collection[str]:
        return list(pick_columns(self._given, [column.name for column in plan.model.columns]))


def pick_columns(given: Mapping[str, Any], names: Sequence[str]) -> Raw:
    """From a dict or a data frame, whose names may be spelt in another case."""
    keys = list(given)
    raw = {}
    for name in names:
        column = given[keys[find(list(map(str, keys)), name)]]
        raw[name] = column.to_numpy() if hasattr(column, "to_numpy") else column
    if len(counts := set(map(len, raw.values()))) > 1:
        raise DataError(f"the columns differ in their numbers of rows: {sorted(counts)}")
    return raw
