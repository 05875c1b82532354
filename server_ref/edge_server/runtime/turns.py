"""Which of a fleet's plans a device works for next.

All devices are sent to the plan that has waited longest, so that even a small fleet meets. A plan's turn ends with each
attempt, when it has all the devices that it needs, and when it has kept devices waiting in vain.
"""

import random
import time
from collections.abc import Collection, Iterable

from edge_server.rounds.selection import RETURNS_A_SECOND
from edge_server.runtime.supervisor import ServedPlan
from edge_server.storage.fleet import Device

_SHORTEST_REST, _LONGEST_REST = 2, 256
_REST_SHARE = 30


def plans_for(device: Device, plans: Iterable[ServedPlan]) -> list[ServedPlan]:
    """Its models and unfinished surveys, oldest first."""
    live = (plan for plan in plans if plan.head.current or not plan.finished)
    return sorted((plan for plan in live if plan.admits(device)), key=lambda plan: plan.head.added)


def wanting_work(plans: Iterable[ServedPlan]) -> list[ServedPlan]:
    return [plan for plan in plans if not (plan.finished or plan.head.state == "paused" or plan.held_up)]


def whose_turn(plans: list[ServedPlan], declined: Collection[bytes] = ()) -> ServedPlan | None:
    """If no plan has work that the device can do, it is the one that can best say why not."""
    wanting = wanting_work(plans)
    able = [plan for plan in wanting if plan.facts.manifest.sha256 not in declined]
    if able:
        return min(able, key=lambda plan: (_lacks_devices(plan), plan.head.turn))
    return min(wanting or plans, key=lambda plan: (plan.finished, not plan.head.trains), default=None)


def is_ready(plan: ServedPlan) -> bool:
    """Whether its rounds are likely to start, given the devices."""
    return plan.head.turn <= time.time() and not _lacks_devices(plan)


def _lacks_devices(plan: ServedPlan) -> bool:
    return plan.head.devices < plan.facts.manifest.fewest


def idle_rest(now: float, idle_seconds: float, devices: int) -> float:
    """When a device with nothing to do should ask again. All come back together, and less often as time passes."""
    period = _SHORTEST_REST
    while period < min(idle_seconds / _REST_SHARE, _LONGEST_REST):
        period *= 2
    return period - now % period + random.uniform(0, devices / RETURNS_A_SECOND)
