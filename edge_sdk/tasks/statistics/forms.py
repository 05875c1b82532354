"""How a device's counts become the fields of an upload: exactly, or bounded so that noise can cover all of them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from edge_sdk.aggregate.layout import TallyField
from edge_sdk.arrays import Array
from edge_sdk.plan.survey import Survey
from edge_sdk.tasks.statistics.counting import NumberCounter, StringCounter
from edge_sdk.tasks.statistics.moments import LIMB_BITS, LIMBS
from edge_sdk.tasks.statistics.question import MAX_CAP, ColumnQuestion, Question

SIZES = MAX_CAP.bit_length()
ROWS, ROW_SIZES = "rows", "sizes"

ColumnCounter = NumberCounter | StringCounter


def field_name(column: int, part: str) -> str:
    """`part` is `bins`, `moments`, `counts`, `sizes` or `branches`."""
    return f"{column} {part}"


@dataclass(frozen=True)
class ExactForm:
    """Plain counts. Each histogram ends with the count of missing cells."""

    survey: Survey
    question: Question

    def sizes(self) -> Iterator[tuple[str, int]]:
        """The name and length of each field but the branches."""
        yield ROWS, 1
        for index, (column, asked) in enumerate(zip(self.survey.columns, self.question.columns, strict=True)):
            if column.kind == "numbers":
                yield field_name(index, "bins"), 2 * len(asked.edges) + 2
                yield field_name(index, "moments"), LIMBS
            else:
                yield field_name(index, "counts"), len(asked.counted) + 2

    def fields(self, unit: float) -> tuple[TallyField, ...]:
        limit = 2.0**LIMB_BITS
        return tuple(TallyField(name, "its counts", -limit, limit, size) for name, size in self.sizes())

    def figures(self, rows: int, counters: Sequence[ColumnCounter]) -> dict[str, Array]:
        figures = {ROWS: np.array([rows])}
        for index, counter in enumerate(counters):
            if isinstance(counter, NumberCounter):
                figures[field_name(index, "bins")] = np.append(counter.bins, counter.missing)
                figures[field_name(index, "moments")] = counter.moments.to_limbs()
            else:
                figures[field_name(index, "counts")] = counter.counts
                figures[field_name(index, "branches")] = counter.branches
        return figures


class BoundedForm(ExactForm):
    """Every field has an L2 norm of at most 1, and holds shares of the column's cap.

    A bin includes its lower edge. `moments` are the sums of 1, u and 2u² - 1 over the values' places u, each divided
    by √3, and then the missing cells. A device that has n branches gives each 1/√n.
    """

    def sizes(self) -> Iterator[tuple[str, int]]:
        question = self.question
        if question.row_cap:
            yield ROWS, 1
        if question.asks_sizes:
            yield ROW_SIZES, SIZES
        for index, (column, asked) in enumerate(zip(self.survey.columns, question.columns, strict=True)):
            if len(asked.edges):
                yield field_name(index, "bins"), len(asked.edges) + 1
            if asked.measures and column.kind == "numbers":
                yield field_name(index, "moments"), 4
            elif asked.measures:
                yield field_name(index, "counts"), len(asked.counted) + 2
            if question.asks_sizes and column.kind == "strings":
                yield field_name(index, "sizes"), SIZES

    def fields(self, unit: float) -> tuple[TallyField, ...]:
        return tuple(TallyField(name, "its counts", -unit, unit, size, unit**2) for name, size in self.sizes())

    def figures(self, rows: int, counters: Sequence[ColumnCounter]) -> dict[str, Array]:
        figures = {ROWS: np.array([min(rows / (self.question.row_cap or 1), 1)]), ROW_SIZES: _power_of_two(rows)}
        for index, (counter, asked) in enumerate(zip(counters, self.question.columns, strict=True)):
            parts = _of_numbers(counter, asked) if isinstance(counter, NumberCounter) else _of_strings(counter, asked)
            figures |= {field_name(index, part): values for part, values in parts.items()}
        return figures


def _power_of_two(count: int) -> Array:
    """A 1 for the least power of two that is at least `count`."""
    return np.asarray((np.arange(SIZES) == (count - 1).bit_length()) & (count > 0), np.float64)


def _of_numbers(counter: NumberCounter, asked: ColumnQuestion) -> dict[str, Array]:
    present, moments = int(counter.bins.sum()), counter.moments
    whole = max(present + counter.missing, asked.cap)
    sums = np.array([present, float(moments.total), float(2 * moments.squares - present)]) / math.sqrt(3)
    bins = np.append(0, counter.bins).reshape(-1, 2).sum(axis=1)
    # While a range is sought, a column that is mostly missing gets all of its weight.
    bins = bins / (whole if asked.measures else max(present, asked.cap))
    return {"bins": bins, "moments": np.append(sums, counter.missing) / whole}


def _of_strings(counter: StringCounter, asked: ColumnQuestion) -> dict[str, Array]:
    count = int(counter.counts.sum())
    branches = counter.branches / math.sqrt(max(counter.branches.sum(), 1))
    return {"counts": counter.counts / max(count, asked.cap), "sizes": _power_of_two(count), "branches": branches}
