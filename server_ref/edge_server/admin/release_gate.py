"""Which checkpoint is released, and whether its federated evaluation allows that."""

from collections.abc import Mapping

from edge_sdk.aggregate.metrics import LOSS_ROUNDING, MAX_LOSS
from edge_sdk.errors import StateError
from edge_sdk.plan import Settings
from edge_server.admin.figures import evaluation
from edge_server.rounds.report import TOO_LARGE, shown_accuracy
from edge_server.storage.history import Figures


def choose_round(
    settings: Settings,
    evaluations: Mapping[int, Figures | None],
    asked: int | None,
    live: int,
    min_accuracy: float | None,
    max_loss: float | None,
) -> int:
    """The round that is asked for, or the latest; with a gate, the latest that has been evaluated.

    By itself the gate goes back one round at most, and never behind round `live`, which devices have now.
    """
    if asked is None and not max(evaluations):
        raise StateError("no round has been committed yet, so there is nothing to release")
    if min_accuracy is None and max_loss is None:
        return max(evaluations) if asked is None else asked
    if not settings.training.holdout:
        raise StateError(
            "a gate needs examples that no device has trained on: "
            "serve a plan with --set holdout=0.1 from its first round, or drop the gate"
        )
    if asked is None:
        asked = max(evaluations)
        if not evaluations[asked] and evaluations.get(asked - 1) and asked > max(live, 1):
            asked -= 1
    if asked not in evaluations:
        return asked  # Loading it says which rounds have a checkpoint.
    if (figures := evaluation(evaluations, asked)) is None:
        raise StateError(
            f"round {asked} has not been evaluated yet: devices do that in the round after it, "
            "so keep them and the server running, or name another with --round"
        )
    if not figures["held_out"]:
        raise StateError(
            f"the evaluation of round {asked} is not known to be on held-out examples, so nothing is released: "
            "train another round, or drop the gate"
        )
    if min_accuracy is not None:
        _check_accuracy(figures, min_accuracy)
    if max_loss is not None:
        _check_loss(asked, evaluations[asked] or {}, max_loss)
    return asked


def _check_accuracy(figures: Figures, least: float) -> None:
    number, accuracy, interval = figures["round"], figures["accuracy"], figures["accuracy_interval"]
    if accuracy is None and interval:
        raise StateError(f"noise hides the accuracy of round {number}, so nothing is released: it needs more devices")
    if accuracy is None:
        raise StateError(f"no device measured an accuracy for round {number}, so nothing is released")
    if interval and not interval[0] >= least:
        raise StateError(
            f"round {number} has accuracy {shown_accuracy(figures)} under noise; a gate takes the interval's low end, "
            f"{interval[0]:.4f}, which is below {least:g}, so nothing is released"
        )
    if not accuracy >= least:
        raise StateError(f"round {number} has accuracy {accuracy:.4f}, below {least:g}, so nothing is released")


def _check_loss(number: int, report: Figures, most: float) -> None:
    loss = report["evaluation_loss"]
    if loss is None:
        raise StateError(
            f"no held-out loss is known for round {number}, as under any plan with noise: gate on accuracy"
        )
    # Release 0.1.0, whose reports have no intervals, did not count the devices whose loss was too large.
    if loss * (1 if "loss_interval" in report else report["contributors"]) >= MAX_LOSS:
        raise StateError(
            f"the held-out loss of round {number} is {TOO_LARGE}, so nothing is released: "
            "scale the targets or the loss, or drop the gate"
        )
    if not (highest := loss + LOSS_ROUNDING) <= most:
        raise StateError(
            f"round {number} has held-out loss up to {highest:.4g}, above {most:g}, so nothing is released"
        )
