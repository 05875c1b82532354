"""Runs PyTorch code on tensors that have only shapes, and builds the value of each from the operators that it sees."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import sympy
import torch
from torch._decomp import core_aten_decompositions, decomposition_table
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from edge_sdk.export.arrange import arange, cast, expand, put_elements, reshape
from edge_sdk.export.graph import (
    Dim,
    Extent,
    UnsupportedError,
    Value,
    constant,
    detach,
    placeholder,
    simplified,
    with_gradient,
)
from edge_sdk.export.lowering import FUNCTIONS, OPERATORS, Call, Findings
from edge_sdk.export.lowering.equivalents import EQUIVALENTS

_DECOMPOSITIONS = {**decomposition_table, **core_aten_decompositions()}
_RESHAPES = ("view", "_unsafe_view", "unsqueeze", "squeeze", "alias", "detach")
_READS_DATA = (
    "it reads a tensor's values in Python (if, .item(), a mask as an index), which a graph cannot "
    "follow; use torch.where, or multiply by a mask"
)


def dtype_of(dtype: torch.dtype) -> str:
    """Graphs compute in float32, int64 and bool."""
    if dtype.is_complex or dtype in (torch.float16, torch.bfloat16):
        raise UnsupportedError(f"it computes in {dtype}; use float32")
    return "float32" if dtype.is_floating_point else "bool" if dtype == torch.bool else "int64"


@dataclass
class _Slot:
    """A tensor's current value. A view also knows its parent and how to derive itself again, after a write."""

    tensor: torch.Tensor
    value: Value
    parent: "_Slot | None" = None
    derive: Callable[[Value], Value] = field(default=lambda value: value)
    derived_from: Value | None = None
    reshapes: bool = False

    def read(self) -> Value:
        if self.parent and (current := self.parent.read()) is not self.derived_from:
            self.value, self.derived_from = self.derive(current), current
        return self.value

    def write(self, value: Value) -> None:
        if self.parent:
            whole = self.parent.read()
            if self.reshapes:
                self.parent.write(reshape(value, whole.shape))
            else:
                places = reshape(self.derive(reshape(arange(whole.size), whole.shape)), (value.size,))
                flat = put_elements(reshape(whole, (whole.size,)), 0, places, reshape(value, (value.size,)))
                self.parent.write(reshape(flat, whole.shape))
            self.derived_from = self.parent.read()
        self.value = value


