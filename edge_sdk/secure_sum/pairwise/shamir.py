"""Shamir's secret sharing. A secret is 16 random elements of the field of 65,521, each shared on its own.

The field is small so that sharing is one exact matrix product; a secret still has 255.99 bits of entropy.
"""

import os
from collections.abc import Sequence
from functools import cache, lru_cache

import numpy as np

from edge_sdk.arrays import Array

PRIME = 65521
SECRET_BYTES = 32
_GENERATOR = 17


def _random_elements(count: int) -> Array:
    while True:
        drawn = np.frombuffer(os.urandom(2 * (count + 16 + count // 256)), np.uint16)
        if len(kept := drawn[drawn < PRIME]) >= count:
            return kept[:count]


def new_secret() -> bytes:
    return _random_elements(SECRET_BYTES // 2).tobytes()


def share(secret: bytes, holders: int, threshold: int) -> list[bytes]:
    """A share for each of holders 0, 1, …; fewer than `threshold` say nothing about the secret, or secrets joined."""
    constant = np.frombuffer(secret, np.uint16)
    higher = _random_elements((threshold - 1) * len(constant)).reshape(threshold - 1, len(constant))
    shares = _powers(holders, threshold) @ np.vstack([constant, higher]).astype(np.int64) % PRIME
    return [row.tobytes() for row in shares.astype(np.uint16)]


def rebuild(holders: Sequence[int], shares: Sequence[bytes]) -> bytes:
    """The secret, from at least its threshold of shares."""
    values = np.frombuffer(b"".join(shares), np.uint16).reshape(len(shares), -1).astype(np.int64)
    return bytes((_lagrange(tuple(holders)) @ values % PRIME).astype(np.uint16).tobytes())


@cache
def _tables() -> tuple[Array, Array]:
    """Powers of the generator, and their logarithms."""
    powers = np.ones(1, np.int64)
    while len(powers) < PRIME - 1:
        powers = np.concatenate([powers, powers * pow(_GENERATOR, len(powers), PRIME) % PRIME])[: PRIME - 1]
    logarithms = np.zeros(PRIME, np.int64)
    logarithms[powers] = np.arange(PRIME - 1)
    return powers, logarithms


@lru_cache(maxsize=8)
def _powers(holders: int, threshold: int) -> Array:
    powers = np.ones((holders, threshold), np.int64)
    for exponent in range(1, threshold):
        powers[:, exponent] = powers[:, exponent - 1] * np.arange(1, holders + 1) % PRIME
    return powers


@lru_cache(maxsize=256)
def _lagrange(holders: tuple[int, ...]) -> Array:
    """What each holder's share counts for in the polynomial's value at zero."""
    powers, logarithms = _tables()
    points = np.array(holders) + 1
    above = logarithms[points].sum() - logarithms[points]
    below = logarithms[(points - points[:, None]) % PRIME].sum(axis=1)  # The table gives 0 for the diagonal's zeros.
    weights: Array = powers[(above - below) % (PRIME - 1)]
    return weights
