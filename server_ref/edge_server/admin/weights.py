"""Trained weights, back in their author's hands."""

import io
import os
import zipfile
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from edge_sdk.arrays import Weights
from edge_sdk.errors import PlanError
from edge_sdk.plan.file import FROZEN_WEIGHTS, LOCAL_WEIGHTS
from edge_server.storage import Store


def state_dict(store: Store, plan: str | None = None, round: int | None = None) -> Weights:
    """Every tensor under each of its names. Frozen and local ones are as the plan has them."""
    loaded = store.plans.load(store.plans.head(plan).name)
    weights = loaded.weights(FROZEN_WEIGHTS, LOCAL_WEIGHTS) | store.checkpoint(loaded.name, round).weights(loaded.model)
    return {name: weights[tensor.name] for tensor in loaded.model.tensors for name in (tensor.name, *tensor.aliases)}


def to_npz(weights: Weights) -> bytes:
    # `numpy.savez` would take a tensor called `file` for its own argument.
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, array in weights.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)
    return buffer.getvalue()


def load_weights(model: Any, state: str | os.PathLike[str], plan: str | None = None, round: int | None = None) -> None:
    """Put a checkpoint into the PyTorch module that the plan was exported from. A module that differs is left alone.

    `state` is the server's folder, or a file from `edgefed weights`.
    """
    if Path(state).is_file():
        if (plan, round) != (None, None):
            raise PlanError(f"{state} holds one checkpoint: choose the plan and round with `edgefed weights`")
        weights = _read_npz(Path(state))
    else:
        with closing(Store(Path(state))) as store:
            weights = state_dict(store, plan, round)
    own = model.state_dict()
    for name, tensor in own.items():
        if name not in weights or weights[name].shape != tuple(tensor.shape):
            raise PlanError(f"this is not the plan's model: the plan has no {name} of shape {tuple(tensor.shape)}")
    # A plan also lists buffers that a state_dict leaves out.
    if extra := weights.keys() - own.keys() - dict(model.named_buffers(remove_duplicate=False)).keys():
        raise PlanError(f"this is not the plan's model: it has no {min(extra)}")
    model.load_state_dict({name: tensor.new_tensor(weights[name]) for name, tensor in own.items()})


def _read_npz(path: Path) -> Weights:
    try:
        with zipfile.ZipFile(path) as archive:
            members = {name.removesuffix(".npy"): archive.open(name) for name in archive.namelist()}
            return {name: np.lib.format.read_array(member, allow_pickle=False) for name, member in members.items()}
    except (zipfile.BadZipFile, ValueError, EOFError):
        raise PlanError(f"{path} is damaged, or is not a file from `edgefed weights`") from None
