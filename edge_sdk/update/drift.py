"""How far running statistics have moved, on a scale that suits any model; and the cut back to a given distance.

A variance moves by the logarithm of its ratio, and anything else relative to its own and its tensor's size.
"""

import numpy as np

from edge_sdk.arrays import Array, Weights

_TINY = 1e-8


def _is_variance(name: str) -> bool:
    return "var" in name.replace("/", ".").rpartition(".")[2].lower()


def _scale(values: Array) -> Array:
    return np.asarray(np.abs(values) + (np.sqrt(np.square(values).mean()) or 1.0))


def drift(old: Weights, new: Weights) -> float:
    """The furthest that any value in `new` lies from its old one."""
    furthest = 0.0
    for name, after in new.items():
        before = old[name].astype(np.float64)
        if before.size:
            ratio = (np.abs(after) + _TINY) / (np.abs(before) + _TINY)
            moved = np.log(ratio) if _is_variance(name) else (after - before) / _scale(before)
            furthest = max(furthest, float(np.abs(moved).max()))
    return furthest


def limit_drift(old: Weights, new: Weights, most: float, largest: float) -> Weights:
    """`new`, with a drift of at most `most`, no value beyond `largest` and no variance below zero."""
    limited = {}
    for name, after in new.items():
        before = old[name].astype(np.float64)
        if _is_variance(name):
            factor, size = np.exp(min(most, 100.0)), np.abs(before) + _TINY
            low, high = size / factor, size * factor
        else:
            reach = most * _scale(before) if before.size else 0.0
            low, high = before - reach, before + reach
        limited[name] = np.asarray(np.clip(np.clip(after, low, high), -largest, largest), np.float32)
    return limited
