"""Training and prediction on a device, from a plan alone."""

from edge_sdk.training.inference import Evaluation
from edge_sdk.training.trainer import Trainer

__all__ = ["Evaluation", "Trainer"]
