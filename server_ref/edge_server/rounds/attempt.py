"""One attempt at a round: who is selected, which sum each has joined, and who is no longer waited for.

Invariants:
- A selected device is in exactly one of `training` and `_sum_of`, or has an entry in `gone`.
- Devices train first and join a sum afterwards, so slow training is never a dropout from a sum.
- A phase ends when nobody is awaited. A device that falls silent or misses the deadline is no longer awaited.
- Arriving bytes are a sign of life, and put their device's deadline off by a bounded time.
- A plan's named members are never dropped for silence. Until all are there and have joined, each may start again.
"""

import random
from collections import Counter
from collections.abc import Callable

from edge_sdk.plan import Settings
from edge_sdk.secure_sum.collector import Collector
from edge_sdk.secure_sum.rules import Abandoned
from edge_sdk.wire import messages as m
from edge_server.rounds.deadline import Deadline, Direction

LATE = "late"


class Attempt:
    def __init__(self, settings: Settings, new_sum: Callable[[], Collector], rng: random.Random, now: float) -> None:
        self._settings, self._new_sum, self._rng = settings, new_sum, rng
        self.started = now
        self.seen: dict[bytes, float] = {}
        self.training: set[bytes] = set()
        self.gone: dict[bytes, str] = {}
        self.sent: Counter[bytes] = Counter()
        self.sums: list[Collector] = []
        """Those that finished, and can be opened."""
        self.uploaded: set[bytes] = set()
        self.failure: str | None = None
        self._sum_of: dict[bytes, Collector] = {}
        self._filling: Collector | None = None
        self._deadlines: dict[Collector, Deadline] = {}
        self._training_deadline = Deadline(now, settings.rounds.training_deadline, settings.rounds.silence)
        self._gathering = True
        self._members = bool(settings.rounds.members)
        self._keys: dict[bytes, m.Keys] = {}

    @property
    def over(self) -> bool:
        return not self._gathering and not self._deadlines

    def admit(self, device: bytes, now: float) -> bool:
        """Select a device if there is room, which there is again when a selected one has gone."""
        self._start_again(device)
        if device in self.training:  # It never got its assignment, or has restarted.
            self.seen[device] = now
            return True
        if device in self.seen:
            self.leave(device, "restarted")
            return False
        if not self._gathering or self._training_deadline.passed(now):
            return False
        if len(self.training) + len(self._sum_of) >= self._settings.rounds.selected:
            return False
        self.training.add(device)
        self.seen[device] = now
        return True

    def _start_again(self, member: bytes) -> None:
        """A member that has restarted has lost its keys. Nobody else has seen them yet, so it can bring new ones."""
        if self._gathering and member not in self.gone and member in self._keys:
            del self._keys[member], self._sum_of[member]
            self.training.add(member)
            self._filling = self._new_sum()
            for other, keys in self._keys.items():
                self._filling.join(other, keys)
                self._sum_of[other] = self._filling

    def leave(self, device: bytes, reason: str) -> None:
        """A device has given up its part. A member can still come back in time."""
        self._start_again(device)
        if not (self._members and self._gathering):
            self.drop(device, reason)

    def awaited(self, now: float) -> set[bytes]:
        """Whom the attempt cannot go on without."""
        if self._gathering:
            return self.training | self._away(now)
        return {device for one in self._deadlines for device in one.awaited}

    def _away(self, now: float) -> set[bytes]:
        return {member for member in self._keys if now - self.seen[member] > self._settings.rounds.silence}

    def drop(self, device: bytes, reason: str) -> None:
        if device in self.seen:
            self.gone.setdefault(device, reason)
            self.training.discard(device)
            if device in self._sum_of:
                self._sum_of[device].awaited.discard(device)

    def receive(self, device: bytes, message: m.Step) -> None:
        if device in self.training:
            self._filling = self._filling or self._new_sum()
            self._filling.join(device, message)
            self.training.remove(device)
            self._sum_of[device] = self._filling
            if self._members and isinstance(message, m.Keys):
                self._keys[device] = message
        elif device in self._sum_of:
            self._sum_of[device].receive(device, message)

    def transferred(self, device: bytes, direction: Direction, position: int, now: float) -> None:
        if device not in self.seen or device in self.gone:
            return
        self.seen[device] = now
        if device in self.training:
            self._training_deadline.moved(device, direction, position, now)
        elif direction == "upload" and (deadline := self._deadlines.get(self._sum_of[device])):
            deadline.moved(device, direction, position, now)

    def instruction(self, device: bytes) -> m.Instruction | None:
        return self._sum_of[device].instruction(device) if device in self._sum_of else None

    def drop_silent(self, now: float) -> None:
        for device, seen in () if self._members else self.seen.items():
            if now - seen > self._settings.rounds.silence and device not in self.gone:
                self.drop(device, f"silent at {self._sum_of[device].phase if device in self._sum_of else 'training'}")

    def advance(self, now: float) -> bool:
        """End every phase that can end, and say whether any did."""
        rounds, due = self._settings.rounds, []
        if self._gathering:
            full = len(self._sum_of) >= rounds.cohort
            for device in () if full else self._training_deadline.missed_by(self.training, now):
                self.drop(device, "missed the deadline at training")
            overdue = self._training_deadline.passed(now) and not self.training
            waiting = (not self.gone and self.awaited(now)) if self._members else (not full and self.training)
            self._gathering = bool(waiting) and not overdue
            room = self._keys or (self._filling and len(self._filling.members) < self._settings.group_size)
            if self._filling and not (self._gathering and room):
                due.append(self._filling)
                self._filling = None
            if not self._gathering:
                for device in list(self.training):
                    self.drop(device, LATE)
                if not due and not self._deadlines:
                    return True
        for one, deadline in self._deadlines.items():
            for device in deadline.missed_by(one.awaited, now):
                self.drop(device, f"missed the deadline at {one.phase}")
            if not one.awaited:
                due.append(one)
        for one in due:
            self._next_phase(one, now)
        return bool(due)

    def _next_phase(self, one: Collector, now: float) -> None:
        self._deadlines.pop(one, None)
        self.uploaded |= one.contributors
        try:
            one.next_phase(self._rng)
        except Abandoned as error:
            self.failure = str(error)
            one.awaited.clear()
            return
        if one.finished:
            self.sums.append(one)
            return
        one.awaited -= self.gone.keys()
        self._deadlines[one] = Deadline(now, self._settings.rounds.phase_deadline, self._settings.rounds.silence)
