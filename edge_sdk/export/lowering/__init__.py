"""PyTorch's operators as values. Those not listed here are first decomposed by PyTorch into ones that are."""

from edge_sdk.export.lowering import elementwise, losses, tensors
from edge_sdk.export.lowering.registry import FUNCTIONS, OPERATORS, Call, Findings

__all__ = ["FUNCTIONS", "OPERATORS", "Call", "Findings", "elementwise", "losses", "tensors"]
