"""An emulated device during one attempt: a real participant, and what the timeline knows of it."""

import math
from dataclasses import dataclass

from edge_sdk.device.outcome import Outcome
from edge_sdk.device.participant import Participant, Persist, Prepare
from edge_server.rounds.deadline import Direction
from edge_server.rounds.events import Transferred
from edge_tools.emulator.fleet.availability import Traits
from edge_tools.emulator.training_time import TrainingTime


@dataclass(frozen=True)
class Transfer:
    direction: Direction
    size: int
    start: float
    rate: float

    @property
    def end(self) -> float:
        return self.start + self.size / self.rate


class EmulatedDevice:
    def __init__(
        self, number: int, participant: Participant, traits: Traits, training_flops: float, batches: int
    ) -> None:
        self.number, self.participant, self.traits = number, participant, traits
        self.key, self._effects = participant.identity.signer.public, participant.visit()
        self.delay, self.messages_left = 0.0, math.inf
        self.selected = self.trained = self.joined = self.counted = False
        self.due = math.inf
        """About when its first message will arrive."""
        self.transfer: Transfer | None = None
        self.training = TrainingTime(training_flops / traits.flops, batches)
        self.local = b""
        self.outcome: Outcome | None = None

    def next_effect(self, result: object) -> object:
        """The participant's next effect that takes time, or its outcome. It has its plan, and needs no disk."""
        try:
            effect = self._effects.send(result)
            while isinstance(effect, Prepare | Persist):
                effect = self._effects.send(None)
        except StopIteration as end:
            return end.value
        return effect

    def progress(self, now: float) -> list[Transferred]:
        """What the server would have noticed of a transfer that takes time."""
        transfer = self.transfer
        if transfer is None or not transfer.start < min(now, transfer.end):
            return []
        position = min(round((now - transfer.start) * transfer.rate), transfer.size)
        self.transfer = transfer if position < transfer.size else None
        return [Transferred(self.key, transfer.direction, position)]

    def fate(self, contributors: frozenset[bytes]) -> str:
        """One of `FATES`, for a selected device once the attempt is over."""
        assert self.outcome
        if self.key in contributors:
            return "contributed"
        if self.counted or (self.joined and self.outcome.status == "abandoned"):
            return "abandoned"
        return "dropped" if self.outcome.excuse or self.outcome.status == "unreachable" else "late"
