"""A plan's named metrics in the tally: each device's counts, and the pool of them that a sum gives.

Nothing here abandons a sum. Counts that no device could have sent leave a metric unmeasured, and the round stands.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from edge_sdk.aggregate.layout import NOISED_UNIT, TallyField
from edge_sdk.arrays import Array
from edge_sdk.keystream import Keystream
from edge_sdk.metrics.counters import Counting
from edge_sdk.metrics.declared import MetricSet
from edge_sdk.metrics.figures import MetricFigures, noised_figures, summed_figures

_MAX_SQUARE = 2.0  # Of all the shares together: as much as the devices' accuracy has.
_ROUNDING_VARIANCE = 0.25


@dataclass(frozen=True)
class Pool:
    """The summed counts of one or more sums. `variance` is that of the noise in each; None if they are exact."""

    metrics: MetricSet
    sums: tuple[Array, ...]
    variance: float | None = None

    def __add__(self, other: "Pool") -> "Pool":
        variance = None if self.variance is None else self.variance + (other.variance or 0)
        return Pool(self.metrics, tuple(map(np.add, self.sums, other.sums)), variance)

    def figures(self) -> MetricFigures:
        if self.variance is None:
            rows, *parts = self.sums
            return summed_figures(self.metrics, dict(zip(self.metrics.countings, parts, strict=True)), int(rows[0]))
        shares = dict(zip(self.metrics.countings, self.sums, strict=True))
        return noised_figures(self.metrics, shares, math.sqrt(self.variance))


class NoCounts:
    """For a plan without named metrics, and the interface of the others."""

    fields: tuple[TallyField, ...] = ()

    def final(self) -> "NoCounts":
        """Those of the last model's evaluation, where these are a training round's."""
        return self

    def write(self, counts: Array | None, stream: Keystream) -> dict[str, Array]:
        """`counts` is None for a device that evaluated nothing. `stream` must be secret."""
        return {}

    def read(self, sums: Mapping[str, Array], count: int, sigma: float) -> Pool | None:
        return None


class ExactCounts(NoCounts):
    def __init__(self, metrics: MetricSet, *, coarse: bool = True) -> None:
        self._metrics, self._coarse = metrics, coarse
        counted = (
            TallyField(f"metric {place}", counting.reveals, size=len(part), whole=True)
            for place, (counting, part) in enumerate(self._sent(np.zeros(metrics.size, np.int64)).items())
        )
        self.fields = (TallyField("rows", "its number of examples", whole=True), *counted)

    def _sent(self, counts: Array) -> dict[Counting, Array]:
        parts = self._metrics.split(counts)
        return {counting: counting.coarse(own) for counting, own in parts.items()} if self._coarse else parts

    def final(self) -> "ExactCounts":
        return ExactCounts(self._metrics, coarse=False)

    def write(self, counts: Array | None, stream: Keystream) -> dict[str, Array]:
        if counts is None:
            return {}
        parts = (counts[:1], *self._sent(counts).values())
        return {field.name: part for field, part in zip(self.fields, parts, strict=True)}

    def read(self, sums: Mapping[str, Array], count: int, sigma: float) -> Pool:
        return Pool(self._metrics, tuple(sums[field.name] for field in self.fields))


class NoisedCounts(NoCounts):
    """Each row of a device's shares becomes whole numbers with a fixed total, which bounds their norm."""

    def __init__(self, metrics: MetricSet) -> None:
        self._metrics, self._totals = metrics, []
        max_square, fields = _MAX_SQUARE / len(metrics.countings), []
        for place, counting in enumerate(metrics.countings):
            rows, cells = counting.shares(np.zeros(counting.size, np.int64)).shape
            self._totals.append(math.floor(NOISED_UNIT * math.sqrt(max_square / rows)))
            fields.append(TallyField(f"metric {place}", counting.reveals, 0, size=rows * cells, max_square=max_square))
        self.fields = tuple(fields)

    def write(self, counts: Array | None, stream: Keystream) -> dict[str, Array]:
        if counts is None:
            return {}
        shares = (counting.shares(own) for counting, own in self._metrics.split(counts).items())
        return {
            field.name: _apportioned(amounts, total, stream).ravel() / NOISED_UNIT
            for field, amounts, total in zip(self.fields, shares, self._totals, strict=True)
        }

    def read(self, sums: Mapping[str, Array], count: int, sigma: float) -> Pool:
        variance = (sigma**2 + count * _ROUNDING_VARIANCE) / NOISED_UNIT**2
        return Pool(self._metrics, tuple(sums[field.name] for field in self.fields), variance)


def _apportioned(amounts: Array, total: int, stream: Keystream) -> Array:
    """`total` dealt out in each row in proportion to its amounts, rounded without bias. An empty row stays empty."""
    running = np.cumsum(np.maximum(amounts, 0), axis=1, dtype=np.float64)
    running /= np.maximum(running[:, -1:], np.finfo(np.float64).tiny)
    offsets = stream.take(len(amounts), np.uint32)[:, None] / 2.0**32
    return np.diff(np.floor(total * running + offsets), axis=1, prepend=0)
