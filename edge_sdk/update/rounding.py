"""Floats to integers without bias."""

import numpy as np

from edge_sdk.arrays import Array, Floats
from edge_sdk.keystream import Keystream


def round_stochastically(values: Floats, stream: Keystream, norm_limit: float | None = None) -> Array:
    """Round each value up with the chance of its fraction. With a limit, repeat until the norm is within it."""
    floor = np.floor(values)
    fraction = values - floor
    fraction *= 65536
    whole = floor.astype(np.int32)
    while True:
        rounded: Array = whole + (stream.take(len(values), np.uint16) < fraction)
        if norm_limit is None or int(np.einsum("i,i->", rounded, rounded, dtype=np.int64)) <= norm_limit**2:
            return rounded
