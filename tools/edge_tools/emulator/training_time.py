"""One device's training on the virtual clock, which a real `TimeLimit` may cut short."""

import math
from dataclasses import dataclass

from edge_sdk.tasks.time_limit import TimeLimit


@dataclass
class TrainingTime:
    """`seconds` and `batches` are those of all of its training, which begins at `start`."""

    seconds: float
    batches: int
    start: float = math.inf
    cut_at: int | None = None
    """After how many batches it stops, if not after all."""

    @property
    def end(self) -> float:
        share = 1.0 if self.cut_at is None else self.cut_at / self.batches
        return self.start + share * self.seconds

    def fit_within(self, limit: TimeLimit, now: float) -> bool:
        """Stop where a real device would, and say whether that is any sooner."""
        if not self.seconds or self.start == math.inf or limit.end >= self.end:
            return False
        batch_seconds = self.seconds / self.batches
        begun = math.ceil((now - self.start) / batch_seconds)
        batches = max(math.floor((limit.end - self.start) / batch_seconds), begun, 1)
        if sooner := batches < (self.cut_at or self.batches):
            self.cut_at = batches
        return sooner


class BatchLimit(TimeLimit):
    """For the worker, which does that training later and at its own speed."""

    def __init__(self, batches: int) -> None:
        super().__init__()
        self._left = batches

    def allows_batch(self) -> bool:
        self._left -= 1
        self.reached = self._left < 0
        return not self.reached
