"""The plan: a model's graphs and starting weights, with every setting of its federated training."""

from edge_sdk.plan.file import Plan
from edge_sdk.plan.manifest import Manifest
from edge_sdk.plan.settings import Settings

__all__ = ["Manifest", "Plan", "Settings"]
