"""A release's federated weights as bytes, and back: exact, or with each large matrix in 8 bits and a scale a row."""

from collections.abc import Mapping

import numpy as np

from edge_sdk.arrays import Array, Weights
from edge_sdk.errors import PlanError
from edge_sdk.plan.model import FEDERATED, Model, Tensor, pack_tensors, unpack_tensors

_TOP = 127
_MIN_VALUES = 1024  # Biases and norms are few, and errors in them reach every output.
_MIN_ROW = 8  # Shorter rows would save little beside their scales.


def _layout(model: Model, int8: bool) -> tuple[tuple[Tensor, ...], tuple[Tensor, ...]]:
    """The tensors that stay exact, and those that are rounded."""
    rounded = tuple(
        tensor
        for tensor in model.having("shared")
        if int8 and len(tensor.shape) > 1 and tensor.size >= max(_MIN_VALUES, _MIN_ROW * tensor.shape[0])
    )
    names = {tensor.name for tensor in rounded}
    return tuple(tensor for tensor in model.having(*FEDERATED) if tensor.name not in names), rounded


def write_weights(model: Model, weights: Mapping[str, Array], int8: bool) -> bytes:
    """The exact tensors, then for each of the others its rows' bfloat16 scales and its int8 levels."""
    for tensor in model.having(*FEDERATED):
        if tensor.name not in weights:
            raise PlanError(f"the weights to release lack {tensor.name}")
        if not np.isfinite(weights[tensor.name]).all():
            raise PlanError(f"{tensor.name} holds a value that is not finite, so it cannot be released")
    exact, rounded = _layout(model, int8)
    blocks = [pack_tensors(exact, weights)]
    for tensor in rounded:
        rows = weights[tensor.name].reshape(tensor.shape[0], -1)
        scales = np.maximum(np.abs(rows).max(axis=1) / np.float32(_TOP), np.finfo(np.float32).tiny)
        # Rounding a scale up keeps every level in range.
        halves = ((scales.view(np.uint32) + 0xFFFF) >> 16).astype(np.uint16)
        blocks += [halves.tobytes(), np.rint(rows / _widened(halves)).astype(np.int8).tobytes()]
    return b"".join(blocks)


def read_weights(model: Model, data: bytes, int8: bool) -> Weights:
    exact, rounded = _layout(model, int8)
    offset = sum(tensor.nbytes for tensor in exact)
    expected = offset + sum(2 * tensor.shape[0] + tensor.size for tensor in rounded)
    if len(data) != expected:
        raise PlanError(f"the released weights take {len(data)} bytes, but the model needs {expected}")
    weights = unpack_tensors(exact, data[:offset])
    for tensor in rounded:
        scales = np.frombuffer(data, np.uint16, tensor.shape[0], offset)
        levels = np.frombuffer(data, np.int8, tensor.size, offset + scales.nbytes)
        weights[tensor.name] = (levels.reshape(len(scales), -1) * _widened(scales)).reshape(tensor.shape)
        offset += scales.nbytes + levels.nbytes
    return weights


def _widened(halves: Array) -> Array:
    """A column of float32 from bfloat16, which is its upper half."""
    return (halves.astype(np.uint32) << 16).view(np.float32)[:, None]
