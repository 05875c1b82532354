"""What a device counts for each kind of metric, and the formulas on the total.

Exact counts are 64-bit integers. Under noise a device sends *shares* instead: rows of fractions that each add up to 1,
so that it counts the same as any other device however many examples it has.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from edge_sdk.arrays import Array
from edge_sdk.metrics import ranking
from edge_sdk.metrics.reading import Reading, Unmeasured

LABELS, PREDICTED, SCORES, SURPRISE, ERRORS = "labels", "predicted", "scores", "surprise", "errors"
COUNTED = "counted"
"""Outputs of the evaluation graph. Each has a row for each label or target, and `COUNTED` is 0 for padding."""
OWN = "own/"

Outputs = Mapping[str, Array]

_WORD = 32
_WORDS, _FRACTION_BITS = 8, 96
_LARGEST_TERM = 1e36


class Counting(ABC):
    """Subclasses are frozen, so that metrics which need the same counts share them."""

    @property
    @abstractmethod
    def reads(self) -> tuple[str, ...]:
        """The graph's outputs that it needs."""

    @property
    @abstractmethod
    def reveals(self) -> str:
        """What it says about a device, for the privacy report."""

    @property
    @abstractmethod
    def size(self) -> int: ...

    @abstractmethod
    def count(self, outputs: Outputs) -> Array:
        """One batch's `size` counts."""

    def coarse(self, counts: Array) -> Array:
        """As much of them as may be sent round after round. `is_possible` and `exact` take that too."""
        return counts

    def shares(self, counts: Array) -> Array:
        """Rows of amounts, not yet divided by their sums. Their shape does not depend on the counts."""
        return counts[None]

    def is_possible(self, counts: Array) -> bool:
        """Whether honest devices could have sent this exact total."""
        return bool(counts.min() >= 0)

    def exact(self, counts: Array) -> Array:
        """An exact total as `figure` takes it."""
        return counts.astype(np.float64)

    @abstractmethod
    def figure(self, kind: str, averaging: str, reading: Reading) -> Array:
        """For each row of the reading. It may raise `Unmeasured`."""


def _real(outputs: Outputs, name: str) -> Array:
    """An output without the rows that are padding."""
    return outputs[name] if outputs[COUNTED].all() else np.asarray(outputs[name][outputs[COUNTED] != 0])


def _labels(outputs: Outputs, name: str, classes: int) -> Array:
    return np.clip(_real(outputs, name).astype(np.int64), 0, classes - 1)


def _from_outcomes(kind: str, averaging: str, reading: Reading, hits: Array, said: Array, true: Array) -> Array:
    """Precision, recall or F1, from how often each class was rightly said, was said, and was true."""
    whole = {"precision": said, "recall": true, "f1": (said + true) / 2}[kind]
    by_class = reading.ratio(hits, whole)
    if not averaging:
        return by_class[:, -1]
    return reading.average(by_class, said + true if averaging == "macro" else true, averaging)


@dataclass(frozen=True)
class Confusion(Counting):
    """How often each class was taken for each. With `positive` there are two: all the others, and then that one."""

    classes: int
    positive: int | None = None
    reads: ClassVar[tuple[str, ...]] = (COUNTED, LABELS, PREDICTED)
    reveals: ClassVar[str] = "how often its rows of each class were taken for each class"

    @property
    def _side(self) -> int:
        return self.classes if self.positive is None else 2

    @property
    def size(self) -> int:
        return self._side**2

    def count(self, outputs: Outputs) -> Array:
        true, said = (_labels(outputs, name, self.classes) for name in (LABELS, PREDICTED))
        if self.positive is not None:
            true, said = true == self.positive, said == self.positive
        return np.bincount(true * self._side + said, minlength=self.size)

    def figure(self, kind: str, averaging: str, reading: Reading) -> Array:
        matrices, total = reading.counts.reshape(-1, self._side, self._side), reading.counts.sum(axis=1)
        reading.require(total)
        if kind == "confusion":
            return matrices / total[:, None, None] if reading.noised else matrices
        hits = np.diagonal(matrices, axis1=1, axis2=2)
        if kind == "accuracy":
            return reading.ratio(hits.sum(axis=1), total)
        return _from_outcomes(kind, averaging, reading, hits, matrices.sum(axis=1), matrices.sum(axis=2))


