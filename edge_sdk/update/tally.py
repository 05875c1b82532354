"""What travels in the wide ring beside an update: its weight, votes on the next round's bounds, metrics and buffers.

This is the tally without noise. `noised_tally` has the one under differential privacy.
"""

import math
from dataclasses import dataclass

import numpy as np

from edge_sdk.arrays import Array
from edge_sdk.keystream import Keystream
from edge_sdk.plan.encoding import MARK_LANES, MARKS, METRICS
from edge_sdk.plan.settings import MAX_WEIGHT_CAP
from edge_sdk.secure_sum.rules import Abandoned
from edge_sdk.update import marks

UNIT = 2.0**26
BINS = 10
MAX_VOTE = 20.0
MAX_LOSS = 1e6
MAX_LOAD = 2.0**20
# By how many doublings each bound may exceed what the marks allow. Honest devices can differ this much.
_CLIP_SLACK, _SIZE_SLACK, _DRIFT_SLACK = 2.0, 4.0, 2.0

Interval = tuple[float, float]

# The count is a plain 1 from each device. It is public, and comes out wrong if any mask failed to cancel.
_COUNT, _WEIGHT, _CLIP_VOTE, _SIZE_VOTE, _LOSS, _EVALUATED, _EVALUATION_LOSS, _ACCURACY, _HISTOGRAM = range(9)
_LOAD, _CLIP_VOTE_SQUARED, _BUFFERS = range(METRICS, METRICS + 3)


@dataclass(frozen=True)
class Entry:
    """One device's figures. The default is that of a device that has nothing to add."""

    weight: float = 0.0
    """Its number of examples, up to the cap, in the round's `weight_unit`."""
    load: float = 0.0
    """The norm of its integers, in radii. The ring holds as many radii as a full group has devices."""
    clip_vote: float = 0.0
    """By how many doublings the clip norm falls short for this device; `size_vote` is the same for the weight cap."""
    size_vote: float = 0.0
    loss: float = 0.0
    evaluation_loss: float | None = None
    accuracy: float | None = None
    buffers: Array | None = None
    drift: float | None = None


@dataclass(frozen=True)
class Tally:
    """The figures of an opened sum. The loss and the buffers are weighted means, votes and metrics plain means."""

    count: int
    weight: float
    load: float
    clip_vote: float
    size_vote: float
    loss: float
    evaluation_loss: float | None
    accuracy: float | None
    histogram: tuple[int, ...]
    """How many devices have an accuracy in each tenth of the range."""
    buffers: Array
    most_drift: float = math.inf
    """How far the buffers can have moved if they are honest."""
    spread: float = 0.0
    """The standard deviation of the updates' norms, in doublings."""
    loss_interval: Interval | None = None
    accuracy_interval: Interval | None = None


def buffer_limit(devices: int) -> float:
    """The largest value of which this many fit in a slot."""
    return 2.0**62 / UNIT / devices


def accuracy_bin(accuracy: float) -> int:
    return min(int(within(accuracy, 0, 1) * BINS), BINS - 1)


def within(value: float, low: float, high: float) -> float:
    return high if math.isnan(value) else min(max(value, low), high)


def to_integers(figures: Array, unit: float) -> Array:
    integers: Array = np.rint(figures * unit).astype(np.int64)
    integers[_COUNT] = 1
    return integers


def write(entry: Entry, slots: int, devices: int, fewest: int, stream: Keystream) -> Array:
    """`devices` and `fewest` are the sizes of the largest sum and the smallest. `stream` must be secret."""
    figures = np.zeros(slots - MARKS)
    figures[[_WEIGHT, _LOAD]] = np.ceil(np.minimum([entry.weight, entry.load], MAX_LOAD) * UNIT) / UNIT
    figures[_CLIP_VOTE] = within(entry.clip_vote, -MAX_VOTE, MAX_VOTE)
    figures[_CLIP_VOTE_SQUARED] = figures[_CLIP_VOTE] ** 2
    figures[_SIZE_VOTE] = within(entry.size_vote, -MAX_VOTE, math.log2(MAX_WEIGHT_CAP))
    weight = min(figures[_WEIGHT], devices)  # A heavier one would wrap these products, and its sum is not used.
    figures[_LOSS] = weight * within(entry.loss, -MAX_LOSS, MAX_LOSS)
    if entry.evaluation_loss is not None:
        figures[[_EVALUATED, _EVALUATION_LOSS]] = 1, within(entry.evaluation_loss, -MAX_LOSS, MAX_LOSS)
    if entry.accuracy is not None:
        figures[_ACCURACY] = within(entry.accuracy, 0, 1)
        figures[_HISTOGRAM + accuracy_bin(entry.accuracy)] = 1
    if entry.buffers is not None:
        figures[_BUFFERS:] = weight * entry.buffers.astype(np.float64)
    drift_vote = None if entry.drift is None else math.log2(within(entry.drift, 2**-MAX_VOTE, 2**MAX_VOTE))
    votes = figures[_CLIP_VOTE], figures[_SIZE_VOTE], drift_vote
    lanes = [marks.write(vote if entry.weight else None, fewest, stream) for vote in votes]
    return np.concatenate([to_integers(figures, UNIT), *lanes])


def read(total: Array, count: int, heaviest: float) -> Tally:
    """`heaviest` is the most that one device can weigh."""
    figures = total[:-MARKS] / UNIT
    clip_ceiling, size_ceiling, drift_ceiling = map(marks.ceiling, total[-MARKS:].reshape(-1, MARK_LANES))
    weight, histogram = figures[_WEIGHT], figures[_HISTOGRAM:METRICS]
    if weight == 0:
        raise Abandoned(
            "no device had a usable update: their training gave values that are not finite; "
            "scale the examples, or lower learning_rate"
        )
    scored = histogram.sum()
    if not (
        0 < weight <= count * (heaviest + 1 / UNIT)
        and figures[_LOAD] >= 0
        and np.abs(figures[[_CLIP_VOTE, _SIZE_VOTE]]).max() <= MAX_VOTE * count
        and 0 <= figures[_EVALUATED] <= count
        and histogram.min() >= 0
        and 0 <= figures[_ACCURACY] <= scored <= count
    ):
        raise Abandoned("the sum's weights or metrics are not ones that honest devices could send")
    variance = figures[_CLIP_VOTE_SQUARED] / count - (figures[_CLIP_VOTE] / count) ** 2
    return Tally(
        count=count,
        weight=float(weight),
        load=float(figures[_LOAD]),
        clip_vote=min(float(figures[_CLIP_VOTE] / count), clip_ceiling + _CLIP_SLACK),
        size_vote=min(float(figures[_SIZE_VOTE] / count), size_ceiling + _SIZE_SLACK),
        loss=float(figures[_LOSS] / weight),
        evaluation_loss=float(figures[_EVALUATION_LOSS] / figures[_EVALUATED]) if figures[_EVALUATED] else None,
        accuracy=float(figures[_ACCURACY] / scored) if scored else None,
        histogram=tuple(round(devices) for devices in histogram),
        buffers=figures[_BUFFERS:] / weight,
        most_drift=2 ** (drift_ceiling + _DRIFT_SLACK),
        spread=math.sqrt(max(variance, 0)),
    )
