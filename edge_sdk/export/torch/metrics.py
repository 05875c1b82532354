"""`export_plan(metrics=)`: what the evaluation graph gives for each metric, and why a model cannot have one."""

import difflib
import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from edge_sdk.errors import ExportError, PlanError
from edge_sdk.export.ir import arithmetic as m
from edge_sdk.export.ir import arrange as r
from edge_sdk.export.ir.graph import Value, beneath, constant
from edge_sdk.export.lowering.registry import Comparison
from edge_sdk.export.torch.capture import Capture
from edge_sdk.export.torch.job import Job
from edge_sdk.features.base import Features
from edge_sdk.features.cells import category
from edge_sdk.metrics.counters import COUNTED, ERRORS, LABELS, OWN, PREDICTED, SCORES, SURPRISE
from edge_sdk.metrics.declared import AVERAGED, BUILT_IN, OF_CLASSES, OF_NUMBERS, MetricSet, OwnRange, parse_name

_FAR = 2.0**40  # Over this distance a scale shows exactly, however large the offset that comes with it.


@dataclass(frozen=True)
class Metric:
    """A metric of your own: the mean of `function(output, *targets)`, which gives one number for each row.

    The function takes what the loss takes. Each number is held to the range from `low` to `high`.
    """

    name: str
    function: Callable[..., torch.Tensor]
    low: float
    high: float

    def __post_init__(self) -> None:
        ends_are_numbers = all(isinstance(end, numbers.Real) for end in (self.low, self.high))
        if not (isinstance(self.name, str) and callable(self.function) and ends_are_numbers):
            raise ExportError('a Metric takes a name, a function and a range, as in Metric("top_3", top_3, 0, 1)')


@dataclass(frozen=True)
class MetricRequest:
    """The metrics that an author asks for, with the choices that go with them."""

    names: tuple[str, ...]
    own: tuple[Metric, ...]
    positive: int | str | None
    largest_error: float | None

    @classmethod
    def of(cls, metrics: Sequence[str | Metric] | str | Metric, positive: Any, largest_error: Any) -> "MetricRequest":
        listed = [metrics] if isinstance(metrics, str | Metric) else metrics
        if not isinstance(listed, list | tuple) or not all(isinstance(one, str | Metric) for one in listed):
            raise ExportError('metrics must list names, such as "auc", and Metric(name, function, low, high) objects')
        names = tuple(one.strip().lower() if isinstance(one, str) else one.name for one in listed)
        return cls(names, tuple(one for one in listed if isinstance(one, Metric)), positive, largest_error)

    @property
    def functions(self) -> dict[str, Callable[..., torch.Tensor]]:
        return {metric.name: metric.function for metric in self.own}

    @property
    def kinds(self) -> dict[str, str]:
        """Of those that are not the author's own, by name."""
        return {name: parse_name(name)[0] for name in self.names if name not in self.functions}

    def problems(self) -> list[str]:
        """Those that show before the model has run."""
        problems = [_unknown(name) for name, kind in self.kinds.items() if kind not in BUILT_IN]
        if self.positive is not None and not set(self.kinds.values()) & set(AVERAGED):
            problems.append(f"positive has no effect without one of the metrics {', '.join(AVERAGED)}")
        if self.largest_error is not None and not set(self.kinds.values()) & set(OF_NUMBERS):
            problems.append("largest_error has no effect without the metric mae or rmse")
        if not isinstance(self.largest_error, numbers.Real | None):
            problems.append(f"largest_error must be a number, not {self.largest_error!r:.60}")
        return problems


def _unknown(name: str) -> str:
    hint = "".join(f"did you mean {close}? " for close in difflib.get_close_matches(name, BUILT_IN, n=1))
    known = f"{', '.join(BUILT_IN)}, and each of {', '.join(AVERAGED)} with _macro or _weighted"
    return f"there is no metric {name!r:.60}: {hint}There are {known}. Every plan measures its loss"


