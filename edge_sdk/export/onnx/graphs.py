"""Edits to someone else's ONNX graph: a loss on top, and the plain graphs with which a plan evaluates and predicts."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from edge_sdk.errors import ExportError

CROSS_ENTROPY = "SoftmaxCrossEntropyLoss"
ROWS = "rows"
_INT64 = TensorProto.INT64


class Appender:
    """Adds a node to a graph and returns its output's name. An operand that is not a name becomes a constant."""

    def __init__(self, graph: GraphProto) -> None:
        self._graph = graph

    def __call__(self, op: str, *operands: Any, outputs: int = 1, **attributes: Any) -> str:
        inputs = [
            x
            if isinstance(x, str)
            else self("Constant", value=numpy_helper.from_array(np.asarray(x, getattr(x, "dtype", np.int64))))
            for x in operands
        ]
        names = [f"edgefed/{op}_{len(self._graph.node)}_{index}" for index in range(outputs)]
        self._graph.node.append(helper.make_node(op, inputs, names, names[0], **attributes))
        return names[0]


def shape_of(value: ValueInfoProto) -> tuple[int, ...]:
    """With -1 for each extent that is not fixed."""
    return tuple(dim.dim_value or -1 for dim in value.type.tensor_type.shape.dim)


def _binary_cross_entropy(add: Appender, logits: str, target: str) -> str:
    # max(x, 0) is written as (x + |x|) / 2, whose gradient is right at 0 too. No term overflows.
    size = add("Abs", logits)
    positive = add("Mul", add("Add", logits, size), np.float32(0.5))
    rest = add("Log", add("Add", add("Exp", add("Neg", size)), np.float32(1)))
    return add("Add", add("Sub", positive, add("Mul", logits, target)), rest)


_ELEMENT_LOSSES: dict[str, Callable[[Appender, str, str], str]] = {
    "mse_loss": lambda add, output, target: add("Pow", add("Sub", output, target), np.float32(2)),
    "l1_loss": lambda add, output, target: add("Abs", add("Sub", output, target)),
    "binary_cross_entropy_with_logits": _binary_cross_entropy,
}
LOSSES = ("cross_entropy", *_ELEMENT_LOSSES)


def add_loss(graph: GraphProto, output: ValueInfoProto, loss: str, ignore_index: int | None) -> None:
    """Give the graph a target input, and make the mean loss of `output` its only output."""
    add, target = Appender(graph), ValueInfoProto(name="edgefed/target", type=output.type)
    if loss in _ELEMENT_LOSSES:
        mean = add("ReduceMean", _ELEMENT_LOSSES[loss](add, output.name, target.name), keepdims=0)
    else:
        shape = shape_of(output)
        if len(shape) < 2 or shape[-1] < 2:
            raise ExportError(f"cross_entropy needs 2 or more classes on the last axis, but {output.name} is {shape}")
        # A model that ends in probabilities is trained on the logits before them.
        last = (node for node in graph.node if node.op_type == "Softmax" and output.name in node.output)
        softmaxes = (node for node in last if all(axis.i in (-1, len(shape) - 1) for axis in node.attribute))
        scores = next((node.input[0] for node in softmaxes), output.name)
        target.type.tensor_type.elem_type = _INT64
        del target.type.tensor_type.shape.dim[-1]
        flat = add("Reshape", scores, [-1, shape[-1]]), add("Reshape", target.name, [-1])
        mean = add(CROSS_ENTROPY, *flat, outputs=2, ignore_index=ignore_index)
    graph.input.append(target)
    graph.ClearField("output")
    graph.output.append(helper.make_tensor_value_info(mean, TensorProto.FLOAT, []))


def use_running_statistics(graph: GraphProto) -> None:
    """Put BatchNormalization in its inference form, from which onnxruntime-training derives the training form."""
    for node in graph.node:
        if node.op_type == "BatchNormalization":
            del node.output[1:]
    set_attribute(graph, "BatchNormalization", "training_mode", 0)


def set_attribute(graph: GraphProto, op: str, name: str, value: int) -> None:
    """Change an attribute on each node of that operator that has it."""
    for node in graph.node:
        for attribute in node.attribute:
            if (node.op_type, attribute.name) == (op, name):
                attribute.i = value


def reads(node: NodeProto) -> set[str]:
    """The names that a node uses, in its branches and loop bodies too."""
    return set(node.input).union(*(reads(inner) for attribute in node.attribute for inner in attribute.g.node))


def needed_for(graph: GraphProto, outputs: Iterable[str]) -> set[str]:
    """Every name on which `outputs` depend, with themselves."""
    needed = set(outputs)
    for node in reversed(graph.node):
        if needed.intersection(node.output):
            needed |= reads(node) - {""}
    return needed


def find_cross_entropy(graph: GraphProto) -> NodeProto | None:
    return next((node for node in graph.node if node.op_type == CROSS_ENTROPY), None)


def ignored_label(loss: NodeProto) -> int | None:
    return next((attribute.i for attribute in loss.attribute if attribute.name == "ignore_index"), None)


def add_metrics(graph: GraphProto, first_input: str) -> list[tuple[str, int]]:
    """The outputs of a plan's evaluation graph, with their types. The graph's first output is its mean loss."""
    add, mean = Appender(graph), graph.output[0].name
    if loss := find_cross_entropy(graph):
        scores, labels = loss.input[:2]
        ignored = ignored_label(loss)
        kept = add("Cast", add("Not", add("Equal", labels, np.int64(-1 if ignored is None else ignored))), to=_INT64)
        hits = add("Cast", add("Equal", add("ArgMax", scores, axis=1, keepdims=0), labels), to=_INT64)
        correct = add("ReduceSum", add("Mul", hits, kept), keepdims=0)
        share = count = add("ReduceSum", kept, keepdims=0)
        if any(loss.input[2:]):
            class_weights = add("Gather", loss.input[2], add("Mul", labels, kept))
            share = add("ReduceSum", add("Mul", class_weights, add("Cast", kept, to=TensorProto.FLOAT)), keepdims=0)
        mean = add("Where", add("Equal", count, np.int64(0)), np.float32(0), mean)
    else:
        share = add("Gather", add("Shape", first_input), np.int64(0))
        correct, count = add("Identity", np.int64(0)), add("Identity", np.int64(0))
    mean = add("Squeeze", mean)
    share = add("Cast", share, to=TensorProto.FLOAT)
    return [(mean, TensorProto.FLOAT), (share, TensorProto.FLOAT), (correct, _INT64), (count, _INT64)]


def extract(model: ModelProto, outputs: Sequence[tuple[str, int]], inputs: Mapping[str, str]) -> bytes:
    """The part of `model` that computes `outputs`. `inputs` gives each of its inputs a new name."""
    graph = model.graph
    needed = needed_for(graph, (name for name, _ in outputs))
    used = [value for value in graph.input if value.name in needed and value.name in inputs]
    part = helper.make_graph(
        [helper.make_node("Identity", [inputs[value.name]], [value.name]) for value in used]
        + [node for node in graph.node if needed.intersection(node.output)],
        "edgefed",
        [ValueInfoProto(name=inputs[value.name], type=value.type) for value in used],
        [helper.make_tensor_value_info(name, kind, None) for name, kind in outputs],
        [tensor for tensor in graph.initializer if tensor.name in needed],
    )
    extracted = helper.make_model(
        part, opset_imports=model.opset_import, ir_version=model.ir_version, functions=model.functions
    )
    return bytes(extracted.SerializeToString())
