"""Between zero-concentrated DP, in which costs simply add, and the (epsilon, delta) that people state.

The conversion is that of Canonne, Kamath and Steinke (2020), which holds for the discrete Gaussian.
"""

import math
from functools import lru_cache

import numpy as np

from edge_sdk.arrays import Array

# Every order gives a valid bound, so a grid can only overstate epsilon, here by less than one part in 10,000.
_ORDERS = 1 + np.geomspace(1e-3, 1e6, 2048)


def _penalty(delta: float) -> Array:
    penalty: Array = np.log1p(-1 / _ORDERS) - np.log(delta * _ORDERS) / (_ORDERS - 1)
    return penalty


def epsilon_for(rho: float, delta: float) -> float:
    """The epsilon that a total cost of `rho` amounts to."""
    if rho in (0, math.inf):
        return float(rho)
    return max(0.0, float(np.min(rho * _ORDERS + _penalty(delta))))


@lru_cache(maxsize=64)
def rho_for(epsilon: float, delta: float) -> float:
    """The largest total cost that stays within (epsilon, delta)."""
    return float(np.max((epsilon - _penalty(delta)) / _ORDERS))
