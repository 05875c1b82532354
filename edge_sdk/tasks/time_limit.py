"""How long a device may go on with a task, so that what it has done is in time for the sum."""

import math
import time
from collections.abc import Callable

from edge_sdk.wire.messages import Hurry

_MORE_TIME = {
    "deadline": "the round's deadline was near; a longer training_deadline in the plan gives it more time",
    "spares": "faster devices were waiting; over_selection=1 in the plan gives it all of training_deadline",
}


class TimeLimit:
    """There is none until the server says `Hurry`. One thread works, and any other may `shorten` the limit.

    Whether it cut the work short stays on the device. The server sees when the device finishes, as it always does.
    """

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._last_asked: float | None = None
        self.hurry: Hurry | None = None
        self.end = math.inf
        self.reached = self.cut_evaluation = False
        self.usual_rows: int | None = None
        """How many rows the device's last training had time for, if not all. Evaluating more would leave it none."""

    def shorten(self, hurry: Hurry) -> None:
        end = self._clock() + hurry.seconds
        if end < self.end:
            self.hurry, self.end = hurry, end

    def start(self) -> None:
        """A limit that came while the model was still on its way counts from now, unless it is the deadline."""
        if self.hurry and self.hurry.cause == "spares":
            self.end = self._clock() + self.hurry.seconds

    def allows_batch(self) -> bool:
        """Ask before each batch. The first is always allowed, and a later one if it should end in time."""
        now, last_asked = self._clock(), self._last_asked
        self._last_asked = now
        if last_asked is not None and now + (now - last_asked) > self.end:
            self.reached = True
        return not self.reached

    @property
    def explanation(self) -> str:
        """Why it was reached, and the setting that changes that."""
        return _MORE_TIME[self.hurry.cause] if self.hurry else ""
