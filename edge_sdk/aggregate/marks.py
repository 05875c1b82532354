"""A ceiling on a vote, which a dishonest device can lower but cannot raise.

Whoever adds to a sum can set a plain figure in it to anything. A mark is a secret random number shifted left by its
vote's level. In a sum modulo 2^64, every bit from the lowest mark's level upwards is then uniformly random whatever
else is added, so the number of trailing zeros exceeds that level by k only with chance 2^-k.

Each device marks a few of several lanes, and the median lane counts. So the ceiling is near the cohort's lowest fifth
at any cohort size, and does not follow one device with a tiny vote.
"""

import math

import numpy as np

from edge_sdk.arrays import Array
from edge_sdk.keystream import Keystream

LANES = 9
_MARKS_A_LANE = 2.5  # In the smallest sum that is opened.
_ZERO, _STEPS = 28, 7.5  # Votes from -20 to 20 fill 57 levels, which are finest near zero.


def write(vote: float | None, fewest: int, stream: Keystream) -> Array:
    """One device's lanes. `fewest` is the size of the smallest sum."""
    marks, chances = stream.take(LANES, np.uint64), stream.take(LANES, np.uint32) / 2.0**32
    if vote is None:
        return np.zeros(LANES, np.int64)
    level = min(max(_ZERO + math.ceil(_STEPS * math.asinh(vote)), 0), 2 * _ZERO)
    return np.where(chances < _MARKS_A_LANE / fewest, marks << np.uint64(level), np.uint64(0)).view(np.int64)


def ceiling(lanes: Array) -> float:
    """Infinite where nobody has marked, or the votes are beyond the range."""
    level = sorted((lane & -lane).bit_length() - 1 if lane else 64 for lane in lanes.tolist())[LANES // 2]
    return math.sinh((level - _ZERO) / _STEPS) if level < 2 * _ZERO else math.inf