@dataclass(frozen=True)
class ClassOutcomes(Counting):
    """Each class's hits, false alarms and misses. A hit counts twice, as a mistake does, being both of the others."""

    classes: int
    reads: ClassVar[tuple[str, ...]] = (COUNTED, LABELS, PREDICTED)
    reveals: ClassVar[str] = "its hits and mistakes in each class"

    @property
    def size(self) -> int:
        return 3 * self.classes

    def count(self, outputs: Outputs) -> Array:
        true, said = (_labels(outputs, name, self.classes) for name in (LABELS, PREDICTED))
        right = true == said
        events = (np.tile(true[right], 2), said[~right], true[~right])
        return np.concatenate([np.bincount(labels, minlength=self.classes) for labels in events])

    def figure(self, kind: str, averaging: str, reading: Reading) -> Array:
        reading.require(reading.counts.sum(axis=1))
        doubled, false_alarms, misses = np.split(reading.counts, 3, axis=1)
        hits = doubled / 2
        return _from_outcomes(kind, averaging, reading, hits, hits + false_alarms, hits + misses)


@dataclass(frozen=True)
class ScoreLadders(Counting):
    """For the `positive` class, or else for each, the ladders of its log-odds on its own rows and on the others.

    A slot holds the first count in its high half, and the second in its low half. Ladders are fine enough to show a
    row's score, and its scores under many models would give away its inputs. So training rounds send only coarse cells.
    """

    classes: int
    positive: int | None = None
    reads: ClassVar[tuple[str, ...]] = (COUNTED, LABELS, SCORES)
    reveals: ClassVar[str] = "histograms of the model's scores on its rows, by label"

    @property
    def _curves(self) -> list[int]:
        return list(range(self.classes)) if self.positive is None else [self.positive]

    @property
    def _shape(self) -> tuple[int, ...]:
        curves = len(self._curves)
        ladders = ranking.LADDERS - (curves > 1) - (curves > 4)  # The errors of several curves average out.
        return curves, ladders, ranking.LEVELS, ranking.CELLS

    @property
    def size(self) -> int:
        return math.prod(self._shape)

    def count(self, outputs: Outputs) -> Array:
        labels, scores = _labels(outputs, LABELS, self.classes), _real(outputs, SCORES).astype(np.float64)
        counts, ladders = np.zeros(self._shape, np.int64), self._shape[1]
        for curve, label in zip(counts, self._curves, strict=True):
            odds, own = _log_odds(scores, label), labels == label
            odds = np.where(np.isnan(odds), np.where(own, -np.inf, np.inf), odds)  # No score is the worst score.
            curve += (ranking.ladders_of(odds[own], ladders) << _WORD) + ranking.ladders_of(odds[~own], ladders)
        return counts.ravel()

    def _sides(self, counts: Array) -> Array:
        return np.stack(np.divmod(counts.reshape(len(self._curves), -1), 1 << _WORD), axis=1)

    def coarse(self, counts: Array) -> Array:
        return ranking.coarse(counts.reshape(self._shape)).ravel()

    def shares(self, counts: Array) -> Array:
        return ranking.for_noise(self._sides(self.coarse(counts))).reshape(len(self._curves), -1)

    def is_possible(self, counts: Array) -> bool:
        sides = self._sides(counts)
        by_level = np.add.reduceat(sides, np.arange(0, sides.shape[-1], ranking.CELLS), axis=-1)
        return super().is_possible(counts) and bool((by_level == by_level[..., :1]).all())

    def exact(self, counts: Array) -> Array:
        return self._sides(counts).ravel()

    def figure(self, kind: str, averaging: str, reading: Reading) -> Array:
        reading.require(reading.counts.sum(axis=1))
        sides = reading.counts.reshape(len(reading.counts), len(self._curves), 2, -1)
        positives, negatives = sides[:, :, 0], sides[:, :, 1]
        own = positives.sum(axis=-1, dtype=np.float64)
        pairs = own * negatives.sum(axis=-1)
        reading.require(pairs, "the rows are all of one class, or none is of the positive class")
        if sides.shape[-1] <= ranking.COARSE_CELLS:
            tied = (positives * negatives).sum(axis=-1)
            areas = reading.ratio(
                (pairs + ranking.lead(positives, negatives) - tied) / 2 + reading.unknown * tied, pairs
            )
        else:
            areas = np.zeros_like(pairs)
            for curve in np.flatnonzero(pairs):
                areas[0, curve] = ranking.area(*sides[0, curve].reshape(2, *self._shape[1:]))
        return reading.average(areas, own, averaging) if averaging else areas[:, 0]


