"""The parameters that a plan marks as local: trained in every round, and kept on the device.

Each plan has a file. A new model starts from its predecessors' tensors where names and shapes match, and leaves their
files as they are, since the device may still predict with one of them.
"""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edge_sdk.arrays import Weights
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
    return of_plan(folder, LOCAL, manifest.name)


def load_local(folder: Path, manifest: Manifest) -> Weights:
    """What this device has learnt of the plan's local tensors. What is missing or damaged is left out."""
    missing = set(manifest.model.having("local"))
    weights: Weights = {}
    paths = [of_plan(folder, LOCAL, name) for name in reversed(manifest.line)]
    for path in [*paths, folder / LOCAL]:  # Release 0.1.0 had that one file.
        with suppress(StateError):
            if missing and (stored := read_record(path, LocalWeights)):
                values = unpack_tensors(stored.tensors, stored.values)
                weights |= {tensor.name: values[tensor.name] for tensor in missing.intersection(stored.tensors)}
                missing.difference_update(stored.tensors)
    return weights


def save_local(folder: Path, manifest: Manifest, weights: Weights) -> None:
    """Values that are not all finite leave the stored ones as they are."""
    tensors, path = manifest.model.having("local"), local_path(folder, manifest)
    if all(np.isfinite(weights[tensor.name]).all() for tensor in tensors):
        write_record(path, LocalWeights(tensors, pack_tensors(tensors, weights)))
        if has_opted_out(folder):  # `forget` may have passed this file a moment ago.
            shred(path)
