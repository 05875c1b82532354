"""From one checkpoint and an opened mean to the next checkpoint."""

import numpy as np

from edge_sdk.arrays import Array
from edge_sdk.plan import Manifest
from edge_sdk.plan.settings import CLIP_RANGE, MAX_WEIGHT_CAP
from edge_sdk.secure_sum.rules import Abandoned
from edge_sdk.update.download import unflatten
from edge_sdk.update.path import Mean
from edge_server.rounds.checkpoint import Checkpoint
from edge_server.rounds.coordinates import spread
from edge_server.rounds.optimizer import server_rate, server_step

_ADAPTATION = 0.5
_NOISED_ADAPTATION = 0.2


def next_checkpoint(manifest: Manifest, last: Checkpoint, mean: Mean, selection: Array | None) -> Checkpoint:
    number, privacy, tally = last.round + 1, manifest.settings.privacy, mean.tally
    with np.errstate(over="ignore", invalid="ignore"):
        delta, coordinates = spread(len(last.shared), selection, mean.delta, last.memory)
        step, optimizer = server_step(manifest.settings, number, delta, last.memory)
        if decay := manifest.settings.server.server_weight_decay:
            step -= last.shared * np.float32(min(decay * server_rate(manifest.settings, number), 1))
        shared = last.shared + step
    if not np.isfinite(shared).all():
        raise Abandoned("the step would leave weights that are not finite: lower the rates")
    noised = privacy.epsilon is not None

    def adapted(bound: float, vote: float, low: float, high: float) -> float:
        """The first round corrects a blind guess in one move. After it, a bound at most doubles or halves."""
        if noised or number > 1:
            vote = min(max(vote * (_NOISED_ADAPTATION if noised else _ADAPTATION), -1), 1)
        return float(min(max(bound * 2**vote, low), high))

    return Checkpoint(
        number,
        shared,
        last.buffers | unflatten(manifest.model.having("statistic"), tally.statistics),
        adapted(last.clip_norm, tally.clip_vote, *CLIP_RANGE) if privacy.adaptive_clip else privacy.clip_norm,
        privacy.weight_cap or adapted(last.weight_cap, tally.size_vote, 1, MAX_WEIGHT_CAP),
        coordinates | optimizer,
    )
