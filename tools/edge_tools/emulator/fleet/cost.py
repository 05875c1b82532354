"""How much arithmetic a plan takes. It is counted and not timed, so that a seed gives the same run on any machine."""

import json
import math
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from edge_sdk.arrays import Array
from edge_sdk.plan import Plan
from edge_sdk.plan.file import INFERENCE_GRAPH
from edge_sdk.training.names import BATCH, WEIGHT
from edge_sdk.training.runner import attempt, import_onnxruntime, session_options

_TRAINING_FLOPS = 6  # For each multiply-add of the forward pass: two of its own, and twice that for the gradients.


def flops_per_example(plan: Plan, examples: Sequence[Array]) -> float:
    """The products of one training step for each row, from the shapes that onnxruntime reports for a forward pass."""
    batch = [column[: plan.model.batch_size] for column in examples]
    feeds = {BATCH + column.name: array for column, array in zip(plan.model.columns, batch, strict=True)}
    feeds |= {WEIGHT + name: value for name, value in plan.weights().items()}
    onnxruntime, options = import_onnxruntime(), session_options(1)
    with tempfile.TemporaryDirectory() as folder:
        options.enable_profiling, options.profile_file_prefix = True, str(Path(folder) / "profile")
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        session = onnxruntime.InferenceSession(plan.part(INFERENCE_GRAPH), options, ["CPUExecutionProvider"])
        attempt(session.run, None, {entry.name: feeds[entry.name] for entry in session.get_inputs()})
        events = json.loads(Path(session.end_profiling()).read_bytes())
    products = sum(_products(event["args"]) for event in events if "output_type_shape" in event.get("args", {}))
    padding = plan.model.columns[-1].padding  # Training skips it.
    filled = 1.0 if padding is None else float((examples[-1] != padding).mean())
    return _TRAINING_FLOPS * max(filled * products / len(batch[0]), plan.model.size("shared") / plan.model.batch_size)


def _products(node: dict[str, Any]) -> float:
    inputs, outputs = (
        [shape for entry in node[side] for shape in entry.values()]
        for side in ("input_type_shape", "output_type_shape")
    )
    match node["op_name"]:
        case "MatMul" | "FusedMatMul" | "Gemm" | "FusedGemm" if len(inputs) > 1 and outputs[0]:
            result = math.prod(outputs[0])
            return result * math.prod(inputs[0][-2:]) / max(outputs[0][-2] if len(outputs[0]) > 1 else 1, 1)
        case "Conv" | "FusedConv" if len(inputs) > 1:
            return float(math.prod(outputs[0]) * math.prod(inputs[1][1:]))
        case "ConvTranspose" if len(inputs) > 1:
            return float(math.prod(inputs[0]) * math.prod(inputs[1][1:]))
        case "LSTM" | "GRU" | "RNN" if len(inputs) > 2:
            return float(math.prod(inputs[0][:2]) * (math.prod(inputs[1]) + math.prod(inputs[2])))
    return 0.0
