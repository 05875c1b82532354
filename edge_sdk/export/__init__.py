"""Turning a model into a plan; nothing on a device imports this.

`export_plan` needs the extra `export`. `edge_sdk.export.from_onnx` needs onnxruntime-training instead, and no torch.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from edge_sdk.export.from_torch import export_plan
    from edge_sdk.export.torch.metrics import Metric

__all__ = ["Metric", "export_plan"]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from edge_sdk.export import from_torch

    return getattr(from_torch, name)