def _log_odds(scores: Array, label: int) -> Array:
    """They rank rows as the class's probability does, and still do where that rounds to 0 or 1."""
    if scores.shape[1] == 2:
        return np.asarray(scores[:, label] - scores[:, 1 - label])
    others = np.delete(scores, label, axis=1)
    top = np.nan_to_num(others.max(axis=1), nan=0, posinf=0, neginf=0)
    return np.asarray(scores[:, label] - top - np.log(np.exp(others - top[:, None]).sum(axis=1)))


@dataclass(frozen=True)
class MeanOf(Counting):
    """The mean of a term that each row has. Its counts are the terms, those that are not finite, and their total.

    The total is a fixed-point number in several slots, so that it is exact at any scale. Under noise a device sends its
    own mean as a point from `low` to `high`, or else says that it lies beyond.
    """

    term: str
    """`hits`, `surprise`, `absolute` or `squared` errors, or the output of an author's own metric."""
    low: float
    high: float
    size: ClassVar[int] = 2 + _WORDS

    @property
    def reads(self) -> tuple[str, ...]:
        if self.term.startswith(OWN):
            return (self.term,)
        return COUNTED, *{"hits": (LABELS, PREDICTED), SURPRISE: (SURPRISE,)}.get(self.term, (ERRORS,))

    @property
    def reveals(self) -> str:
        if self.term.startswith(OWN):
            return f"its mean of the author's own metric {self.term.removeprefix(OWN)}"
        return {"hits": "its accuracy", SURPRISE: "its perplexity"}.get(self.term, "the size of its errors")

    def _terms(self, outputs: Outputs) -> Array:
        if self.term.startswith(OWN):
            return np.asarray(np.clip(outputs[self.term].astype(np.float64), self.low, self.high))
        if self.term == "hits":
            return np.asarray(_real(outputs, LABELS) == _real(outputs, PREDICTED), np.float64)
        sizes = np.abs(_real(outputs, self.reads[-1]).astype(np.float64))
        return sizes**2 if self.term == "squared" else sizes

    def count(self, outputs: Outputs) -> Array:
        terms = self._terms(outputs)
        finite = np.abs(terms) <= _LARGEST_TERM
        total = round(math.ldexp(terms[finite].sum(), _FRACTION_BITS))
        words = []
        for _ in range(_WORDS - 1):
            total, word = divmod(total, 1 << _WORD)
            words.append(word)
        return np.array([terms.size, terms.size - finite.sum(), *words, total], np.int64)

    def exact(self, counts: Array) -> Array:
        """The terms, those that are not finite, and the mean."""
        terms, not_finite, *words = counts.tolist()
        total = sum(word << _WORD * place for place, word in enumerate(words))
        return np.array([terms, not_finite, total / (max(terms, 1) << _FRACTION_BITS)], np.float64)

    def _place(self, mean: float) -> float:
        return round((mean - self.low) / (self.high - self.low), 9)

    def shares(self, counts: Array) -> Array:
        terms, not_finite, mean = self.exact(counts)
        place = self._place(mean)
        amounts = [0.0, 0.0, 1.0] if not_finite or place > 1 else [place, 1 - place, 0.0]
        return np.array([amounts if terms else [0.0, 0.0, 0.0]])

    def is_possible(self, counts: Array) -> bool:
        terms, not_finite, mean = self.exact(counts)
        is_bounded = self.term == "hits" or self.term.startswith(OWN)
        in_range = 0 <= self._place(mean) <= (1 if is_bounded else math.inf)
        return bool(counts[:-1].min() >= 0 and (in_range or not_finite or not terms))

    def figure(self, kind: str, averaging: str, reading: Reading) -> Array:
        if not reading.noised:
            terms, not_finite, mean = reading.counts.T
            reading.require(terms)
            if not_finite.any():
                raise Unmeasured("not finite on some rows")
            return np.asarray(mean)
        high, low, beyond = reading.counts.T
        if reading.is_clear(beyond):
            raise Unmeasured(self._beyond)
        reading.require(total := high + low + beyond)
        return self.low + (self.high - self.low) * reading.ratio(high + reading.unknown * beyond, total)

    @property
    def _beyond(self) -> str:
        if ERRORS in self.reads:
            return "too large to measure under noise (past the export's largest_error)"
        return "too large to measure under noise, or not finite"
