"""Summed counts as a formula sees them: exact, or with many draws of their noise."""

from dataclasses import dataclass

import numpy as np

from edge_sdk.arrays import Array

HIDDEN = "hidden by noise"
NO_ROWS = "no device had rows to measure it on"
_CLEAR_OF_NOISE = 4.0  # Deviations.


class Unmeasured(Exception):
    """Says why a metric has no value."""


@dataclass(frozen=True)
class Reading:
    """`counts` has one row if they are exact. Otherwise the observed row comes first, and the others add fresh noise.

    `unknown`, from 0 to 1, stands for any share that the counts do not tell.
    """

    counts: Array
    unknown: float = 0.0

    @property
    def noised(self) -> bool:
        return len(self.counts) > 1

    def is_clear(self, amount: Array) -> Array:
        """Whether an amount that was computed from the counts is surely above zero."""
        return np.asarray(amount[0] > _CLEAR_OF_NOISE * amount.std(axis=0))

    def require(self, amount: Array, otherwise: str = NO_ROWS) -> None:
        if not self.is_clear(amount).any():
            raise Unmeasured(HIDDEN if self.noised else otherwise)

    def ratio(self, part: Array, whole: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.where(self.is_clear(whole), part / whole, self.unknown)

    def average(self, by_class: Array, weights: Array, averaging: str) -> Array:
        """`macro` takes each class with any weight once. Under noise, none can be said to have no weight."""
        if averaging == "macro":
            weights = np.ones_like(weights) if self.noised else weights > 0
        return self.ratio((by_class * weights).sum(axis=1), weights.sum(axis=1))
