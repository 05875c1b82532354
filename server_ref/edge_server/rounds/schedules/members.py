"""The schedule of a cross-silo plan, which needs all of its named members.

They are never dropped for silence. Until all are there and have joined, each may start again.
"""

from collections.abc import Collection

from edge_sdk.plan import Settings
from edge_sdk.wire import messages as m
from edge_server.rounds.schedules.synchronous import Schedule
from edge_server.rounds.selection import Turns
from edge_server.rounds.sums import Sums


class NamedMembers(Schedule):
    def __init__(self, settings: Settings, sums: Sums, now: float, turns: Turns) -> None:
        super().__init__(settings, sums, now, turns)
        self._keys: dict[bytes, m.Keys] = {}

    @staticmethod
    def missing(settings: Settings, waiting: int, present: Collection[str]) -> str:
        return ", ".join(name for name in settings.rounds.members if name not in present) or "the next round"

    def admit(self, device: bytes, now: float) -> bool:
        self._start_again(device)
        return super().admit(device, now)

    def leave(self, device: bytes, reason: str) -> None:
        """A member can still come back in time."""
        self._start_again(device)
        if not self._gathering:
            self.drop(device, reason)

    def drop_silent(self, now: float) -> None:
        pass

    def awaited(self, now: float) -> set[bytes]:
        away = {member for member in self._keys if now - self.seen[member] > self._settings.rounds.silence}
        return super().awaited(now) | (away if self._gathering else set())

    def receive(self, device: bytes, message: m.Step) -> None:
        joining = device in self.training
        super().receive(device, message)
        if joining and isinstance(message, m.Keys):
            self._keys[device] = message

    def instruction(self, device: bytes) -> m.Instruction | m.Dismissed | None:
        if device in self.training:
            return m.Dismissed("late", 0.0, "this member's keys were withdrawn, so it must start the round again")
        return super().instruction(device)

    def _start_again(self, member: bytes) -> None:
        """A member that has restarted has lost its keys. Nobody else has seen them yet, so it can bring new ones."""
        if self._gathering and member not in self.gone and member in self._keys:
            del self._keys[member], self.sums.of[member]
            self._places.withdraw(member)
            self.training.add(member)
            self.sums.filling = None
            for other, keys in self._keys.items():
                self.sums.join(other, keys)

    def _waits_for_more(self, now: float) -> bool:
        overdue = self._training_deadline.passed(now) and not self.training
        return not self.gone and not overdue and bool(self.awaited(now))

    def _group_is_full(self) -> bool:
        return not self._keys and super()._group_is_full()
