"""One device's training on the virtual clock, which a real `TimeLimit` may cut short."""

import math
from dataclasses import dataclass

from edge_sdk.tasks.time_limit import TimeLimit
from edge_sdk.wire.messages import Hurry


@dataclass
class _Clock:
    now: float = 0.0

    def __call__(self) -> float:
        return self.now


class TrainingTime:
    """`seconds` and `batches` are those of all of its training."""

    def __init__(self, seconds: float, batches: int) -> None:
        self.seconds, self._batches = seconds, batches
        self._start, self._clock = math.inf, _Clock()
        self._limit = TimeLimit(self._clock)
        self.cut_at: int | None = None
        """After how many batches it stops, if not after all."""

    @property
    def end(self) -> float:
        share = 1.0 if self.cut_at is None else self.cut_at / self._batches
        return self._start + share * self.seconds

    def begin(self, now: float, delay: float) -> None:
        self._start, self._clock.now = now + delay, now
        self._limit.start()
        self._cut(now)

    def hurry(self, hurry: Hurry, now: float) -> bool:
        """Returns whether it ends any sooner for that."""
        self._clock.now = now
        self._limit.shorten(hurry)
        return self._cut(now)

    def _cut(self, now: float) -> bool:
        """Stop where a real device would."""
        if not self.seconds or self._start == math.inf or self._limit.end >= self.end:
            return False
        batch_seconds = self.seconds / self._batches
        begun = math.ceil((now - self._start) / batch_seconds)
        batches = max(math.floor((self._limit.end - self._start) / batch_seconds), begun, 1)
        if sooner := batches < (self.cut_at or self._batches):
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
