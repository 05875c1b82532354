"""From one checkpoint and an opened mean to the next checkpoint."""

import math

import numpy as np

from edge_sdk.arrays import Array
from edge_sdk.plan import Manifest
from edge_sdk.plan.encoding import is_exact
from edge_sdk.secure_sum.rules import Abandoned
from edge_sdk.update.buffers import from_mean
from edge_sdk.update.path import Mean
from edge_sdk.update.tally import buffer_limit
from edge_server.rounds.bounds import weight_scale
from edge_server.rounds.checkpoint import Checkpoint
from edge_server.rounds.coordinates import spread
from edge_server.rounds.damping import damp_outlier
from edge_server.rounds.optimizer import server_rate, server_step


def next_checkpoint(manifest: Manifest, last: Checkpoint, mean: Mean, selection: Array | None) -> Checkpoint:
    number, tally = last.round + 1, mean.tally
    with np.errstate(over="ignore", invalid="ignore"):
        damped, lengths = damp_outlier(manifest, mean, last.memory)
        delta, coordinates = spread(len(last.shared), selection, damped, last.memory)
        step, optimizer = server_step(manifest.settings, number, delta, last.memory)
        if decay := manifest.settings.server.server_weight_decay:
            step -= last.shared * np.float32(min(decay * server_rate(manifest.settings, number), 1))
        shared = last.shared + step
    if not np.isfinite(shared).all():
        raise Abandoned("the step would leave weights that are not finite: lower the rates")
    scale = last.memory["scale"] if "scale" in last.memory else np.array(weight_scale(last.shared), np.float32)
    # Devices give up on statistics beyond the limit, so a model that held such could never recover.
    largest = buffer_limit(manifest.settings.group_size) / 2
    most_drift = math.inf if is_exact(manifest.settings) else tally.most_drift
    buffers = last.buffers
    if len(tally.buffers):  # Under noise no buffer leaves a device.
        buffers = from_mean(manifest.model, buffers, tally.buffers, most_drift, largest)
    bounds = last.bounds(manifest).next(manifest, number + 1, tally, float(scale))
    memory = coordinates | optimizer | lengths | bounds.memory | {"scale": scale}
    return Checkpoint(number, shared, buffers, bounds.clip_norm, bounds.weight_cap, memory)
