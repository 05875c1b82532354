"""The tally under differential privacy: bounded on the way in, and read with the interval that its noise leaves.

Whatever a plan's graphs return, a device's slots have a norm of at most 2, which `NOISED_TALLY_NORM` accounts for: the
clip vote, within 1; the loss within 1, or 1 for none; and the accuracy within 1 with 1 in its bin, or √2 for none.
"""

import math

import numpy as np

from edge_sdk.arrays import Array
from edge_sdk.plan.encoding import NOISED_SLOTS, NOISED_TALLY_UNIT
from edge_sdk.update.tally import Entry, Interval, Tally, accuracy_bin, to_integers, within

MAX_LOSS = 10.0
_ABSENT = math.floor(math.sqrt(2) * NOISED_TALLY_UNIT) / NOISED_TALLY_UNIT
_DEVIATIONS = 1.96  # For 95% confidence.
_WIDEST = 0.25  # A figure that is uncertain by more than this share of its range, either way, is mostly noise.

_CLIP_VOTE, _LOSS, _NO_LOSS, _ACCURACY, _NO_ACCURACY, _HISTOGRAM = range(1, 7)


def write(entry: Entry) -> Array:
    figures = np.zeros(NOISED_SLOTS)
    if entry.weight:
        figures[_CLIP_VOTE] = within(entry.clip_vote, -1, 1)
        figures[_LOSS] = 2 * within(entry.loss / MAX_LOSS, 0, 1) - 1
    else:
        figures[_NO_LOSS] = 1
    if entry.weight and entry.accuracy is not None:
        figures[_ACCURACY] = 2 * within(entry.accuracy, 0, 1) - 1
        figures[_HISTOGRAM + accuracy_bin(entry.accuracy)] = 1
    else:
        figures[_NO_ACCURACY] = _ABSENT
    return to_integers(figures, NOISED_TALLY_UNIT)


def read(total: Array, count: int, sigma: float, *, has_classes: bool) -> Tally:
    """`sigma` is the deviation of the noise in each slot of `total`.

    The weight is the public count: dividing by a noised weight would multiply the noise.
    """
    figures, noise = total / NOISED_TALLY_UNIT, sigma / NOISED_TALLY_UNIT
    loss, (low, high) = _mean(figures[_LOSS], figures[_NO_LOSS], 1, count, noise)
    accuracy, interval = _mean(figures[_ACCURACY], figures[_NO_ACCURACY], _ABSENT, count, noise)
    measured = interval != (0, 1)
    bins = np.clip(figures[_HISTOGRAM:], 0, count) if measured else ()
    return Tally(
        count=count,
        weight=float(count),
        load=float(count),
        clip_vote=within(float(figures[_CLIP_VOTE]) / count, -1, 1),
        size_vote=0.0,
        loss=MAX_LOSS * loss,
        evaluation_loss=None,
        accuracy=accuracy if measured else None,
        histogram=tuple(round(devices) for devices in bins),
        buffers=np.empty(0),
        loss_interval=(MAX_LOSS * low, MAX_LOSS * high),
        accuracy_interval=interval if measured or has_classes else None,
    )


def _mean(total: float, absent: float, mark: float, count: int, noise: float) -> tuple[float, Interval]:
    """The mean, from 0 to 1, over the devices that had this figure. Its interval is (0, 1) if it is mostly noise.

    The others each added `mark` to `absent`, which is noised too.
    For a true mean r of the slot, the estimate is off by
    (e + r·e'/mark) / present, where e and e' are the two slots' noise, and r lies within 1.
    """
    present = max(count - absent / mark, 1.0)
    mean = within(float(total / present + 1) / 2, 0, 1)
    reach = float(_DEVIATIONS * noise * math.sqrt(1 + mark**-2) / min(present, count) / 2)
    if reach > _WIDEST:
        return mean, (0.0, 1.0)
    return mean, (max(mean - reach, 0.0), min(mean + reach, 1.0))
