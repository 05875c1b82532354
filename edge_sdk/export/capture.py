"""One pass of a model and its loss, captured as values, with the batch sizes and lengths for which it holds."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch.utils._pytree import tree_leaves

from edge_sdk.export.graph import Value, extent, placeholder
from edge_sdk.export.lowering import Findings
from edge_sdk.export.tracing import Tracer, dtype_of
from edge_sdk.training.names import BATCH

LONGEST = 1 << 16


@dataclass(frozen=True)
class Job:
    """A private copy of the model, its loss, and an example batch by column name, whose last `targets` are targets."""

    model: torch.nn.Module
    loss: Callable[..., torch.Tensor]
    example: Mapping[str, torch.Tensor]
    targets: int
    batch_size: int

    def run(self, model: Callable[..., Any], batch: Sequence[torch.Tensor]) -> tuple[Any, torch.Tensor]:
        split = len(batch) - self.targets
        output = model(*batch[:split])
        return output, self.loss(output, *batch[split:])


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
        shortest = next((n + 1 for n in range(example - 1, 1, -1) if not self.holds(rows, n)), 1)
        return shortest, next((n - 1 for n in range(example + 1, LONGEST) if not self.holds(rows, n)), None)


def capture(job: Job, weights: Mapping[str, Value], varying: Mapping[str, int]) -> Capture:
    """Trace the model in its present mode. `varying` gives the axis of each column whose length is left open."""
    tracer = Tracer()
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

    originals = job.model.state_dict(keep_vars=True)
    state = {name: tracer.tensor(value, originals[name].dtype) for name, value in weights.items()}
    batch = [tracer.tensor(columns[name], array.dtype) for name, array in job.example.items()]

    def forward(*inputs: torch.Tensor) -> Any:
        output = torch.func.functional_call(job.model, state, inputs)
        tracer.layers[:] = ["the loss"]
        return output

    output = loss = placeholder("", ())
    try:
        with _naming_layers(job.model, tracer.layers), torch.enable_grad(), tracer.tracing():
            result, total = job.run(forward, batch)
        first = prediction(result)
        if first is None:
            raise TypeError("the model returns no tensor")
        output, loss = tracer.value(first), tracer.value(total)
    except Exception as error:  # The model is the user's code, and may raise anything.
        if not tracer.problems:
            reason = str(error).strip().partition("\n")[0]
            tracer.refuse(f"it cannot be traced ({type(error).__name__}: {reason:.200}); use only torch operations")
    after = {name: tracer.value(tensor) for name, tensor in state.items()}
    guards = [guard.expr for guard in tracer.sizes.guards]
    holds = sympy.lambdify(list(tracer.extents), sympy.And(*guards), [_SIZE_FUNCTIONS, "math"])
    return Capture(columns, output, loss, after, tracer.findings, list(tracer.problems), holds)


_SIZE_FUNCTIONS = {"FloorDiv": lambda a, b: a // b, "PythonMod": lambda a, b: a % b, "Mod": lambda a, b: a % b}


@contextmanager
def _naming_layers(model: torch.nn.Module, stack: list[str]) -> Iterator[None]:
    """Keep the name of the running layer on top of `stack`."""

    def leave(*_: Any) -> None:
        stack.pop()

    with ExitStack() as hooks:
        for name, layer in model.named_modules():
            title = f"{f'layer {name}' if name else 'the model'} ({type(layer).__name__})"
            hooks.enter_context(layer.register_forward_pre_hook(lambda *_, title=title: stack.append(title)))
            hooks.enter_context(layer.register_forward_hook(leave))
        yield
