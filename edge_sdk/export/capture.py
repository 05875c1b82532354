"""One pass of a model and its loss, captured as values, with the batch sizes and lengths for which it holds."""

import copy
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import sympy
import torch
from torch.utils._pytree import tree_leaves

from edge_sdk.export.graph import Value, extent, placeholder
from edge_sdk.export.lowering import Findings
from edge_sdk.export.packing import padded_packing
from edge_sdk.export.python_code import StandIns, custom_gradients, naming_layers, open_len, plain_attention
from edge_sdk.export.tracing import Tracer, dtype_of
from edge_sdk.training.names import BATCH

LONGEST = 1 << 15


@dataclass(frozen=True)
class Job:
    """A private copy of the model, its loss, and an example batch by column name, whose last `targets` are targets.

    `originals` are the caller's own tensors, by name.
    """

    model: torch.nn.Module
    loss: Callable[..., torch.Tensor]
    example: Mapping[str, torch.Tensor]
    targets: int
    batch_size: int
    originals: Mapping[str, torch.Tensor]

    def run(self, state: dict[str, torch.Tensor], batch: Sequence[torch.Tensor]) -> tuple[Any, torch.Tensor]:
        """The output and the loss, with `state` in place of the model's tensors. Assigned buffers land there."""
        split = len(batch) - self.targets
        with plain_attention(), StandIns(self.originals, state):
            output = torch.func.functional_call(self.model, state, tuple(batch[:split]))
            return output, self.loss(output, *batch[split:])

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        modes = [(layer, layer.training) for layer in self.model.modules()]
        self.model.eval()
        try:
            yield
        finally:
            for layer, mode in modes:
                layer.training = mode


def prediction(output: Any) -> torch.Tensor | None:
    """What `predict` returns of a model's output: its first tensor."""
    return next((leaf for leaf in tree_leaves(output) if isinstance(leaf, torch.Tensor)), None)


@dataclass
class Capture:
    """`state` holds each tensor's value after the pass. `holds` says if the pass is the same for (rows, length)."""

    columns: dict[str, Value]
    output: Value
    loss: Value
    state: dict[str, Value]
    findings: Findings
    problems: list[str]
    holds: Callable[[int, int], bool]

    def lengths(self, rows: int, example: int) -> tuple[int, int | None]:
        """The range of lengths around the example's for which the pass holds. It is searched up to `LONGEST`."""
        shortest = next((n + 1 for n in range(example - 1, 0, -1) if not self.holds(rows, n)), 1)
        return shortest, next((n - 1 for n in range(example + 1, LONGEST) if not self.holds(rows, n)), None)


def capture(job: Job, weights: Mapping[str, Value], varying: Mapping[str, int]) -> Capture:
    """Trace the model in its present mode. `varying` gives the axis of each column whose length is left open."""
    # Whatever the model caches during the trace has no content, and must not outlive it.
    job, tracer = replace(job, model=copy.deepcopy(job.model)), Tracer()
    rows = extent("rows", job.batch_size)
    length = extent("length", next((job.example[name].shape[axis] for name, axis in varying.items()), 2))
    # PyTorch treats a size of 1 as fixed, so trace with more.
    tracer.size(rows, max(2, job.batch_size))
    tracer.size(length, length.typical)
    columns = {}
    for name, array in job.example.items():
        shape = [rows, *(length if varying.get(name) == axis else array.shape[axis] for axis in range(1, array.ndim))]
        columns[name] = placeholder(BATCH + name, shape, dtype_of(array.dtype))
    rows.of, rows.axis = next(iter(columns.values())), 0
    for name, axis in itertools.islice(varying.items(), 1):
        length.of, length.axis = columns[name], axis

    state = {name: tracer.tensor(value, job.originals[name].dtype) for name, value in weights.items()}
    batch = [tracer.tensor(columns[name], array.dtype) for name, array in job.example.items()]
    code = [getattr(job.loss, "forward", job.loss), *(layer.forward for layer in job.model.modules())]
    output = loss = placeholder("", ())
    with tracer.guarded():
        with (
            naming_layers(job.model, tracer.layers),
            open_len(code),
            custom_gradients(tracer),
            padded_packing(tracer),
            torch.enable_grad(),
            tracer.tracing(),
        ):
            result, total = job.run(state, batch)
        if (first := prediction(result)) is None:
            tracer.problems.append("the model: it returns no tensor; return the scores, alone or first")
        elif not torch.is_tensor(total) or tracer.value(total).size != 1 or not total.is_floating_point():
            tracer.refuse("it does not return one number as a tensor; take the mean over the batch")
        else:
            output, loss = tracer.value(first), tracer.value(total)
    after = {name: tracer.value(tensor) for name, tensor in state.items()}
    return Capture(columns, output, loss, after, tracer.findings, tracer.problems, _validity(tracer))


def _validity(tracer: Tracer) -> Callable[[int, int], bool]:
    """A pass holds where no tensor is empty and each branch on a size goes the same way.

    PyTorch asks all the time whether a size is 1, only to choose strides, so such branches are left to export's check.
    """
    guards = [g.expr for g in tracer.sizes.guards if not (isinstance(g.expr, sympy.Ne) and 1 in g.expr.args)]
    extents, functions = list(tracer.extents.values()), [_SIZE_FUNCTIONS, "math"]
    branches = sympy.lambdify(list(tracer.extents), guards, functions)
    sizes = sympy.lambdify(extents, list(tracer.seen_sizes), functions)
    return lambda rows, length: min(sizes(rows, length), default=1) > 0 and all(branches(rows, length))


_SIZE_FUNCTIONS = {"FloorDiv": lambda a, b: a // b, "PythonMod": lambda a, b: a % b, "Mod": lambda a, b: a % b}
