"""A model's buffers, which are averaged outside the clip and the server's optimiser: statistics, then counters.

A statistic travels as its new value and a counter as its increase. Their *drift* is how far they have moved, on a scale
that suits any model: the logarithm of a variance's ratio, and for the rest the change relative to the tensor's size.
"""

import numpy as np

from edge_sdk.arrays import Array, Weights
from edge_sdk.plan.model import Model, Tensor
from edge_sdk.tasks.download import unflatten

_TINY = 1e-8
_LARGEST = float(np.finfo(np.float32).max)
_LARGEST_IN_UNITS = 2.0**16


def buffers_of(model: Model) -> tuple[Tensor, ...]:
    return model.having("statistic") + model.having("counter")


def _is_variance(tensor: Tensor) -> bool:
    """Plans of 0.1.0 do not say, and then only the name that PyTorch's normalisation layers give theirs counts."""
    return tensor.name.rpartition(".")[2] == "running_var" if tensor.variance is None else tensor.variance


def _scale(values: Array) -> Array:
    return np.asarray(np.abs(values) + (np.sqrt(np.square(values).mean()) or 1.0))


def _unit(before: Array) -> Array:
    """What a statistic is sent in multiples of, so that one of any size has room to grow."""
    return np.asarray(np.maximum(np.abs(before) / _LARGEST_IN_UNITS, 1))


def to_sent(model: Model, old: Weights, trained: Array) -> tuple[Array, float]:
    """What a device sends of its `trained` buffers, which are flat and float64, and their furthest drift."""
    sent, furthest = trained.copy(), 0.0
    views = unflatten(buffers_of(model), sent)
    for tensor in (tensor for tensor in buffers_of(model) if tensor.size):
        before, after = old[tensor.name].astype(np.float64), views[tensor.name]
        if _is_variance(tensor):
            moved = np.log((np.abs(after) + _TINY) / (np.abs(before) + _TINY))
        else:
            moved = (after - before) / _scale(before)
        furthest = max(furthest, float(np.abs(moved).max()))
        if tensor.role == "counter":
            after -= before
        else:
            after /= _unit(before)
    return sent, furthest


def from_mean(model: Model, old: Weights, mean: Array, most_drift: float) -> Weights:
    """The next buffers: no drift beyond `most_drift`, no infinite statistic, and no negative variance."""
    new, views = dict(old), unflatten(buffers_of(model), mean)
    for tensor in (tensor for tensor in buffers_of(model) if tensor.size):
        before, value = old[tensor.name].astype(np.float64), views[tensor.name]
        if _is_variance(tensor):
            factor, size = np.exp(min(most_drift, 100.0)), np.abs(before) + _TINY
            low, high = size / factor, size * factor
        else:
            reach = most_drift * _scale(before)
            low, high = before - reach, before + reach
        if tensor.role == "counter":
            increase = np.rint(np.clip(value, np.floor(low - before), np.ceil(high - before))).astype(np.int64)
            new[tensor.name] = np.asarray(old[tensor.name] + increase).astype(tensor.dtype)
        else:
            value = np.clip(value * _unit(before), low, high)
            new[tensor.name] = np.asarray(np.clip(value, -_LARGEST, _LARGEST), np.float32)
    return new
