"""The update path: select, clip, weight, rotate, round, noise; and for a sum, the same backwards."""

import math
from dataclasses import dataclass

import numpy as np

from edge_sdk.arrays import Array, Floats
from edge_sdk.keystream import Keystream
from edge_sdk.plan.manifest import Manifest
from edge_sdk.secure_sum.ring import Ring, Vector
from edge_sdk.secure_sum.rules import Abandoned, Rules
from edge_sdk.update import tally
from edge_sdk.update.noise import discrete_gaussian
from edge_sdk.update.rotation import rotate, rotate_back
from edge_sdk.update.rounding import round_stochastically
from edge_sdk.wire.bits import word
from edge_sdk.wire.messages import Announcement

CLIP_HEADROOM = 1.5
"""Without noise a higher clip norm costs only precision, so it settles this far above the typical norm."""
WEIGHT_HEADROOM = 2.0
"""An automatic weight cap settles this far above the typical number of examples."""
_PIECE = 1 << 14


@dataclass(frozen=True)
class Update:
    """What one device's training gave. `delta` covers the shared tensors, in the manifest's order."""

    delta: Floats
    examples: int
    loss: float = 0.0
    evaluation_loss: float | None = None
    accuracy: float | None = None
    statistics: Floats | None = None
    drift: float | None = None
    """How far training moved the statistics, as `edge_sdk.update.drift` measures it."""


@dataclass(frozen=True)
class Mean:
    """An opened sum: the weighted mean of the clipped updates on the selected coordinates, and their tally."""

    delta: Floats
    tally: tally.Tally


def _norm(values: Floats) -> float:
    """In pieces: one float32 sum over millions of equal values is wrong by more than clipping can allow."""
    pieces = (values[start : start + _PIECE] for start in range(0, len(values), _PIECE))
    with np.errstate(all="ignore"):
        return math.sqrt(sum(float(piece @ piece) for piece in pieces))


class UpdatePath:
    """Both directions for one round. `selection` lists the coordinates that the cohort sends, unless it sends all."""

    def __init__(self, manifest: Manifest, announcement: Announcement, selection: Array | None = None) -> None:
        self.settings, self.encoding = manifest.settings, manifest.encoding
        self.announcement, self.selection = announcement, selection
        self.ring = Ring(self.encoding.coordinates, self.encoding.bits, self.encoding.tally_slots)
        self.scale = self.encoding.radius / announcement.clip_norm
        self.scored = any(target.classes for target in manifest.model.targets)
        self.noised = self.settings.privacy.epsilon is not None
        self.devices_add_noise = self.noised and self.settings.privacy.noise != "central"

    def rules(self, context: bytes, publisher: bytes) -> Rules:
        settings = self.settings
        size, minimum, collusion = settings.group_size, settings.group_minimum, settings.privacy.collusion
        return Rules(self.announcement.attempt, context, publisher, self.ring, size, minimum, collusion)

    def encode(self, update: Update, stream: Keystream) -> Vector:
        """A device's integers, not yet masked. `stream` must be secret: the noise comes from it."""
        values = update.delta if self.selection is None else update.delta[self.selection]
        norm = _norm(values)
        entry = self._entry(update, norm)
        if entry.weight:
            # Clipping comes before the weight, so that the mean is never longer than the clip norm. The margin
            # covers float32 error in the norm and the rotation.
            clip = min(1.0, (1 - 1e-4) * self.announcement.clip_norm / norm) if norm else 1.0
            values = values * np.float32(clip * entry.weight * self.scale)
            rotate(values, self.announcement.seed)
        else:
            values = np.zeros_like(values)  # Dropping out instead would tell the server about this device's data.
        if self.noised:
            integers = round_stochastically(values, stream, self.encoding.norm_limit)
            figures = tally.write_bounded(entry)
        else:
            integers = round_stochastically(values, stream, dtype=word(self.ring.bits))
            figures = tally.write(entry, self.ring.tally_slots, self.settings.group_minimum, stream)
        if self.devices_add_noise:
            figures, integers = self._add_noise(figures, integers, stream)
        return self.ring.of(figures, integers)

    def decode(self, total: Vector, count: int, stream: Keystream) -> Mean:
        """The mean of `count` devices' updates. Raises `Abandoned` for a sum that honest devices could not produce."""
        figures, integers = total.signed()
        if figures[0] != count:
            raise Abandoned("the masks did not cancel: a device sent a false upload or false shares")
        if self.noised and not self.devices_add_noise:
            figures, integers = self._add_noise(figures, integers, stream)
        read = tally.read_bounded(figures, count, self.scored) if self.noised else tally.read(figures, count)
        values = integers.astype(np.float32)
        norm = _norm(values)
        spread = math.sqrt(count / 4 + (count if self.devices_add_noise else 1) * self.encoding.sigma**2)
        if norm > 1.001 * (read.weight * self.encoding.radius + spread * (math.sqrt(len(values)) + 12)):
            raise Abandoned("the sum is longer than honest devices' clipped updates can add up to")
        # A tiny total weight, honest or not, must not blow the rounding error up.
        weight = read.weight if self.noised else max(read.weight, norm / (2 * self.encoding.radius))
        rotate_back(values, self.announcement.seed)
        values *= np.float32(1 / (self.scale * weight))
        return Mean(values, read)

    def _entry(self, update: Update, norm: float) -> tally.Entry:
        limit = tally.statistic_limit(self.settings.group_size)
        usable = update.statistics is None or bool(np.all(np.abs(update.statistics) <= limit))
        if not (usable and update.examples > 0 and math.isfinite(norm) and math.isfinite(update.loss)):
            return tally.Entry()
        cap, headroom = self.announcement.weight_cap, 1.0 if self.noised else CLIP_HEADROOM
        return tally.Entry(
            round(min(update.examples / cap, 1.0) * tally.UNIT) / tally.UNIT,
            math.log2(headroom * norm / self.announcement.clip_norm) if norm else 0.0,
            math.log2(WEIGHT_HEADROOM * update.examples / cap),
            update.loss,
            update.evaluation_loss,
            update.accuracy,
            update.statistics,
            update.drift,
        )

    def _add_noise(self, figures: Array, integers: Array, stream: Keystream) -> tuple[Array, Array]:
        figures = figures.copy()
        figures[1:] += discrete_gaussian(len(figures) - 1, self.encoding.tally_sigma, stream)
        return figures, integers + discrete_gaussian(len(integers), self.encoding.sigma, stream)
