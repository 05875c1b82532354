"""Reading an `.onnx` file, and bringing its model into the form that onnxruntime-training can differentiate."""

from pathlib import Path

import onnx
from onnx import GraphProto, ModelProto, TensorProto, ValueInfoProto, version_converter

from edge_sdk.errors import ExportError
from edge_sdk.export.onnx.graphs import ROWS, needed_for, use_running_statistics
from edge_sdk.training.runner import reason

_OLDEST_OPSET, _NEWEST_OPSET = 13, 21
_OLDEST_IR, _NEWEST_IR = 7, 10
# Operators whose float inputs after the first are options, not weights.
_TAKE_OPTIONS = {"Clip", "Dropout", "Pad", "Pow", "Resize", "Upsample"}
# Operators whose gradient reads outputs that an inference model leaves out.
_OUTPUTS_FOR_GRADIENT = {"Dropout": 2, "LayerNormalization": 3}


def read_model(path: Path) -> ModelProto:
    try:
        model = onnx.load(path, format="protobuf")
    except OSError as error:
        raise ExportError(f"cannot read {path}: {error.strerror}") from None
    except Exception as error:  # protobuf's errors and onnx's share no other base.
        raise ExportError(f"{path} is damaged or not an ONNX model: {reason(error)}") from None
    if not (model.graph.node and model.graph.output and model.opset_import):
        raise ExportError(f"{path} is damaged or not an ONNX model: it has no graph")
    return model


def trainable_form(model: ModelProto, output: str | None) -> tuple[ModelProto, ValueInfoProto]:
    """The model cut down to one output, for any number of rows, and that output."""
    opset = max((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), default=0)
    if opset > _NEWEST_OPSET:
        raise ExportError(
            f"the model has opset {opset}: onnxruntime-training needs it exported with {_NEWEST_OPSET} or less"
        )
    model.ir_version = min(max(model.ir_version, _OLDEST_IR), _NEWEST_IR)
    if opset < _OLDEST_OPSET:
        model = version_converter.convert_version(model, _OLDEST_OPSET)
    graph = model.graph
    outputs = {value.name: value for value in graph.output}
    name = next(iter(outputs)) if output is None and len(outputs) == 1 else output
    if name is None or name not in outputs:
        raise ExportError(f"output must name the model's output to train on: one of {', '.join(outputs)}")
    use_running_statistics(graph)
    _untie_vectors(graph)
    _add_saved_outputs(graph)
    needed = needed_for(graph, [name])
    stored = {tensor.name for tensor in graph.initializer}
    cut = onnx.helper.make_graph(
        [node for node in graph.node if needed.intersection(node.output)],
        graph.name,
        [value for value in graph.input if value.name in needed - stored],
        [outputs[name]],
        [tensor for tensor in graph.initializer if tensor.name in needed],
    )
    for value in (*cut.input, *cut.output):
        if not value.type.tensor_type.shape.dim:
            raise ExportError(f"{value.name} must be a tensor of known rank whose first axis is the rows")
        value.type.tensor_type.shape.dim[0].dim_param = ROWS
    graph.CopyFrom(cut)
    return model, cut.output[0]


def _untie_vectors(graph: GraphProto) -> None:
    """PyTorch stores equal tensors once, behind an Identity. Fresh biases and norms are equal, but not tied."""
    vectors = {tensor.name: tensor for tensor in graph.initializer if len(tensor.dims) == 1}
    for node in [node for node in graph.node if node.op_type == "Identity" and node.input[0] in vectors]:
        copy = graph.initializer.add()
        copy.CopyFrom(vectors[node.input[0]])
        copy.name = node.output[0]
        graph.node.remove(node)


def _add_saved_outputs(graph: GraphProto) -> None:
    for node in graph.node:
        for index in range(len(node.output), _OUTPUTS_FOR_GRADIENT.get(node.op_type, 0)):
            node.output.append(f"{node.output[0]}/saved_{index}")


def weight_names(graph: GraphProto) -> list[str]:
    """The stored float tensors, except scalars and operators' options."""
    options = {name for node in graph.node if node.op_type in _TAKE_OPTIONS for name in node.input[1:]}
    return [t.name for t in graph.initializer if t.data_type == TensorProto.FLOAT and t.dims and t.name not in options]


def statistic_names(graph: GraphProto) -> set[str]:
    return {name for node in graph.node if node.op_type == "BatchNormalization" for name in node.input[3:]}


def variance_names(graph: GraphProto) -> set[str]:
    return {node.input[4] for node in graph.node if node.op_type == "BatchNormalization"}
