"""A phase's deadline, whose clock stops for a device while its transfer moves."""

from dataclasses import dataclass, field
from typing import Literal

from edge_sdk.wire.transfer import SLOWEST_RATE

Direction = Literal["download", "upload"]


@dataclass
class _Credit:
    covered_until: float
    seconds: float = 0.0
    furthest: dict[Direction, int] = field(default_factory=dict)


class Deadline:
    """Each new byte gives its device back the time that it takes at `SLOWEST_RATE`.

    Only time that has passed comes back, and none from more than `longest_gap` ago. So a fast start buys no idling
    later, bytes that are sent twice buy nothing, and no device gains more than its transfers take at that rate.
    """

    def __init__(self, now: float, seconds: float, longest_gap: float) -> None:
        self._began, self._due, self._longest_gap = now, now + seconds, longest_gap
        self._credits: dict[bytes, _Credit] = {}

    def moved(self, device: bytes, direction: Direction, position: int, now: float) -> None:
        """The device's transfer has reached byte `position`."""
        credit = self._credits.setdefault(device, _Credit(self._began))
        new_bytes = position - credit.furthest.get(direction, 0)
        if new_bytes > 0:
            credit.furthest[direction] = position
            start = max(credit.covered_until, now - self._longest_gap)
            credit.covered_until = min(start + new_bytes / SLOWEST_RATE, now)
            credit.seconds += credit.covered_until - start

    def passed(self, now: float) -> bool:
        """Whether it has passed for a device that has moved nothing."""
        return now >= self._due

    def left(self, device: bytes, now: float) -> float:
        return self._due + self._extension(device) - now

    def missed_by(self, devices: set[bytes], now: float) -> list[bytes]:
        if not self.passed(now):
            return []
        return [device for device in devices if now >= self._due + self._extension(device)]

    def _extension(self, device: bytes) -> float:
        return self._credits[device].seconds if device in self._credits else 0.0
