"""How much a transfer asks of a link at once, and how long it goes on trying. There is no I/O here."""

import random
import time

from edge_sdk.errors import NetworkError
from edge_sdk.wire.transfer import SLOWEST_RATE

SMALLEST_PIECE = 8 << 10
LARGEST_PIECE = 4 << 20
_GROWTH = 8
_MEMORY_SECONDS = 60.0
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 1.0
_LONGEST_RETRY_AFTER = 5.0
_LONGEST_TIMEOUT = 60.0


class Busy(NetworkError):
    """The server is there, and wants no request for `retry_after` seconds."""

    def __init__(self, reason: str, retry_after: float) -> None:
        super().__init__(reason)
        self.retry_after = retry_after


class PieceSize:
    """The size of the next piece in one direction: what the link has just carried in the wanted time.

    Only one piece is under way at once. So a transfer cannot fill a deep queue, behind which heartbeats would wait,
    and a piece that takes much longer than the last means a dead link. A pause never makes the next piece larger.
    """

    def __init__(self, first: int, most_after_pause: int) -> None:
        self._size, self._most_after_pause = first, most_after_pause
        self._measured_at = 0.0

    def next(self) -> int:
        if time.monotonic() - self._measured_at > _MEMORY_SECONDS:  # The device may be on another network by now.
            self._size = min(self._size, self._most_after_pause)
        return self._size

    def carried(self, count: int, seconds: float, wanted_seconds: float) -> None:
        fitting = int(count * min(wanted_seconds / max(seconds, 1e-6), _GROWTH))
        # A short last piece is mostly latency, so one that was in time never shrinks the next.
        self._set(max(fitting, self._size) if seconds <= wanted_seconds else fitting)

    def failed(self) -> None:
        self._set(SMALLEST_PIECE)

    def _set(self, size: int) -> None:
        self._size, self._measured_at = min(max(size, SMALLEST_PIECE), LARGEST_PIECE), time.monotonic()


class Retries:
    """The failures of one call since it last made progress. It gives up after both `tries` and `patience` seconds.

    A try that waits in vain may be behind its own piece, which is still moving through a queue. So such waiting uses
    no patience, for as long as that piece would take at the slowest rate.
    """

    def __init__(self, tries: int, patience: float) -> None:
        self._tries, self._patience = tries, patience
        self.progressed()

    def progressed(self) -> None:
        self._failures = self._queued = 0
        self._since = self._tried_at = time.monotonic()
        self._paused = 0.0

    def timeout(self, usual: float) -> float:
        """Quick tries find a new way round a dead one. Later tries wait longer, for a slow link or a busy server."""
        return max(usual, min(self._waited / 2, _LONGEST_TIMEOUT))

    def pause_after(self, error: NetworkError, under_way: int = 0) -> float | None:
        """Seconds until the next try, or None to give up. `under_way` is the size of the piece that failed."""
        self._failures += 1
        self._queued = max(self._queued, under_way)
        left = self._patience_left()
        if self._failures >= self._tries and left <= 0:
            return None
        if isinstance(error, Busy) and error.retry_after:
            if error.retry_after > max(left, _LONGEST_RETRY_AFTER):
                return None
            pause = error.retry_after
        elif self._failures == 1:  # The usual cause is an idle connection that the server has closed.
            pause = 0.0
        else:
            spacing = random.uniform(0.5, 1) * min(_FIRST_PAUSE * self._failures, _LONGEST_PAUSE)
            pause = max(self._tried_at + spacing - time.monotonic(), 0.0)
        self._paused += pause
        self._tried_at = time.monotonic() + pause
        return pause

    def _patience_left(self) -> float:
        if not self._patience:
            return 0.0
        perhaps_moving = min(self._waited - self._paused, self._queued / SLOWEST_RATE)
        return self._patience + perhaps_moving - self._waited

    @property
    def _waited(self) -> float:
        return time.monotonic() - self._since
