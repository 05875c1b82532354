"""The edgefed SDK: what devices and model authors import."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from edge_sdk.device.client import Client as Client
    from edge_sdk.device.conditions import Policy as Policy
    from edge_sdk.device.conditions import Readings as Readings
    from edge_sdk.device.data.store import ExampleStore as ExampleStore
    from edge_sdk.device.outcome import Outcome as Outcome
    from edge_sdk.errors import EdgefedError as EdgefedError
    from edge_sdk.plan import Plan as Plan
    from edge_sdk.prediction import Predictor as Predictor
    from edge_sdk.release import Release as Release
    from edge_sdk.training import Trainer as Trainer

__version__ = "0.2.0"

# Loaded on first use, so that a command pays only for the parts that it runs.
_HOMES = {
    "Client": "device.client",
    "Policy": "device.conditions",
    "Readings": "device.conditions",
    "Outcome": "device.outcome",
    "ExampleStore": "device.data.store",
    "EdgefedError": "errors",
    "Plan": "plan",
    "Predictor": "prediction",
    "Release": "release",
    "Trainer": "training",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'edge_sdk' has no attribute {name!r}")
    return getattr(import_module(f"edge_sdk.{_HOMES[name]}"), name)
