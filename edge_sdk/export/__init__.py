"""Turning a model into a plan. This needs the extra `export`; nothing on a device imports it."""

from edge_sdk.export.from_torch import export_plan

__all__ = ["export_plan"]