def metric_outputs(
    wanted: MetricRequest,
    job: Job,
    call: Capture,
    compared: Comparison | None,
    padding: Mapping[str, int],
    features: Features | None,
) -> tuple[MetricSet | None, dict[str, Value], list[str]]:
    """The declared metrics, the evaluation graph's further outputs, and every reason why there are none."""
    if not wanted.names:
        return None, {}, []
    outputs = {OWN + name: value for name, value in call.measured.items()}
    problems, classes, largest_error = [], 0, 1.0
    of_classes = [name for name, kind in wanted.kinds.items() if kind in OF_CLASSES]
    of_numbers = [name for name, kind in wanted.kinds.items() if kind in OF_NUMBERS]
    if compared and isinstance(compared.scores.shape[1], int):
        classes = compared.scores.shape[1]
        outputs |= _class_outputs(compared)
        if of_numbers:
            problems.append(f"{', '.join(of_numbers)}: the model predicts a class, so its errors have no size")
    elif of_classes:
        problems.append(
            f"{', '.join(of_classes)}: the model is no classifier, as the loss does not compare its first output with "
            "one column of class labels; cross_entropy and binary_cross_entropy_with_logits do"
        )
    elif of_numbers and (why := _why_no_errors(job, call)):
        problems.append(f"{', '.join(of_numbers)}: {why}")
    elif of_numbers:
        errors, largest_error = _error_outputs(job, call, padding, features)
        outputs |= errors
    if problems:
        return None, {}, problems
    names = features.classes if features and len(features.classes) == classes else ()
    try:
        declared = MetricSet(
            wanted.names,
            classes,
            names if _names_classes(wanted) else (),
            _positive(wanted.positive, classes, names),
            float(largest_error if wanted.largest_error is None else wanted.largest_error),
            tuple(OwnRange(own.name, float(own.low), float(own.high)) for own in wanted.own),
        )
    except PlanError as error:
        return None, {}, [str(error)]
    return declared, {f"metric {name}": outputs[name] for name in declared.outputs}, []


def _names_classes(wanted: MetricRequest) -> bool:
    return bool(set(wanted.kinds.values()) & {*AVERAGED, "confusion"})


def _positive(chosen: Any, classes: int, names: Sequence[str]) -> int | None:
    """With features, a class is chosen by its name, even if that is a number."""
    if chosen is None:
        return 1 if classes == 2 else None
    if names:
        known, asked = [category(name) for name in names], category(chosen)
        if asked not in known:
            raise PlanError(f"positive must be one of the classes {', '.join(names):.200}, not {chosen!r:.60}")
        return known.index(asked)
    if not isinstance(chosen, numbers.Integral):
        raise PlanError(f"without features, classes have no names: positive must be a number, not {chosen!r:.60}")
    return int(chosen)


def _class_outputs(compared: Comparison) -> dict[str, Value]:
    scores, labels, counted = compared.scores, compared.labels, compared.counted
    counted = r.full(labels.shape, 1) if counted is None else r.cast(counted, "float32")
    labels = m.where(m.compare("Greater", counted, 0), labels, 0)
    predicted = m.position_of("Max", scores, 1)
    if beneath(scores, "Alias", "Reshape", "Transpose").op == "Softmax":
        scores = m.log(scores)
    columns = {
        COUNTED: counted,
        LABELS: labels,
        PREDICTED: predicted,
        SURPRISE: m.neg(r.take_elements(m.log_softmax(scores, 1), 1, labels)),
    }
    return {SCORES: scores} | {name: r.flat(column) for name, column in columns.items()}


def _why_no_errors(job: Job, call: Capture) -> str | None:
    targets = list(call.columns.values())[job.inputs :]
    if len(targets) != 1:
        return f"an error is the distance from one target, and the model has {len(targets)}"
    shapes = [tuple(dim for dim in value.shape[1:] if dim != 1) for value in (call.output, targets[0])]
    if shapes[0] != shapes[1] or call.output.size != targets[0].size:
        return f"a row of the model's first output has shape {shapes[0]}, and of the target {shapes[1]}"
    return None


def _error_outputs(
    job: Job, call: Capture, padding: Mapping[str, int], features: Features | None
) -> tuple[dict[str, Value], float]:
    """Errors in the target's own units, and about twice those of always guessing the mean."""
    name, example = list(job.example.items())[-1]
    target = r.cast(call.columns[name], "float32")
    errors = m.sub(r.reshape(r.cast(call.output, "float32"), target.shape), target)
    counted = r.full(target.shape, 1)
    if name in padding:
        counted = r.cast(m.differs(target, padding[name]), "float32")
    if features:
        origin = np.zeros((1, *example.shape[1:]))
        scale = (features.unscaled(origin + _FAR) - features.unscaled(origin)).reshape(origin.shape) / _FAR
        errors, spread = m.mul(errors, constant(scale, "float32")), float(np.sqrt(np.square(scale).mean()))
    else:
        # A power of two tells devices nothing of the example but its magnitude.
        spread = 2.0 ** math.ceil(math.log2(float(example.double().std(correction=0)) or 1))
    return {COUNTED: r.flat(counted), ERRORS: r.flat(errors)}, min(max(2 * spread, 1e-15), 1e15)
