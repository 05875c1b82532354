"""The kinds of column in a table: what each keeps of its raw cells, and the model's inputs that this becomes."""

import logging
import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from edge_sdk.arrays import Array
from edge_sdk.errors import PlanError
from edge_sdk.features import cells
from edge_sdk.features.cells import Cells

MAX_DEVIATIONS = 1e6
UNSEEN = -1

_DAY = 86_400.0
_YEAR = 365.2425 * _DAY
_YEAR_2020 = 50 * _YEAR
_EARLIEST_COUNT = 1e8  # As seconds, a smaller number would be before 1974. It is more likely a spreadsheet's day.
_NAMED_UNSEEN = 3
_LISTED = 8

log = logging.getLogger("edgefed.device")

Faults = dict[int, str]


@dataclass(frozen=True)
class NumberColumn:
    """Standardised. A missing value counts as the mean, and with `marks_missing` also sets an input of its own."""

    name: str
    mean: float
    deviation: float
    marks_missing: bool = False

    def __post_init__(self) -> None:
        if not (math.isfinite(self.mean) and 0 < self.deviation < math.inf):
            raise PlanError(f"{self.name!r:.60} needs a finite mean and a deviation above 0")

    @property
    def width(self) -> int:
        return 1 + self.marks_missing

    def read(self, raw: Cells) -> tuple[Array, Faults]:
        values = cells.numbers(raw)
        faults = _unreadable(raw, values, "which is not a number")
        with np.errstate(over="ignore"):
            far = np.abs(self.scaled(values)) > MAX_DEVIATIONS
        for row in np.flatnonzero(far).tolist():
            faults[row] = f"holds {values[row]:g}, which is over a million deviations from the plan's mean"
        return values, faults

    def scaled(self, values: Array) -> Array:
        return (values - self.mean) / self.deviation

    def write(self, values: Array, inputs: Array) -> None:
        missing = np.isnan(values)
        inputs[:, 0] = np.where(missing, 0, self.scaled(values))
        if self.marks_missing:
            inputs[:, 1] = missing


@dataclass(frozen=True)
class CategoryColumn:
    """One input for each of `values`. An unseen one sets none, so it never meets a weight that was not trained."""

    name: str
    values: tuple[str, ...]
    marks_missing: bool = False

    def __post_init__(self) -> None:
        if not self.values:
            raise PlanError(f"{self.name!r:.60} has no categories; statistics leave out those that are too rare")
        if None in self._codes or len(self._codes) < len(self.values):
            raise PlanError(f"the categories of {self.name!r:.60} must differ by more than case, and none be missing")

    @cached_property
    def _codes(self) -> dict[str | None, float]:
        return {cells.category(value): code for code, value in enumerate(self.values)}

    @property
    def width(self) -> int:
        return len(self.values) + self.marks_missing

    def read(self, raw: Cells) -> tuple[Array, Faults]:
        codes = [math.nan if name is None else self._codes.get(name, UNSEEN) for name in cells.categories(raw)]
        return np.array(codes, np.float64), {}

    @property
    def listed(self) -> str:
        rest = f" and {len(self.values) - _LISTED:,} more" if len(self.values) > _LISTED else ""
        return ", ".join(f"{value!r:.40}" for value in self.values[:_LISTED]) + rest

    def unseen_classes(self, raw: Cells, codes: Array) -> Faults:
        rows = np.flatnonzero(codes == UNSEEN).tolist()
        return {row: f"holds {str(raw[row])!r:.40}, which is not one of {self.listed}" for row in rows}

    def note_unseen(self, raw: Cells, codes: Array) -> None:
        """Another spelling than the plan's would otherwise go unnoticed."""
        for row in np.flatnonzero(codes == UNSEEN)[:_NAMED_UNSEEN].tolist():
            if len(self._named) < _NAMED_UNSEEN and (value := str(raw[row]).strip()) not in self._named:
                self._named.add(value)
                log.warning("column %r holds %.40r, which is none of the plan's categories", self.name, value)

    @cached_property
    def _named(self) -> set[str]:
        return set()

    def write(self, codes: Array, inputs: Array) -> None:
        known = np.flatnonzero(codes >= 0)
        inputs[known, codes[known].astype(np.int64)] = 1
        if self.marks_missing:
            inputs[:, -1] = np.isnan(codes)


@dataclass(frozen=True)
class DateColumn:
    """The sine and cosine of its place in the day, the week and the year, and the quarter centuries since 2020.

    The time is that on the clock where it was written. All seven are 0 for a missing one.
    """

    name: str

    @property
    def width(self) -> int:
        return 7

    def read(self, raw: Cells) -> tuple[Array, Faults]:
        seconds = cells.times(raw, wall_clock=True)
        early = np.flatnonzero(np.abs(seconds) < _EARLIEST_COUNT)
        seconds[early[seconds[early] == cells.numbers([raw[row] for row in early.tolist()])]] = np.nan
        return seconds, _unreadable(raw, seconds, "which is not a date like 2024-01-31 or 2024-01-31 18:30")

    def write(self, seconds: Array, inputs: Array) -> None:
        angles = 2 * np.pi * (seconds[:, None] / np.array([_DAY, 7 * _DAY, _YEAR]) % 1)
        age = (seconds - _YEAR_2020) / (25 * _YEAR)
        inputs[:] = np.nan_to_num(np.column_stack([np.sin(angles), np.cos(angles), age]))


def _unreadable(raw: Cells, values: Array, reason: str) -> Faults:
    rows = np.flatnonzero(np.isnan(values)).tolist()
    return {row: f"holds {str(raw[row])!r:.40}, {reason}" for row in rows if not cells.is_missing(raw[row])}
