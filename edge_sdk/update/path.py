"""The update path: select, clip, weight, rotate, round, noise; and for a sum, the same backwards."""

import math
from dataclasses import dataclass

import numpy as np

from edge_sdk.arrays import Array, Floats
from edge_sdk.keystream import Keystream
from edge_sdk.plan.manifest import Manifest
from edge_sdk.plan.settings import Settings
from edge_sdk.secure_sum.ring import Ring, Vector
from edge_sdk.secure_sum.rules import Abandoned, Rules
from edge_sdk.update import noised_tally, tally
from edge_sdk.update.noise import discrete_gaussian
from edge_sdk.update.rotation import rotate, rotate_back
from edge_sdk.update.rounding import round_stochastically
from edge_sdk.wire.bits import word
from edge_sdk.wire.messages import Announcement

WEIGHT_HEADROOM = 2.0
"""An automatic weight cap settles this far above the typical number of examples."""
_PIECE = 1 << 14
_TOO_LONG = "the sum is longer than honest devices' clipped updates can add up to"


def is_lenient(settings: Settings) -> bool:
    """Whether the clip norm stays out of the way of honest devices, however they differ.

    Noise grows with the clip norm, and the robust rules are chosen to hold outliers back, so both keep it close.
    """
    privacy = settings.privacy
    return privacy.epsilon is None and privacy.adaptive_clip and settings.aggregation.combine == "mean"


def clip_headroom(settings: Settings) -> float:
    """How far above the typical norm an adaptive clip norm settles."""
    if settings.privacy.epsilon is not None:
        return 1.0
    return 16.0 if is_lenient(settings) else 1.5


class Overflow(Abandoned):
    """A sum was larger than the round's ring. Its tally still holds, and says by how much."""

    def __init__(self, figures: tally.Tally) -> None:
        super().__init__("the sum outgrew its scale, so the round is repeated with a larger one")
        self.tally = figures


@dataclass(frozen=True)
class Update:
    """What one device's training gave. `delta` covers the shared tensors, in the manifest's order."""

    delta: Floats
    examples: int
    loss: float = 0.0
    evaluation_loss: float | None = None
    accuracy: float | None = None
    buffers: Array | None = None
    drift: float | None = None
    """Both as `edge_sdk.update.buffers.to_sent` gives them."""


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
        self.has_classes = any(target.classes for target in manifest.model.targets)
        self.noised = self.settings.privacy.epsilon is not None
        self.devices_add_noise = self.noised and self.settings.privacy.noise != "central"
        self.weight_unit, sum_limit = announcement.weight_unit, announcement.sum_limit
        if self.noised:  # The account rests on the radius, so here the server has no say in the scale.
            self.weight_unit = announcement.weight_cap
            self.radius_norm = announcement.clip_norm
        else:
            self.radius_norm = sum_limit / self.settings.group_size / self.weight_unit
        """The norm, times its weight, of an update whose integers are one radius long."""

    def rules(self, context: bytes, publisher: bytes) -> Rules:
        settings = self.settings
        size, minimum, collusion = settings.group_size, settings.group_minimum, settings.privacy.collusion
        return Rules(self.announcement.attempt, context, publisher, self.ring, size, minimum, collusion)

    def encode(self, update: Update, stream: Keystream) -> Vector:
        """A device's integers, not yet masked. `stream` must be secret: the noise comes from it."""
        values = update.delta if self.selection is None else update.delta[self.selection]
        norm = _norm(values)
        entry = self._entry(update, norm)
        if 0 < entry.load <= self.settings.group_size:
            # The margin covers float32 error in the norm and the rotation.
            clipped = min(norm, (1 - 1e-4) * self.announcement.clip_norm)
            values = values * np.float32(clipped * entry.weight / self.radius_norm * self.encoding.radius / norm)
            rotate(values, self.announcement.seed)
        else:
            values = np.zeros_like(values)  # Dropping out instead would tell the server about this device's data.
        if self.noised:
            integers = round_stochastically(values, stream, self.encoding.norm_limit)
            figures = noised_tally.write(entry)
        else:
            integers = round_stochastically(values, stream, dtype=word(self.ring.bits))
            sizes = self.settings.group_size, self.settings.group_minimum
            figures = tally.write(entry, self.ring.tally_slots, *sizes, stream)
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
        parties = count if self.devices_add_noise else 1
        if self.noised:
            sigma = math.sqrt(parties) * self.encoding.tally_sigma
            read = noised_tally.read(figures, count, sigma, has_classes=self.has_classes)
        else:
            read = tally.read(figures, count, self.announcement.weight_cap / self.weight_unit)
        clip_load = self.announcement.clip_norm / self.radius_norm  # That of a clipped update of weight 1.
        if read.load > 1.001 * read.weight * clip_load + count / tally.UNIT:
            raise Abandoned(_TOO_LONG)
        if max(read.load, read.weight) > 1.001 * self.settings.group_size:
            raise Overflow(read)
        values = integers.astype(np.float32)
        norm = _norm(values)
        spread = math.sqrt(count / 4 + parties * self.encoding.sigma**2)
        if norm > 1.001 * (read.load * self.encoding.radius + spread * (math.sqrt(len(values)) + 12)):
            raise Abandoned(_TOO_LONG)
        # A tiny total weight, honest or not, must not blow the rounding error up.
        weight = read.weight if self.noised else max(read.weight, norm / (2 * clip_load * self.encoding.radius))
        rotate_back(values, self.announcement.seed)
        values *= np.float32(self.radius_norm / (self.encoding.radius * weight))
        return Mean(values, read)

    def _entry(self, update: Update, norm: float) -> tally.Entry:
        limit = tally.buffer_limit(self.settings.group_size)
        usable = update.buffers is None or bool(np.all(np.abs(update.buffers) <= limit))
        if not (usable and update.examples > 0 and math.isfinite(norm) and math.isfinite(update.loss)):
            return tally.Entry()
        clip_norm, cap = self.announcement.clip_norm, self.announcement.weight_cap
        weight = min(update.examples, cap) / self.weight_unit
        return tally.Entry(
            weight=weight,
            # Clipping comes before the weight, so that the mean is never longer than the clip norm.
            load=weight * min(norm, clip_norm) / self.radius_norm,
            clip_vote=math.log2(clip_headroom(self.settings) * norm / clip_norm) if norm else 0.0,
            size_vote=math.log2(WEIGHT_HEADROOM * update.examples / cap),
            loss=update.loss,
            evaluation_loss=update.evaluation_loss,
            accuracy=update.accuracy,
            buffers=update.buffers,
            # A small device takes few steps, so it votes for the drift that it would have at full weight.
            drift=None if update.drift is None else update.drift / min(weight, 1),
        )

    def _add_noise(self, figures: Array, integers: Array, stream: Keystream) -> tuple[Array, Array]:
        figures = figures.copy()
        figures[1:] += discrete_gaussian(len(figures) - 1, self.encoding.tally_sigma, stream)
        return figures, integers + discrete_gaussian(len(integers), self.encoding.sigma, stream)
