"""The parameters that a plan marks as local: trained in every round, and kept on the device."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edge_sdk.arrays import Weights
from edge_sdk.device.state.files import LOCAL, has_opted_out, shred
from edge_sdk.errors import StateError
from edge_sdk.files import read_record, write_record
from edge_sdk.plan.model import Model, Tensor, pack_tensors, unpack_tensors
from edge_sdk.wire.records import root


@root(42)
@dataclass(frozen=True)
class LocalWeights:
    tensors: tuple[Tensor, ...]
    values: bytes


def load_local(folder: Path, model: Model) -> Weights:
    """What this device has learnt, or nothing if it is missing, damaged or of other tensors."""
    with suppress(StateError):
        stored = read_record(folder / LOCAL, LocalWeights)
        if stored and stored.tensors == model.having("local"):
            return unpack_tensors(stored.tensors, stored.values)
    return {}


def save_local(folder: Path, model: Model, weights: Weights) -> None:
    """Values that are not all finite leave the stored ones as they are."""
    tensors = model.having("local")
    if all(np.isfinite(weights[tensor.name]).all() for tensor in tensors):
        write_record(folder / LOCAL, LocalWeights(tensors, pack_tensors(tensors, weights)))
        if has_opted_out(folder):  # `forget` may have passed this file a moment ago.
            shred(folder / LOCAL)
