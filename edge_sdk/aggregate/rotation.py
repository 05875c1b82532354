"""A random rotation that spreads any update evenly over its coordinates, so that one narrow ring fits them all."""

from functools import cache

import numpy as np

from edge_sdk.arrays import Array, Floats
from edge_sdk.keystream import Keystream, derive

_FACTOR_BITS = 4


def rotate(values: Floats, seed: bytes) -> None:
    """In place: random signs, then a Walsh-Hadamard transform, over each block."""
    for block, signs in _blocks(values, seed):
        block *= signs
        _transform(block)


def rotate_back(values: Floats, seed: bytes) -> None:
    for block, signs in reversed(_blocks(values, seed)):
        _transform(block)
        block *= signs


def _blocks(values: Floats, seed: bytes) -> list[tuple[Floats, Array]]:
    """The first and the last 2^k values. They overlap, so no padding is sent and no small block can run hot."""
    size = 1 << (len(values).bit_length() - 1)
    stream = Keystream(derive(seed, b"rotation"))
    blocks = [values] if size == len(values) else [values[:size], values[-size:]]
    signs = stream.take(len(blocks) * size, np.int8)
    signs >>= 7
    signs |= 1
    return list(zip(blocks, signs.reshape(-1, size), strict=True))


def _transform(block: Floats) -> None:
    """One small matrix product for each Kronecker factor, along that factor's axis."""
    exponent = len(block).bit_length() - 1
    factors = 2 * -(-exponent // (2 * _FACTOR_BITS))  # An even number, so that the result lands in `block`.
    source, target, before = block, np.empty_like(block), 1
    for index in range(factors):
        matrix = _hadamard((exponent + index) // factors)
        if index == factors - 1:
            np.matmul(source.reshape(before, -1), matrix, out=target.reshape(before, -1))
        else:
            np.matmul(matrix, source.reshape(before, len(matrix), -1), out=target.reshape(before, len(matrix), -1))
        source, target, before = target, source, before * len(matrix)


@cache
def _hadamard(exponent: int) -> Floats:
    matrix = np.ones((1, 1))
    for _ in range(exponent):
        matrix = np.block([[matrix, matrix], [matrix, -matrix]]) / np.sqrt(2)
    return matrix.astype(np.float32)
