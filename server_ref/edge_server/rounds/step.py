"""From one checkpoint and an opened mean to the next checkpoint."""

import numpy as np

from edge_sdk.arrays import Array
from edge_sdk.plan import Manifest
from edge_sdk.secure_sum.rules import Abandoned
from edge_sdk.update.download import unflatten
from edge_sdk.update.drift import limit_drift
from edge_sdk.update.path import Mean
from edge_sdk.update.tally import statistic_limit
from edge_server.rounds.bounds import clip_norm_for, damp_outlier, weight_cap_for, weight_scale
from edge_server.rounds.checkpoint import Checkpoint
from edge_server.rounds.coordinates import spread
from edge_server.rounds.optimizer import server_rate, server_step


def next_checkpoint(manifest: Manifest, last: Checkpoint, mean: Mean, selection: Array | None) -> Checkpoint:
    number, tally = last.round + 1, mean.tally
    with np.errstate(over="ignore", invalid="ignore"):
        damped, lengths = damp_outlier(manifest, mean.delta, last.clip_norm, last.memory)
        delta, coordinates = spread(len(last.shared), selection, damped, last.memory)
        step, optimizer = server_step(manifest.settings, number, delta, last.memory)
        if decay := manifest.settings.server.server_weight_decay:
            step -= last.shared * np.float32(min(decay * server_rate(manifest.settings, number), 1))
        shared = last.shared + step
    if not np.isfinite(shared).all():
        raise Abandoned("the step would leave weights that are not finite: lower the rates")
    scale = last.memory["scale"] if "scale" in last.memory else np.array(weight_scale(last.shared), np.float32)
    statistics = unflatten(manifest.model.having("statistic"), tally.statistics)
    # Devices give up on statistics beyond the limit, so a model that held such could never recover.
    largest = statistic_limit(manifest.settings.group_size) / 2
    return Checkpoint(
        number,
        shared,
        last.buffers | limit_drift(last.buffers, statistics, tally.most_drift, largest),
        clip_norm_for(manifest, number + 1, last.clip_norm, tally.clip_vote, float(scale)),
        weight_cap_for(manifest, number + 1, last.weight_cap, tally.size_vote),
        coordinates | optimizer | lengths | {"scale": scale},
    )
