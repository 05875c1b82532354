"""Edges for histograms. They are round decimal numbers, because those are what data most often ties at."""

import math
import sys
from collections.abc import Iterable
from fractions import Fraction

import numpy as np

from edge_sdk.arrays import Array
from edge_sdk.tasks.statistics.moments import nearest_float

LARGEST = sys.float_info.max


def logarithmic(magnitudes: Iterable[float]) -> Array:
    """These on both sides of zero."""
    positive = np.array(list(magnitudes))
    return np.unique(np.concatenate([-positive, [0.0], positive]))


def round_grid(low: float, high: float, parts: int) -> Array:
    """Multiples of 1, 2 or 5 times a power of ten that enclose the range, which they cut into at most about `parts`."""
    if low == high:
        return np.array([low])
    start, end = Fraction(low), Fraction(high)
    least = (end - start) / parts
    power = Fraction(10) ** math.floor(math.log10(least.numerator) - math.log10(least.denominator))
    # The slack keeps 0.3 - 0.1, which is not quite 0.2, from getting a coarser step.
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least * Fraction(999, 1000))
    multiples = range(math.floor(start / step), math.ceil(end / step) + 1)
    grid = np.unique([nearest_float(step * multiple) for multiple in multiples])
    return grid[max(np.searchsorted(grid, low, "right") - 1, 0) : np.searchsorted(grid, high) + 1]
