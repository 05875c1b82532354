"""Time on a device whose calendar cannot be trusted.

After a power cut, a Raspberry Pi starts in the past, and leaps forward when it finds a time server. The time since
boot does neither, so it measures whatever lies within one boot; the calendar only bridges from one boot to the next.
"""

import time
from dataclasses import dataclass
from functools import cache
from pathlib import Path

DAY = 86_400.0


@dataclass(frozen=True)
class Moment:
    boot: str
    uptime: float
    calendar: float

    def since(self, earlier: "Moment") -> float:
        """Seconds that have passed. A calendar that went back hides only the time with the power off."""
        if self.boot == earlier.boot:
            return max(self.uptime - earlier.uptime, 0.0)
        return max(self.calendar - earlier.calendar, self.uptime)


def now() -> Moment:
    """Where the system does not name its boots, the calendar stands in for the time since boot."""
    boot, calendar = _boot(), time.time()
    return Moment(boot, time.clock_gettime(time.CLOCK_BOOTTIME) if boot else calendar, calendar)


@cache
def _boot() -> str:
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        return ""
