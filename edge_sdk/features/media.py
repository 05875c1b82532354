"""What pictures and recordings have in common: each example is one file or array, with the name of its class."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from edge_sdk.arrays import Array
from edge_sdk.errors import DataError, MissingLibrary, PlanError
from edge_sdk.features.base import Features, Prepared, Raw
from edge_sdk.features.cells import category, normalised
from edge_sdk.features.extras import require

LABEL = "label"
MAX_CLASSES = 50_000

_EXAMPLE_ROWS = 4


class Media(Features):
    column: ClassVar[str]
    """The raw column whose cells are paths, files' bytes or arrays."""
    endings: ClassVar[tuple[str, ...]]
    """Of the files that are read from a folder."""
    library: ClassVar[str]
    """The module that decodes them. Its extra has the column's name."""

    @property
    def reads(self) -> tuple[str, ...]:
        return self.column, LABEL

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(self.steps.classes)

    @property
    @abstractmethod
    def compact_type(self) -> type[np.generic]: ...

    @abstractmethod
    def decode(self, cell: Any) -> Array:
        """One example, in `shape` and `compact_type`, or a `DataError` that says what is wrong with it."""

    def check_library(self, *, files: bool) -> None:
        if files:
            require(self.library, self.column)

    def takes(self, file_name: str) -> bool:
        return file_name.lower().endswith(self.endings)

    def other_endings(self, files: Sequence[Path]) -> str:
        """Says why these files are not read."""
        return f"{len(files):,} files, such as {files[0]}, end in none of {', '.join(self.endings)}"

    def class_number(self, name: Any) -> int | None:
        return self._numbers.get(spelling(name))

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {spelling(name): number for number, name in enumerate(self.classes)}

    def example(self) -> tuple[Array, ...]:
        inputs = np.random.default_rng(0).standard_normal((_EXAMPLE_ROWS, *self.shape), np.float32)
        return inputs, np.arange(_EXAMPLE_ROWS) % len(self.classes)

    def prepare(self, raw: Raw, *, labelled: bool = True) -> Prepared:
        cells = raw[self.column]
        decoded = np.empty((len(cells), *self.shape), self.compact_type)
        labels = np.empty(len(cells), np.int64)
        faults: dict[int, str] = {}
        for row, cell in enumerate(cells):
            try:
                if labelled:
                    labels[row - len(faults)] = self._label(raw[LABEL][row])
                decoded[row - len(faults)] = self.decode(cell)
            except MissingLibrary:
                raise
            except DataError as error:
                faults[row] = str(error)
        count = len(cells) - len(faults)
        return Prepared((decoded[:count], labels[:count]) if labelled else (decoded[:count],), faults)

    def _label(self, cell: Any) -> int:
        if (number := self.class_number(cell)) is None:
            raise DataError(f"its label {str(cell)!r:.60} is none of the plan's classes, {some(self.classes)}")
        return number


def class_names(classes: Iterable[Any]) -> tuple[str, ...]:
    """What an author gave, as names."""
    if isinstance(classes, str | set | frozenset) or not isinstance(classes, Iterable):
        raise PlanError(f"classes must be a list of the class folders' names, not {classes!r:.60}")
    return tuple(map(str, classes))


def check_classes(classes: Sequence[str]) -> None:
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise PlanError(f"there must be 2 to {MAX_CLASSES:,} classes, not {len(classes):,}")
    if unfit := [name for name in classes if not (name.strip() and name.isprintable() and len(name) <= 255)]:
        raise PlanError(f"a class's name is 1 to 255 printable characters, not {unfit[0]!r:.60}")
    name, count = Counter(map(spelling, classes)).most_common(1)[0]
    if count > 1:
        raise PlanError(f"{count} classes are named {name!r}, as case and outer spaces do not count")


def check_range(name: str, value: Any, least: float, most: float) -> None:
    if not (isinstance(value, int | float | np.number) and least <= value <= most):
        raise PlanError(f"{name} must be from {least:g} to {most:g}, not {value!r:.60}")


def some(names: Sequence[str], count: int = 10) -> str:
    shown = ", ".join(names[:count])
    return shown if len(names) <= count else f"{shown} and {len(names) - count:,} more"


def spelling(name: Any) -> str:
    """A class may be called what means "missing" in a table."""
    return category(name) or normalised(name)
