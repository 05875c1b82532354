"""The metrics that a plan declares, and which counts each needs."""

import math
import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from edge_sdk.arrays import Array
from edge_sdk.errors import PlanError
from edge_sdk.metrics.counters import (
    OWN,
    SURPRISE,
    ClassOutcomes,
    Confusion,
    Counting,
    MeanOf,
    ScoreLadders,
)

AVERAGED = ("auc", "precision", "recall", "f1")
OF_CLASSES = ("accuracy", *AVERAGED, "confusion", "perplexity")
OF_NUMBERS = ("mae", "rmse")
BUILT_IN = (*OF_CLASSES, *OF_NUMBERS)

MAX_METRICS = 32
MAX_CLASSES = {"auc": 32, "confusion": 100, "precision": 1000, "recall": 1000, "f1": 1000}
"""Where each class is counted apart."""
_MAX_CLASSES = 1 << 24
_WIDEST_RANGE = 1e30
_NAME = re.compile("[a-z][a-z0-9_]{0,39}")


def parse_name(name: str) -> tuple[str, str]:
    """A metric's kind, and the averaging that its name asks for, if any."""
    kind, _, suffix = name.rpartition("_")
    if kind in AVERAGED and suffix in ("macro", "weighted"):
        return kind, suffix
    return "confusion" if name == "confusion_matrix" else name, ""


@dataclass(frozen=True)
class OwnRange:
    """An author's own metric: the name, and the range to which each row's value is held."""

    name: str
    low: float
    high: float

    def __post_init__(self) -> None:
        if not _NAME.fullmatch(self.name) or parse_name(self.name)[0] in (*BUILT_IN, "loss"):
            raise PlanError(
                f"a metric of your own cannot be called {self.name!r:.60}: "
                "use up to 40 small letters, digits and _, and no built-in metric's name"
            )
        if not (-_WIDEST_RANGE <= self.low < self.high <= _WIDEST_RANGE):
            raise PlanError(f"the range of {self.name} needs a low end below its high end, both within ±1e30")


@dataclass(frozen=True)
class Formula:
    """How one metric follows from counts. `averaging` is empty for the positive class alone."""

    kind: str
    averaging: str
    counting: Counting


@dataclass(frozen=True)
class MetricSet:
    """`classes` is 0 for a model that is no classifier. Without `positive`, figures are averaged over the classes.

    Under noise, a device's mean error can be told up to `largest_error`.
    """

    names: tuple[str, ...]
    classes: int = 0
    class_names: tuple[str, ...] = ()
    positive: int | None = None
    largest_error: float = 1.0
    own: tuple[OwnRange, ...] = ()

    def __post_init__(self) -> None:
        if not 0 < len(set(self.names)) == len(self.names) <= MAX_METRICS:
            raise PlanError(f"a plan has 1 to {MAX_METRICS} metrics, each with a name of its own")
        if not (0 <= self.classes <= _MAX_CLASSES and len(self.class_names) in (0, self.classes)):
            raise PlanError(
                f"metrics cannot have {self.classes:,} classes and {len(self.class_names):,} names for them"
            )
        if self.positive is not None and not 0 <= self.positive < self.classes:
            raise PlanError(f"positive must be one of the model's {self.classes} classes, not {self.positive}")
        if not 1e-15 <= self.largest_error <= 1e15:
            raise PlanError(f"largest_error must be from 1e-15 to 1e15, not {self.largest_error}")
        _ = self.formulas

    @cached_property
    def formulas(self) -> dict[str, Formula]:
        return {name: self._formula(name) for name in self.names}

    def _formula(self, name: str) -> Formula:
        for own in self.own:
            if own.name == name:
                return Formula("own", "", MeanOf(OWN + name, own.low, own.high))
        kind, averaging = parse_name(name)
        if kind not in BUILT_IN or (kind in OF_CLASSES and self.classes < 2):
            raise PlanError(f"this model has no metric {name!r:.60}")
        if kind in AVERAGED and self.positive is None:
            averaging = averaging or "macro"
        if (averaging or kind == "confusion") and self.classes > MAX_CLASSES[kind]:
            advice = "" if kind == "confusion" else f": choose one with positive=, and ask for {kind}"
            raise PlanError(
                f"{name} takes up to {MAX_CLASSES[kind]:,} classes, and the model has {self.classes:,}{advice}"
            )
        return Formula(kind, averaging, self._counting(kind, averaging))

    def _counting(self, kind: str, averaging: str) -> Counting:
        classes, positive = self.classes, None if averaging else self.positive
        if kind == "mae":
            return MeanOf("absolute", 0, self.largest_error)
        if kind == "rmse":
            return MeanOf("squared", 0, self.largest_error**2)
        if kind == "perplexity":
            return MeanOf(SURPRISE, 0, math.log(classes) + 2)  # About seven times the perplexity of guessing.
        if kind == "auc":
            return ScoreLadders(classes, positive)
        if kind == "confusion" or (classes == 2 and positive != 0):
            return Confusion(classes)
        if kind == "accuracy":
            return MeanOf("hits", 0, 1)
        return ClassOutcomes(classes) if averaging else Confusion(classes, positive)

    @cached_property
    def countings(self) -> tuple[Counting, ...]:
        return tuple(dict.fromkeys(formula.counting for formula in self.formulas.values()))

    @cached_property
    def outputs(self) -> tuple[str, ...]:
        """What the evaluation graph gives after its own four outputs, in order."""
        return tuple(sorted({name for counting in self.countings for name in counting.reads}))

    @cached_property
    def size(self) -> int:
        """Of a device's counts, which begin with its number of rows."""
        return 1 + sum(counting.size for counting in self.countings)

    def split(self, counts: Array) -> dict[Counting, Array]:
        ends = np.cumsum([counting.size for counting in self.countings])
        return dict(zip(self.countings, np.split(counts[1:], ends[:-1]), strict=True))

    def label(self, index: int) -> str:
        return self.class_names[index] if self.class_names else str(index)

    def meaning(self, name: str) -> str:
        """What a metric's name leaves unsaid."""
        formula = self.formulas[name]
        if formula.averaging:
            return f"{formula.averaging} average over classes"
        if formula.kind in AVERAGED and self.positive is not None:
            return f"positive class: {self.label(self.positive)}"
        return ""
