"""The area under the ROC curve, from histograms of scores that add up over devices.

Nobody knows beforehand where the scores lie or how close together: those of a barely trained model may differ only in
their fifth digit. So each score is counted on every level of a *ladder*. The first level covers all scores. Each
further one has cells a quarter as wide and wraps around, so it puts in order what the level above left tied, wherever
that is. Scores far apart can wrap into the same cells. Further ladders, with other widths, give those another chance.
"""

import numpy as np

from edge_sdk.arrays import Array

LADDERS, LEVELS, CELLS = 3, 10, 512
COARSE_CELLS, NOISED_CELLS = 128, 24
_BRANCHES = 4
_REACH = 16.0  # In asinh(score), so for scores of up to four million either way.
_STRETCHES = (1.0, 0.618, 0.786)  # Of each ladder.


def ladders_of(scores: Array, ladders: int) -> Array:
    """How many of these scores each cell holds, by ladder and level."""
    places = np.clip((np.arcsinh(scores) + _REACH) / (2 * _REACH), 0, 1 - 1e-12)
    counts = np.empty((ladders, LEVELS, CELLS), np.int64)
    for ladder, stretch in zip(counts, _STRETCHES, strict=False):
        cells = (places * (stretch * CELLS * _BRANCHES ** (LEVELS - 1))).astype(np.int64)
        for level in reversed(ladder):
            level[:] = np.bincount(cells & (CELLS - 1), minlength=CELLS)
            cells //= _BRANCHES
    return counts


def coarse(ladders: Array) -> Array:
    """The middle of the first level. Scores beyond about 26 either way share the outermost cells."""
    return _merged(ladders[..., 0, 0, :], COARSE_CELLS, 1)


def for_noise(coarse_cells: Array) -> Array:
    """Those in fours. Scores beyond about 8 either way share the outermost."""
    return _merged(coarse_cells, NOISED_CELLS, _BRANCHES)


def _merged(cells: Array, count: int, width: int) -> Array:
    starts = cells.shape[-1] // 2 + width * (np.arange(count) - count // 2)
    starts[0] = 0
    return np.asarray(np.add.reduceat(cells, starts, axis=-1))


def lead(positives: Array, negatives: Array) -> Array:
    """In how many more pairs the positive is in a higher cell than the negative is. Cells are the last axis."""
    higher, lower = positives * np.cumsum(negatives, axis=-1), negatives * np.cumsum(positives, axis=-1)
    return np.asarray((higher - lower).sum(axis=-1))


def area(positives: Array, negatives: Array) -> float:
    """From the two sides' ladders. The fewer pairs one leaves in doubt, the more it counts. Ties count half."""
    pairs = float(positives[0, 0].sum()) * float(negatives[0, 0].sum())
    doubts, leads = zip(*map(_descend, positives.astype(np.float64), negatives.astype(np.float64)), strict=True)
    net = np.average(leads, weights=np.maximum(doubts, 0.1) ** -2)
    return float(np.clip(0.5 + net / pairs / 2, 0, 1))


def _descend(positives: Array, negatives: Array) -> tuple[float, float]:
    """About how many pairs one ladder leaves in doubt, and the positives' lead."""
    tied = positives[0] * negatives[0]
    doubt, net = tied.sum(), lead(positives[0], negatives[0])
    for level in zip(positives[1:], negatives[1:], strict=True):
        # Each row is a family: the four cells into which four cells of the level above divide.
        positive, negative = (side.reshape(-1, _BRANCHES) for side in level)
        tied_before = tied.reshape(_BRANCHES, -1).sum(axis=0)
        together = (positive * negative).sum(axis=1)
        apart = positive.sum(axis=1) * negative.sum(axis=1) - together
        # The rest of those that are apart only wrapped into one family, and their order here means nothing.
        separated = np.maximum(tied_before - together, 0)
        trust = separated / np.maximum(apart, 1)
        doubt -= separated @ trust
        net += lead(positive, negative) @ trust
        tied = (positive * negative * np.minimum(tied_before / np.maximum(together, 1), 1)[:, None]).ravel()
    return float(doubt), float(net)
