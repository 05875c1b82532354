"""What travels in the wide ring beside an update: its weight, votes on the next round's bounds, metrics, statistics."""

import math
from dataclasses import dataclass

import numpy as np

from edge_sdk.arrays import Array, Floats
from edge_sdk.keystream import Keystream
from edge_sdk.plan.encoding import MARK_LANES, MARKS, METRICS, NOISED_TALLY_UNIT
from edge_sdk.plan.settings import MAX_WEIGHT_CAP
from edge_sdk.secure_sum.rules import Abandoned
from edge_sdk.update import marks

UNIT = 2.0**26
BINS = 10
MAX_VOTE = 20.0
MAX_LOSS = 1e6
MAX_NOISED_LOSS = 10.0
# By how many doublings each bound may exceed what the marks allow. Honest devices can differ this much.
_CLIP_SLACK, _SIZE_SLACK, _DRIFT_SLACK = 1.0, 4.0, 1.0

Interval = tuple[float, float]

# The count is a plain 1 from each device. It is public, and comes out wrong if any mask failed to cancel.
_COUNT, _WEIGHT, _CLIP_VOTE, _SIZE_VOTE, _LOSS, _EVALUATED, _EVALUATION_LOSS, _ACCURACY, _HISTOGRAM = range(9)


@dataclass(frozen=True)
class Entry:
    """One device's figures. The default is that of a device that has nothing to add."""

    weight: float = 0.0
    clip_vote: float = 0.0
    """By how many doublings the clip norm falls short for this device; `size_vote` is the same for the weight cap."""
    size_vote: float = 0.0
    loss: float = 0.0
    evaluation_loss: float | None = None
    accuracy: float | None = None
    statistics: Floats | None = None
    drift: float | None = None


@dataclass(frozen=True)
class Tally:
    """The figures of an opened sum. The loss and the statistics are weighted means, and the rest plain means."""

    count: int
    weight: float
    clip_vote: float
    size_vote: float
    loss: float
    evaluation_loss: float | None
    accuracy: float | None
    histogram: tuple[int, ...]
    """How many devices have an accuracy in each tenth of the range."""
    statistics: Floats
    most_drift: float = math.inf
    """How far the statistics can have moved if they are honest."""


def statistic_limit(devices: int) -> float:
    return 2.0**62 / UNIT / devices


def _bin(accuracy: float) -> int:
    return _HISTOGRAM + min(int(accuracy * BINS), BINS - 1)


def _within(value: float, low: float, high: float) -> float:
    return min(max(value, low), high) if math.isfinite(value) else high


def write(entry: Entry, slots: int, fewest: int, stream: Keystream) -> Array:
    """`fewest` is the size of the smallest sum. `stream` must be secret."""
    figures = np.zeros(slots - MARKS)
    figures[_WEIGHT] = entry.weight
    figures[_CLIP_VOTE] = _within(entry.clip_vote, -MAX_VOTE, MAX_VOTE)
    figures[_SIZE_VOTE] = _within(entry.size_vote, -MAX_VOTE, math.log2(MAX_WEIGHT_CAP))
    figures[_LOSS] = entry.weight * _within(entry.loss, -MAX_LOSS, MAX_LOSS)
    if entry.evaluation_loss is not None:
        figures[[_EVALUATED, _EVALUATION_LOSS]] = 1, _within(entry.evaluation_loss, -MAX_LOSS, MAX_LOSS)
    if entry.accuracy is not None:
        figures[[_ACCURACY, _bin(entry.accuracy)]] = entry.accuracy, 1
    if entry.statistics is not None:
        figures[METRICS:] = entry.weight * entry.statistics.astype(np.float64)
    drift_vote = None if entry.drift is None else math.log2(_within(entry.drift, 2**-MAX_VOTE, 2**MAX_VOTE))
    votes = figures[_CLIP_VOTE], figures[_SIZE_VOTE], drift_vote
    lanes = [marks.write(vote if entry.weight else None, fewest, stream) for vote in votes]
    return np.concatenate([_integers(figures, UNIT), *lanes])


def read(total: Array, count: int) -> Tally:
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
        0 < weight <= count
        and np.abs(figures[[_CLIP_VOTE, _SIZE_VOTE]]).max() <= MAX_VOTE * count
        and 0 <= figures[_EVALUATED] <= count
        and histogram.min() >= 0
        and 0 <= figures[_ACCURACY] <= scored <= count
    ):
        raise Abandoned("the sum's weights or metrics are not ones that honest devices could send")
    return Tally(
        count,
        float(weight),
        min(float(figures[_CLIP_VOTE] / count), clip_ceiling + _CLIP_SLACK),
        min(float(figures[_SIZE_VOTE] / count), size_ceiling + _SIZE_SLACK),
        float(figures[_LOSS] / weight),
        float(figures[_EVALUATION_LOSS] / figures[_EVALUATED]) if figures[_EVALUATED] else None,
        float(figures[_ACCURACY] / scored) if scored else None,
        tuple(round(devices) for devices in histogram),
        (figures[METRICS:] / weight).astype(np.float32),
        2 ** (drift_ceiling + _DRIFT_SLACK),
    )


def write_bounded(entry: Entry) -> Array:
    """The tally under DP: at most four slots, each from -1 to 1, which is what `NOISED_TALLY_NORM` accounts for."""
    figures = np.zeros(METRICS)
    if entry.weight:
        figures[_CLIP_VOTE] = _within(entry.clip_vote, -1, 1)
        figures[_LOSS] = _within(2 * entry.loss / MAX_NOISED_LOSS - 1, -1, 1)
        if entry.accuracy is not None:
            figures[[_ACCURACY, _bin(entry.accuracy)]] = 2 * entry.accuracy - 1, 1
    return _integers(figures, NOISED_TALLY_UNIT)


def read_bounded(total: Array, count: int, scored: bool) -> Tally:
    """The weight is the public count: dividing by a noised weight would multiply the noise.

    Noise hides whether any device measured an accuracy, so `scored` says whether the model has classes.
    """
    means = np.clip(total / NOISED_TALLY_UNIT / count, -1, 1)
    return Tally(
        count,
        float(count),
        float(means[_CLIP_VOTE]),
        0.0,
        float(means[_LOSS] + 1) / 2 * MAX_NOISED_LOSS,
        None,
        float(means[_ACCURACY] + 1) / 2 if scored else None,
        tuple(max(0, round(share * count)) * scored for share in means[_HISTOGRAM:METRICS]),
        np.empty(0, np.float32),
    )


def _integers(figures: Array, unit: float) -> Array:
    integers: Array = np.rint(figures * unit).astype(np.int64)
    integers[_COUNT] = 1
    return integers
