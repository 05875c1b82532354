"""How a visit to the server ended. "Not now" is an outcome with a time to come back, never an exception."""

from dataclasses import dataclass
from typing import Literal

from edge_sdk.wire.messages import Excuse, Farewell

Status = Excuse | Farewell | Literal["unreachable", "opted_out"]

_MEANINGS: dict[Status, str] = {
    "contributed": "contributed",
    "abandoned": "the round was abandoned",
    "late": "not in this round's sum",
    "not_needed": "not needed now",
    "too_few": "too few devices for a round",
    "paused": "training is paused",
    "finished": "training is finished",
    "budget_spent": "this device's privacy budget is spent",
    "conditions": "waiting for better conditions",
    "no_examples": "there are no examples to train on",
    "bad_examples": "the examples do not fit the plan",
    "refused": "refused",
    "stopped": "stopped",
    "opted_out": "this device has opted out",
    "failed": "the round failed",
    "unreachable": "will try again",
}


@dataclass(frozen=True)
class Outcome:
    status: Status
    retry_after: float
    """Seconds until the next visit is worth making."""
    detail: str = ""
    round: int | None = None
    upload_bytes: int = 0
    download_bytes: int = 0

    @property
    def contributed(self) -> bool:
        return self.status == "contributed"

    @property
    def final(self) -> bool:
        """Whether no later visit can contribute."""
        return self.status in ("finished", "budget_spent", "opted_out")

    def __str__(self) -> str:
        parts = [f"round {self.round}" if self.round else "", _MEANINGS[self.status], self.detail]
        return ": ".join(part for part in parts if part)


class Excused(Exception):
    """Ends a visit early, from wherever the device finds that it cannot or will not go on."""

    def __init__(self, reason: Excuse, detail: str = "") -> None:
        super().__init__(detail or _MEANINGS[reason])
        self.reason, self.detail = reason, detail
