"""Predictions on a device, from a released model and never from a round's."""

from edge_sdk.prediction.answers import Answer
from edge_sdk.prediction.personal import Personalisation
from edge_sdk.prediction.predictor import Predictor
from edge_sdk.prediction.released import ReleasedModel, load_model

__all__ = ["Answer", "Personalisation", "Predictor", "ReleasedModel", "load_model"]
