"""Whether the device may work now: on power, on an unmetered network, and idle."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass

import psutil

from edge_sdk.plan.settings import Conditions

_CELLULAR = ("wwan", "wwp", "ppp", "rmnet")
_BUSY_SHARE = 0.5
_SAMPLE_SECONDS = 0.2


@dataclass(frozen=True)
class Readings:
    powered: bool = True
    unmetered: bool = True
    idle: bool = True


Sensors = Callable[[], Readings]


def read_sensors() -> Readings:
    battery = psutil.sensors_battery()
    links = [name for name, link in psutil.net_if_stats().items() if link.isup and "loopback" not in link.flags]
    own = time.process_time()
    busy = psutil.cpu_percent(_SAMPLE_SECONDS) / 100
    busy -= (time.process_time() - own) / _SAMPLE_SECONDS / (os.cpu_count() or 1)
    return Readings(
        powered=battery is None or battery.power_plugged is not False,
        unmetered=not links or not all(name.startswith(_CELLULAR) for name in links),
        idle=busy < _BUSY_SHARE,
    )


def unmet(conditions: Conditions, readings: Readings) -> list[str]:
    problems = {
        "on battery": conditions.require_power and not readings.powered,
        "the network is metered": conditions.require_unmetered and not readings.unmetered,
        "the device is in use": conditions.require_idle and not readings.idle,
    }
    return [problem for problem, present in problems.items() if present]
