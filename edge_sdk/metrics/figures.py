"""From summed counts to each metric's figure: exact, or with an interval, or with the reason why there is none."""

import math
from collections.abc import Callable, Mapping
from typing import Any, TypedDict

import numpy as np

from edge_sdk.arrays import Array
from edge_sdk.metrics.counters import Counting, MeanOf
from edge_sdk.metrics.declared import OF_NUMBERS, Formula, MetricSet
from edge_sdk.metrics.reading import HIDDEN, Reading, Unmeasured

IMPOSSIBLE_COUNTS = "a device sent counts that no rows could give"
TOO_CLOSE = "the scores are too close together for any but the final evaluation"
WIDEST = 0.25
"""A figure that is uncertain by more than this share of its range, either way, is mostly noise."""

_WIDEST_ERROR = 0.5  # An error has no range of its own, so its uncertainty is held to this share of itself too.
_DRAWS = 1000
_LARGEST_EXPONENT = 700.0

Estimate = tuple[Any, list[Any] | None]


class MetricFigures(TypedDict):
    """All by a metric's name, as JSON holds it."""

    metrics: dict[str, Any]
    """A number, or a confusion matrix with a row for each true class. None for those that are `unmeasured`."""
    intervals: dict[str, list[Any]]
    """Where the true figures lie: under noise with 95% confidence, and for a training round's AUC with certainty."""
    unmeasured: dict[str, str]
    meanings: dict[str, str]
    classes: list[str]
    """Those of the confusion matrix, if there is one."""
    rows: int | None
    """How many the figures are over. Under noise, nobody knows."""


def exact_figures(metrics: MetricSet, counts: Array) -> MetricFigures:
    return summed_figures(metrics, metrics.split(counts), int(counts[0]))


def summed_figures(metrics: MetricSet, parts: Mapping[Counting, Array], rows: int) -> MetricFigures:
    """Each part is exact, and whole or coarse. Whatever the counts are, this does not raise."""

    def estimate(formula: Formula) -> Estimate:
        counting, own = formula.counting, parts[formula.counting]
        if not counting.is_possible(own):
            raise Unmeasured(IMPOSSIBLE_COUNTS)
        counts = counting.exact(own)[None]
        low = counting.figure(formula.kind, formula.averaging, Reading(counts))[0]
        if len(own) == counting.size:
            return _finished(formula, low, whole=True), None
        high = counting.figure(formula.kind, formula.averaging, Reading(counts, unknown=1))[0]
        if not (high - low) / 2 <= WIDEST:
            raise Unmeasured(TOO_CLOSE)
        return float(low + high) / 2, [float(low), float(high)]

    return _figures(metrics, estimate, max(rows, 0))


def noised_figures(metrics: MetricSet, shares: Mapping[Counting, Array], sigma: float) -> MetricFigures:
    """`sigma` is the deviation of each summed share's noise. The intervals are those of a parametric bootstrap."""

    def estimate(formula: Formula) -> Estimate:
        observed = shares[formula.counting]
        draws = observed + sigma * np.random.default_rng(0).standard_normal((_DRAWS, len(observed)))
        draws[0] = observed
        least, most = (formula.counting.figure(formula.kind, formula.averaging, Reading(draws, u)) for u in (0, 1))
        value = (least[0] + most[0]) / 2
        low, high = np.quantile(least, 0.025, axis=0), np.quantile(most, 0.975, axis=0)
        bottom, top = _range(formula.counting)
        widest = WIDEST * (top - bottom) / (metrics.classes if formula.kind == "confusion" else 1)
        if not np.max(high - low) / 2 <= widest:
            raise Unmeasured(HIDDEN)
        ordered = np.sort(np.clip([low, value, high], bottom, top), axis=0)
        low, value, high = (_finished(formula, one) for one in ordered)
        if formula.kind in OF_NUMBERS and not (high - low) / 2 < _WIDEST_ERROR * value:
            raise Unmeasured(HIDDEN)
        return value, [low, high]

    return _figures(metrics, estimate, None)


def _range(counting: Counting) -> tuple[float, float]:
    return (counting.low, counting.high) if isinstance(counting, MeanOf) else (0.0, 1.0)


def _finished(formula: Formula, value: Array, *, whole: bool = False) -> Any:
    if formula.kind == "confusion":
        return [[int(cell) for cell in row] for row in value] if whole else value.round(4).tolist()
    if formula.kind == "perplexity":
        if value > _LARGEST_EXPONENT:
            raise Unmeasured("too large to measure")
        return math.exp(value)
    return math.sqrt(max(float(value), 0.0)) if formula.kind == "rmse" else float(value)


def _figures(metrics: MetricSet, estimate: Callable[[Formula], Estimate], rows: int | None) -> MetricFigures:
    found = MetricFigures(metrics={}, intervals={}, unmeasured={}, meanings={}, classes=[], rows=rows)
    for name, formula in metrics.formulas.items():
        try:
            found["metrics"][name], interval = estimate(formula)
        except Unmeasured as why:
            found["metrics"][name], interval = None, None
            found["unmeasured"][name] = str(why)
        if interval:
            found["intervals"][name] = interval
        if meaning := metrics.meaning(name):
            found["meanings"][name] = meaning
        if formula.kind == "confusion":
            found["classes"] = [metrics.label(index) for index in range(metrics.classes)]
    return found
