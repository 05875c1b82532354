"""Floats to integers without bias."""

import numpy as np

from edge_sdk.arrays import Array, Floats
from edge_sdk.keystream import Keystream

_BATCH = 1 << 14  # Small enough that its temporary arrays stay in the cache.


def round_stochastically(values: Floats, stream: Keystream, norm_limit: float | None = None) -> Array:
    """Round each value up with the chance of its fraction. With a limit, repeat until the norm is within it."""
    rounded = np.empty(len(values), np.int32)
    while True:
        for start in range(0, len(values), _BATCH):
            batch, out = values[start : start + _BATCH], rounded[start : start + _BATCH]
            out[:] = floor = np.floor(batch)
            fraction = np.subtract(batch, floor, out=floor)
            fraction *= 65536
            out += stream.take(len(batch), np.uint16) < fraction
        if norm_limit is None or int(np.einsum("i,i->", rounded, rounded, dtype=np.int64)) <= norm_limit**2:
            return rounded
