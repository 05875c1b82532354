"""The synchronous schedule, for one attempt at a round: a cohort is selected, and the first to finish count.

Invariants:
- A selected device is in exactly one of `training` and `sums.of`, or has an entry in `gone`.
- Devices train first and join a sum afterwards, so slow training is never a dropout from a sum.
- A device that falls silent or misses the deadline is no longer awaited.
- Arriving bytes are a sign of life, and put their device's deadline off by a bounded time.
"""

from collections import Counter
from collections.abc import Collection

from edge_sdk.plan import Settings
from edge_sdk.wire import messages as m
from edge_server.rounds.deadline import Deadline, Direction
from edge_server.rounds.sums import Sums

LATE = "late"


class Schedule:
    """Decides when devices are admitted and sums close. This one is also the interface of the others."""

    def __init__(self, settings: Settings, sums: Sums, now: float) -> None:
        self._settings, self.sums, self.started = settings, sums, now
        self.seen: dict[bytes, float] = {}
        """When each selected device last gave a sign of life."""
        self.training: set[bytes] = set()
        self.gone: dict[bytes, str] = {}
        self.sent: Counter[bytes] = Counter()
        self._training_deadline = Deadline(now, settings.rounds.training_deadline, settings.rounds.silence)
        self._gathering = True

    @staticmethod
    def missing(settings: Settings, waiting: int, present: Collection[str]) -> str:
        """Whom the next round waits for, given how many devices wait and which members are among them."""
        return f"devices: {waiting} of the {settings.rounds.minimum} needed are here"

    @property
    def over(self) -> bool:
        return not self._gathering and not self.sums.running

    def has_room(self, now: float) -> bool:
        """There is room again when a selected device has gone."""
        taken = len(self.training) + len(self.sums.of)
        return self._gathering and taken < self._settings.rounds.selected and not self._training_deadline.passed(now)

    def admit(self, device: bytes, now: float) -> bool:
        if device in self.seen and device not in self.training:
            self.leave(device, "restarted")
            return False
        if device not in self.seen and not self.has_room(now):
            return False
        self.training.add(device)  # If it was there already, it never got its assignment, or has restarted.
        self.seen[device] = now
        return True

    def leave(self, device: bytes, reason: str) -> None:
        """A device has given up its part."""
        self.drop(device, reason)

    def drop(self, device: bytes, reason: str) -> None:
        if device in self.seen:
            self.gone.setdefault(device, reason)
            self.training.discard(device)
            if device in self.sums.of:
                self.sums.of[device].awaited.discard(device)

    def drop_silent(self, now: float) -> None:
        for device, seen in self.seen.items():
            if now - seen > self._settings.rounds.silence and device not in self.gone:
                self.drop(device, f"silent at {self.sums.of[device].phase if device in self.sums.of else 'training'}")

    def awaited(self, now: float) -> set[bytes]:
        """Whom the attempt cannot go on without."""
        if self._gathering:
            return self.training
        return {device for collector in self.sums.running for device in collector.awaited}

    def receive(self, device: bytes, message: m.Step) -> None:
        if device in self.training:
            self.sums.join(device, message)
            self.training.remove(device)
        else:
            self.sums.of[device].receive(device, message)

    def transferred(self, device: bytes, direction: Direction, position: int, now: float) -> None:
        if device not in self.seen or device in self.gone:
            return
        self.seen[device] = now
        if device in self.training:
            self._training_deadline.moved(device, direction, position, now)
        elif direction == "upload" and (deadline := self.sums.running.get(self.sums.of[device])):
            deadline.moved(device, direction, position, now)

    def instruction(self, device: bytes) -> m.Instruction | m.Dismissed | None:
        return self.sums.of[device].instruction(device) if device in self.sums.of else None

    def advance(self, now: float) -> bool:
        """End what can end, and say whether a waiting device might now have an answer."""
        changed = self._gathering and self._gather(now)
        for device, phase in list(self.sums.overdue(now)):
            self.drop(device, f"missed the deadline at {phase}")
        if changed := self.sums.advance(now) or changed:
            for collector in self.sums.running:
                collector.awaited -= self.gone.keys()
        return changed

    def _gather(self, now: float) -> bool:
        if len(self.sums.of) < self._settings.rounds.cohort:
            for device in self._training_deadline.missed_by(self.training, now):
                self.drop(device, "missed the deadline at training")
        self._gathering = self._waits_for_more(now)
        if not self._gathering:
            for device in list(self.training):
                self.drop(device, LATE)
            self.sums.seal(now)
            return True
        return self._group_is_full() and self.sums.seal(now)

    def _waits_for_more(self, now: float) -> bool:
        return len(self.sums.of) < self._settings.rounds.cohort and bool(self.training)

    def _group_is_full(self) -> bool:
        return self.sums.filling is not None and len(self.sums.filling.members) >= self._settings.group_size
