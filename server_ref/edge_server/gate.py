"""Which checkpoint is released, and whether its federated evaluation allows that."""

from collections.abc import Mapping

from edge_sdk.errors import StateError
from edge_sdk.plan import Settings
from edge_server.storage.history import Figures


def choose_round(
    settings: Settings,
    evaluations: Mapping[int, Figures | None],
    asked: int | None,
    min_accuracy: float | None,
    max_loss: float | None,
) -> int:
    """The round that is asked for, or the latest; with a gate, the latest that has been evaluated.

    The gate never looks further back for one that passes.
    """
    if asked is None and not max(evaluations):
        raise StateError("no round has been committed yet, so there is nothing to release")
    if min_accuracy is None and max_loss is None:
        return max(evaluations) if asked is None else asked
    if not settings.training.holdout:
        raise StateError(
            "a gate needs examples that no device trains on: train with --set holdout=0.1, or drop the gate"
        )
    if asked is None:
        asked = max((number for number, figures in evaluations.items() if figures and number), default=max(evaluations))
    if asked not in evaluations:
        return asked  # Loading it says which rounds have a checkpoint.
    if (figures := evaluations[asked]) is None:
        raise StateError(f"round {asked} has not been evaluated yet: devices do that in the round after it")
    accuracy, loss = figures["accuracy"], figures["evaluation_loss"]
    if min_accuracy is not None and accuracy is None:
        raise StateError(f"no device measured an accuracy for round {asked}, so nothing is released")
    if max_loss is not None and loss is None:
        raise StateError(f"no held-out loss is known for round {asked}, as under any plan with noise: gate on accuracy")
    if min_accuracy is not None and not accuracy >= min_accuracy:
        raise StateError(f"round {asked} has accuracy {accuracy:.4f}, below {min_accuracy:g}, so nothing is released")
    if max_loss is not None and not loss <= max_loss:
        raise StateError(f"round {asked} has held-out loss {loss:.4g}, above {max_loss:g}, so nothing is released")
    return asked
