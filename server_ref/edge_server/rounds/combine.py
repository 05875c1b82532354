"""One mean from the means of several groups, so that a few bad groups cannot steer it."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from edge_sdk.arrays import Array
from edge_sdk.update.path import Mean
from edge_sdk.update.tally import Interval, Tally

_TRIMMED_SHARE = 0.2


def _clipped(rows: Array) -> Array:
    """The mean, after cutting each row down to the median norm."""
    norms = np.linalg.norm(rows, axis=1)
    factors = np.minimum(1, np.median(norms) / np.maximum(norms, np.finfo(np.float32).tiny))
    return np.asarray(factors @ rows / len(rows))


def _median(rows: Array) -> Array:
    return np.asarray(np.median(rows, axis=0))


def _trimmed_mean(rows: Array) -> Array:
    cut = min(max(1, int(_TRIMMED_SHARE * len(rows))), (len(rows) - 1) // 2)
    return np.asarray(np.sort(rows, axis=0)[cut : len(rows) - cut].mean(axis=0))


def _krum(rows: Array) -> Array:
    """The row that lies closest to its nearer half of the others (Blanchard et al., 2017)."""
    products = rows @ rows.T
    distances = np.diag(products)[:, None] + np.diag(products) - 2 * products
    return np.asarray(rows[np.sort(distances, axis=1)[:, : len(rows) // 2 + 1].sum(axis=1).argmin()])


_RULES: dict[str, Callable[[Array], Array]] = {
    "clipped": _clipped,
    "median": _median,
    "trimmed_mean": _trimmed_mean,
    "krum": _krum,
    "robust": _median,  # It withstands the most bad groups and, unlike Krum, learns from all the good ones.
}


def combine(rule: str, means: Sequence[Mean]) -> Mean:
    if len(means) == 1:
        return means[0]
    delta = _RULES[rule](np.stack([mean.delta for mean in means])).astype(np.float32)
    return Mean(delta, _combine_tallies([mean.tally for mean in means]))


def _combine_tallies(tallies: Sequence[Tally]) -> Tally:
    """Counts add up. Every other figure is the groups' median, since a bad group can lie about those too."""

    def median(name: str) -> Any:
        values = [value for tally in tallies if (value := getattr(tally, name)) is not None]
        return np.median(values, axis=0).tolist() if values else None

    def enclosing(name: str) -> Interval | None:
        """Under noise: one interval around those of all groups, which holds the median of their true figures."""
        intervals = [interval for tally in tallies if (interval := getattr(tally, name))]
        return (min(low for low, _ in intervals), max(high for _, high in intervals)) if intervals else None

    count, accuracy_interval = sum(tally.count for tally in tallies), enclosing("accuracy_interval")
    histograms = [tally.histogram for tally in tallies if tally.histogram]
    return Tally(
        count=count,
        weight=sum(tally.weight for tally in tallies),
        load=count * float(np.median([tally.load / tally.count for tally in tallies])),
        accuracy=None if accuracy_interval == (0, 1) else median("accuracy"),
        histogram=tuple(map(sum, zip(*histograms, strict=True))),
        buffers=np.array(median("buffers")),
        loss_interval=enclosing("loss_interval"),
        accuracy_interval=accuracy_interval,
        **{
            name: median(name) for name in ("clip_vote", "size_vote", "loss", "evaluation_loss", "most_drift", "spread")
        },
    )
