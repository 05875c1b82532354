"""Floats to integers without bias."""

import numpy as np
from numpy.typing import DTypeLike

from edge_sdk.arrays import Array, Floats
from edge_sdk.keystream import Keystream

_BATCH = 1 << 15  # Small enough that its temporary arrays stay in the cache.


def round_stochastically(
    values: Floats, stream: Keystream, norm_limit: float | None = None, dtype: DTypeLike = np.int32
) -> Array:
    """Round each value up with the chance of its fraction. With a limit, repeat until the norm is within it.

    Without a limit, a narrower `dtype` may be given, in which the results wrap.
    """
    rounded = np.empty(len(values), dtype)
    while True:
        for start in range(0, len(values), _BATCH):
            batch = values[start : start + _BATCH]
            floor = np.floor(batch)
            whole = floor.astype(np.int32)
            fraction = np.subtract(batch, floor, out=floor)
            fraction *= 65536
            whole += stream.take(len(batch), np.uint16) < fraction
            rounded[start : start + _BATCH] = whole
        if norm_limit is None or int(np.einsum("i,i->", rounded, rounded, dtype=np.int64)) <= norm_limit**2:
            return rounded
