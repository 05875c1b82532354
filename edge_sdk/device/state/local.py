"""The parameters that a plan marks as local: trained in every round, and kept on the device.

A plan and its successors share one file, so a new model starts from those whose names and shapes match.
"""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edge_sdk.arrays import Array, Weights
from edge_sdk.device.state.files import LOCAL, has_opted_out, of_plan, shred
from edge_sdk.errors import StateError
from edge_sdk.files import read_record, write_record
from edge_sdk.plan import Manifest
from edge_sdk.plan.model import Tensor, pack_tensors, unpack_tensors
from edge_sdk.wire.records import root


@root(42)
@dataclass(frozen=True)
class LocalWeights:
    tensors: tuple[Tensor, ...]
    values: bytes


def local_path(folder: Path, manifest: Manifest) -> Path:
    return of_plan(folder, LOCAL, manifest.line)


def load_local(folder: Path, manifest: Manifest) -> Weights:
    """What this device has learnt of the plan's local tensors. What is missing or damaged is left out."""
    wanted, weights = manifest.model.having("local"), {}
    for tensor, values in _stored(local_path(folder, manifest)) or _stored(folder / LOCAL):
        if tensor in wanted:
            weights[tensor.name] = values
    return weights


def save_local(folder: Path, manifest: Manifest, weights: Weights) -> None:
    """Values that are not all finite leave the stored ones as they are."""
    tensors, path = manifest.model.having("local"), local_path(folder, manifest)
    if not all(np.isfinite(weights[tensor.name]).all() for tensor in tensors):
        return
    # The device may still predict with an earlier model, and so with tensors that this one lacks.
    earlier = [(tensor, values) for tensor, values in _stored(path) or _stored(folder / LOCAL) if tensor not in tensors]
    kept = tuple(tensor for tensor, _ in earlier)
    content = b"".join(values.tobytes() for _, values in earlier) + pack_tensors(tensors, weights)
    write_record(path, LocalWeights(kept + tensors, content))
    if any(tensor in tensors for tensor, _ in _stored(folder / LOCAL)):
        shred(folder / LOCAL)  # Release 0.1.0 had this one file, whose content has now moved.
    if has_opted_out(folder):  # `forget` may have passed this file a moment ago.
        shred(path)


def _stored(path: Path) -> list[tuple[Tensor, Array]]:
    stored, found, start = LocalWeights((), b""), [], 0
    with suppress(StateError):
        stored = read_record(path, LocalWeights) or stored
    for tensor in stored.tensors:
        values = unpack_tensors((tensor,), stored.values[start : start + tensor.nbytes])
        found.append((tensor, values[tensor.name]))
        start += tensor.nbytes
    return found
