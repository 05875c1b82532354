"""Which examples each emulated device holds."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from edge_sdk.arrays import Array
from edge_sdk.errors import DataError


@dataclass(frozen=True)
class Population:
    """Each device's number of rows, and a way to get them when that device works."""

    sizes: Array
    examples: Callable[[int], Sequence[Any]]

    @classmethod
    def of(cls, devices: Sequence[Sequence[Any]]) -> "Population":
        """From each device's own arrays."""
        return cls(np.array([len(arrays[0]) for arrays in devices], np.int64), devices.__getitem__)


def partition(
    arrays: Sequence[Array], devices: int | None, scheme: str = "iid", *, owners: Array | None = None, seed: int = 0
) -> Population:
    """Deal rows to devices: at random, in two shards sorted by label, by `dirichlet:A`, or by each row's owner."""
    rng, rows = np.random.default_rng(seed), len(arrays[0])
    kind, _, argument = scheme.lower().partition(":")
    if owners is not None:
        if owners.shape != (rows,):
            raise DataError(f"the owners must be one value for each of the {rows} rows, not of shape {owners.shape}")
        names, device_of = np.unique(owners, return_inverse=True)
        devices = min(devices or len(names), len(names))
        device_of %= max(devices, 1)
    elif devices is None or devices < 1:
        raise DataError("say how many devices share the examples: at least 1")
    elif kind == "iid" and not argument:
        device_of = rng.permutation(rows) % devices
    elif kind == "shards" and not argument:
        rank = np.argsort(np.argsort(_labels(arrays, kind), kind="stable"))
        device_of = rng.permutation(2 * devices)[rank * 2 * devices // max(rows, 1)] // 2
    elif kind == "dirichlet":
        labels, device_of = _labels(arrays, kind), np.empty(rows, np.int64)
        for label in np.unique(labels):
            shares = rng.dirichlet(np.full(devices, _concentration(argument)))
            device_of[labels == label] = rng.choice(devices, np.count_nonzero(labels == label), p=shares)
    else:
        raise DataError(f"the partition must be iid, shards, dirichlet:A or by:COLUMN, not {scheme!r}")
    order, sizes = np.argsort(device_of, kind="stable"), np.bincount(device_of, minlength=devices)
    ends = np.cumsum(sizes)
    return Population(
        sizes, lambda device: [array[order[ends[device] - sizes[device] : ends[device]]] for array in arrays]
    )


def _labels(arrays: Sequence[Array], kind: str) -> Array:
    if arrays[-1].ndim != 1 or arrays[-1].dtype.kind == "f":
        raise DataError(f"the {kind} partition needs one class label a row: use iid or by:COLUMN")
    return arrays[-1]


def _concentration(text: str) -> float:
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise DataError(f"dirichlet needs a positive concentration, as in dirichlet:0.5, not {text!r}")