class Tracer(TorchDispatchMode):
    """Inside `tracing()`, every tensor that PyTorch computes gets a value. Problems are collected, not raised."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.sizes = ShapeEnv(duck_shape=False)
        self.findings = Findings()
        self.problems: list[str] = []
        self.layers = ["the loss"]
        self.extents: dict[Any, Extent] = {}
        self.seen_sizes: set[Dim] = set()
        self._fakes = FakeTensorMode(shape_env=self.sizes, allow_non_fake_inputs=True)
        self._slots: dict[int, _Slot] = {}

    def size(self, extent: Extent, example: int) -> Any:
        """A size that PyTorch treats as unknown."""
        source = torch._dynamo.source.ConstantSource(extent.name)
        symbol = self.sizes.create_symbol(example, source, torch.fx.experimental.symbolic_shapes.DimDynamic.DYNAMIC)
        self.extents[symbol] = extent
        return self.sizes.create_symintnode(symbol, hint=example, source=source)

    def tensor(self, value: Value, dtype: torch.dtype | None = None) -> torch.Tensor:
        """A tensor without content that stands for `value`."""
        symbols = {extent: symbol for symbol, extent in self.extents.items()}
        shape = [
            dim if isinstance(dim, int) else self.sizes.create_symintnode(dim.xreplace(symbols), hint=None)
            for dim in value.shape
        ]
        with torch.utils._python_dispatch._disable_current_modes(), self._fakes:
            tensor = torch.empty(shape, dtype=dtype or getattr(torch, value.dtype))
        self._slots[id(tensor)] = _Slot(tensor, value)
        return tensor

    def value(self, tensor: torch.Tensor) -> Value:
        return self._slot(tensor).read()

    def refuse(self, reason: object) -> None:
        self.problems.append(f"{self.layers[-1]}: {reason}")

    @contextlib.contextmanager
    def guarded(self) -> Iterator[None]:
        """The model is the author's code and may raise anything. After a refusal, that is only a consequence."""
        try:
            yield
        except Exception as error:
            if not self.problems:
                reason = str(error).strip().partition("\n")[0]
                self.refuse(
                    f"it failed when traced ({type(error).__name__}: {reason:.200}); "
                    "see that the example fits the model, and that the code uses only torch operations"
                )

    @contextlib.contextmanager
    def tracing(self) -> Iterator[None]:
        with self._fakes, enable_python_dispatcher(), self, _Functions(self):
            yield

    def _slot(self, tensor: torch.Tensor) -> _Slot:
        if id(tensor) not in self._slots:
            if isinstance(tensor, FakeTensor):
                raise UnsupportedError(
                    "it uses a tensor from an earlier call; keep such state in a buffer of the model"
                )
            with torch.utils._python_dispatch._disable_current_modes():
                known = constant(tensor.detach().numpy(), dtype_of(tensor.dtype))
            self._slots[id(tensor)] = _Slot(tensor, known)
        return self._slots[id(tensor)]

    def translated(self, item: Any) -> Any:
        if isinstance(item, torch.Tensor):
            return self.value(item)
        if isinstance(item, torch.SymInt | torch.SymFloat):
            return simplified(sympy.sympify(item.node.expr).xreplace(self.extents))
        return item

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not any(str(result.type).startswith(("Tensor", "List[Tensor")) for result in func._schema.returns):
            if torch.Tag.data_dependent_output in func.tags:
                return self._read_in_python(func, args)
            return func(*args, **kwargs)
        name = func._schema.name.removeprefix("aten::")
        in_place = name.endswith("_") and not name.endswith("__")
        name = name.removesuffix("_") if in_place and name not in OPERATORS else name
        if name not in OPERATORS and (result := self._decomposed(func, args, kwargs)) is not NotImplemented:
            return result
        try:
            arguments, options = tree_map(self.translated, (args, kwargs))
        except UnsupportedError as error:
            self.refuse(error)
            return self._unknown(func(*args, **kwargs))
        if name == "convolution":
            int(args[0].shape[1])  # This fixes the channels. Its other looks at sizes only pick a kernel.
        with self.sizes.suppress_guards() if name == "convolution" else contextlib.nullcontext():
            result = func(*args, **kwargs)
        in_place |= options.pop("out", None) is not None
        try:
            self._lower(name, func, args, arguments, options, result, in_place)
        except UnsupportedError as error:
            self.refuse(error)
            self._unknown(result)
        return result

    def _read_in_python(self, func: Any, args: Any) -> Any:
        if not any(isinstance(x, FakeTensor) and x.constant is None for x in args):
            return func(*args)
        self.refuse(_READS_DATA)
        return 1.0 if args[0].is_floating_point() else 1

    def _decomposed(self, func: Any, args: Any, kwargs: Any) -> Any:
        with self:
            return (
                _DECOMPOSITIONS[func](*args, **kwargs) if func in _DECOMPOSITIONS else func.decompose(*args, **kwargs)
            )

    def _lower(
        self, name: str, func: Any, args: Any, arguments: Any, options: Any, result: Any, in_place: bool
    ) -> None:
        if name not in OPERATORS:
            if torch.Tag.dynamic_output_shape in func.tags:
                raise UnsupportedError(_READS_DATA)
            raise UnsupportedError(
                f"the operator {name.removeprefix('prims::')} is not supported; build this step from other operators"
            )
        tensors = tree_leaves(result)
        shapes: list[tuple[Dim, ...]] = [tuple(map(self.translated, tensor.shape)) for tensor in tensors]
        if any(not isinstance(s, Extent) for shape in shapes for d in shape for s in getattr(d, "free_symbols", ())):
            raise UnsupportedError(_READS_DATA)
        self.seen_sizes.update(dim for shape in shapes for dim in shape if not isinstance(dim, int))
        call = Call(shapes, dtype_of(tensors[0].dtype), self.findings)
        learning = torch.is_grad_enabled() or func.is_view

        def lowered(*arguments: Any) -> list[Value]:
            values = tree_leaves(OPERATORS[name](call, *arguments, **options))
            return values if learning else [detach(value) for value in values]

        for index, (tensor, value) in enumerate(zip(tensors, lowered(*arguments), strict=False)):
            value = cast(value, dtype_of(tensor.dtype))
            if in_place and torch.Tag.inplace_view not in func.tags:
                value, before = expand(value, shapes[index]), self.value(tensor)
                # A write under no_grad leaves the tensor's place in the chain of gradients as it was.
                self._slot(tensor).write(value if learning else with_gradient(value, [before], lambda g: [g]))
            elif func.is_view and not in_place:

                def derive(whole: Value, index: int = index) -> Value:
                    return lowered(whole, *arguments[1:])[index]

                self._slots[id(tensor)] = _Slot(
                    tensor, value, self._slot(args[0]), derive, arguments[0], name in _RESHAPES
                )
            else:
                self._slots[id(tensor)] = _Slot(tensor, value)
        for position, value in call.written.items():
            self._slot(args[position]).write(detach(value))

    def _unknown(self, result: Any) -> Any:
        """Give the results of a refused operator stand-in values, so that tracing goes on to find other problems."""
        for tensor in tree_leaves(result):
            dtype = "float32" if tensor.is_complex() or tensor.is_floating_point() else dtype_of(tensor.dtype)
            self._slots[id(tensor)] = _Slot(tensor, placeholder("", map(self.translated, tensor.shape), dtype))
        return result


class _Functions(TorchFunctionMode):
    """Catches the functions that are lowered whole, before PyTorch breaks them into operators."""

    def __init__(self, tracer: Tracer) -> None:
        super().__init__()
        self._tracer = tracer

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        tracer, kwargs = self._tracer, kwargs or {}
        try:
            if func in EQUIVALENTS:
                return EQUIVALENTS[func](*args, **kwargs)
            if func in FUNCTIONS:
                arguments, options = tree_map(tracer.translated, (args, kwargs))
                result = FUNCTIONS[func](tracer.findings, *arguments, **options)
                if result is not NotImplemented:
                    return tree_map(lambda x: tracer.tensor(x if torch.is_grad_enabled() else detach(x)), result)
        except UnsupportedError as error:
            tracer.refuse(error)
        return func(*args, **kwargs)
