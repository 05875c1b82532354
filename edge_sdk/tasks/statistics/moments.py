"""Sums of numbers and of their squares in fixed point, wide enough for every float64, so that no scale is needed.

A fleet's mean and deviation then lose nothing to cancellation, however small the spread is beside the mean.
"""

import math
import sys
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from edge_sdk.arrays import Array

LIMB_BITS = 40  # A slot then holds the sum of 8,192 devices exactly, even as a float64.
_LARGEST = Fraction(sys.float_info.max)
_POINT = 1080  # Bits after the point of a sum, and half as many as after that of the squares.
_SUM_LIMBS, _SQUARE_LIMBS = 54, 107
LIMBS = _SUM_LIMBS + _SQUARE_LIMBS


@dataclass
class Moments:
    total: Fraction = Fraction(0)
    squares: Fraction = Fraction(0)

    def add(self, values: Array) -> None:
        """Only differences from the values' own median are added in floating point."""
        if not len(values):
            return
        exponent = math.frexp(np.abs(values).max())[1]
        scaled = np.ldexp(values, -exponent)
        middle = np.partition(scaled, len(scaled) // 2)[len(scaled) // 2]
        offsets = scaled - middle
        centre, unit = Fraction(middle), Fraction(2) ** exponent
        first, second = Fraction(offsets.sum()), Fraction(np.square(offsets).sum())
        self.total += (len(values) * centre + first) * unit
        self.squares += (len(values) * centre**2 + 2 * centre * first + second) * unit**2

    def to_limbs(self) -> Array:
        total, squares = round(self.total * 2**_POINT), round(self.squares * 4**_POINT)
        return np.array(_split(total, _SUM_LIMBS) + _split(squares, _SQUARE_LIMBS), np.int64)

    @classmethod
    def from_limbs(cls, limbs: Array) -> "Moments":
        """Of one device, or added over many."""
        return cls(Fraction(_join(limbs[:_SUM_LIMBS]), 2**_POINT), Fraction(_join(limbs[_SUM_LIMBS:]), 4**_POINT))

    def mean(self, count: int) -> float:
        return nearest_float(self.total / count)

    def deviation(self, count: int) -> float:
        """The sample's, with `count` - 1 degrees of freedom."""
        variance = max(self.squares - self.total**2 / count, Fraction(0)) / max(count - 1, 1)
        return nearest_float(Fraction(math.isqrt(round(variance * 4**_POINT)), 2**_POINT))


def nearest_float(value: Fraction) -> float:
    """Never infinite."""
    return float(min(max(value, -_LARGEST), _LARGEST))


def _split(number: int, count: int) -> list[int]:
    sign = -1 if number < 0 else 1
    return [sign * (abs(number) >> LIMB_BITS * index & (1 << LIMB_BITS) - 1) for index in range(count)]


def _join(limbs: Array) -> int:
    return sum(int(limb) << LIMB_BITS * index for index, limb in enumerate(limbs))
