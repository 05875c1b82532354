"""Predictions on a device, from a released model and never from a round's."""

from edge_sdk.prediction.personal import Personalisation
from edge_sdk.prediction.predictor import Predictor

__all__ = ["Personalisation", "Predictor"]
