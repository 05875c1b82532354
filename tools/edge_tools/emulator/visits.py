"""Devices' visits on the virtual clock: what the timelines of both schedules share."""

import heapq
import itertools
import math
import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial

from edge_sdk.device.outcome import Outcome
from edge_sdk.wire import messages as m
from edge_server.rounds import Close
from edge_server.rounds.base import BaseCoordinator
from edge_server.rounds.events import Event, HungUp, Requested, Response
from edge_server.rounds.publication import Publication
from edge_tools.emulator.device import EmulatedDevice, Transfer
from edge_tools.emulator.schemes import size

ENCODING_FLOPS = 400  # For each parameter: the arithmetic that would take as long.
_UNHEARD = -1  # The ticket of a request whose answer nobody waits for. Any other is its device's number.


class Visits(ABC):
    def __init__(self, coordinator: BaseCoordinator, rng: random.Random, now: float) -> None:
        self._coordinator, self._rng, self.now = coordinator, rng, now
        self.uploaded_bytes = self.downloaded_bytes = 0
        self._queue: list[tuple[float, bool, int, EmulatedDevice | None, Callable[[], object]]] = []
        self._order = itertools.count()
        self._present: dict[int, EmulatedDevice] = {}
        self._held: set[int] = set()
        self._close: Close | None = None
        self._attempt = b""

    @abstractmethod
    def _resume(self, device: EmulatedDevice, result: object) -> None:
        """Give a participant the result of its last effect, and start on its next."""

    def _act(self, until: float) -> bool:
        """Carry out the next action, and say whether one was due by then."""
        if not self._queue or self._queue[0][0] > until:
            return False
        self.now, _, _, device, action = heapq.heappop(self._queue)
        if device is None or self._present.get(device.number) is device:
            action()
        return True

    def _begin_visit(self, device: EmulatedDevice) -> None:
        self._present[device.number] = device
        self._after(device.traits.offline_at - self.now, device, partial(self._vanish, device))
        self._after(device.traits.unfit_at - self.now, device, partial(self._lose_conditions, device))
        self._resume(device, None)

    def _after(
        self, seconds: float, device: EmulatedDevice | None, action: Callable[[], object], first: bool = False
    ) -> None:
        """An action of a device is void once its visit is over."""
        if seconds < math.inf:
            heapq.heappush(self._queue, (self.now + max(seconds, 0), not first, next(self._order), device, action))

    def _tell(self, *events: Event) -> None:
        for effect in self._coordinator.handle(self.now, *events):
            if isinstance(effect, Close):
                self._close = effect
            elif effect.ticket in self._present:
                self._hear(self._present[effect.ticket], effect)

    def _hear(self, device: EmulatedDevice, response: Response) -> None:
        if device.number in self._held:
            self._held.remove(device.number)
            self._resume(device, response.reply)
        elif isinstance(response.reply, m.Dismissed):  # The answer to a heartbeat calls the work off.
            self._part(device, Outcome.dismissed(response.reply))

    def _download(self, device: EmulatedDevice, messages: int) -> Publication:
        """Start on the model that a device has just been assigned. It may drop out before any of its `messages`."""
        traits, publication = device.traits, self._coordinator.publication
        assert publication
        self._attempt = publication.announcement.context.attempt
        if self._rng.random() < traits.dropout:
            device.messages_left = min(device.messages_left, self._rng.randrange(messages))
        received = len(publication.model) + size(publication.announcement.assignment)
        self.downloaded_bytes += received
        device.transfer = download = Transfer("download", received, self.now + traits.latency, traits.download)
        device.selected = True
        device.due = download.end + device.delay + device.training.seconds + traits.latency

        def fetched() -> None:
            if progress := device.progress(self.now):
                self._tell(*progress)
            if not device.outcome:
                self._resume(device, publication.model)

        self._after(download.end - self.now, device, fetched)
        return publication

    def _work(self, device: EmulatedDevice, seconds: float, step: object) -> None:
        """`step` is None if the device refuses to go on. A dropout vanishes at some point on the way."""
        if step is None:
            self._after(0, device, partial(self._leave, device, "failed"))
        elif device.messages_left:
            self._after(seconds, device, partial(self._resume, device, step))
        else:
            self._after(seconds * self._rng.random(), device, partial(self._vanish, device))

    def _working(self) -> list[EmulatedDevice]:
        return [device for number, device in self._present.items() if number not in self._held]

    def _beat(self, devices: Sequence[EmulatedDevice]) -> None:
        events: list[Event] = []
        for device in devices:
            events += *device.progress(self.now), Requested(device.key, m.Heartbeat(self._attempt), device.number)
        self._tell(*events)

    def _part(self, device: EmulatedDevice, outcome: Outcome) -> None:
        device.outcome = outcome
        self._present.pop(device.number, None)

    def _leave(self, device: EmulatedDevice, excuse: m.Excuse) -> None:
        self._part(device, Outcome.declined(excuse))
        self._tell(Requested(device.key, m.Leave(excuse), _UNHEARD))

    def _vanish(self, device: EmulatedDevice) -> None:
        self._part(device, Outcome("unreachable", 0.0))
        self._tell(HungUp(device.key, device.number))

    def _lose_conditions(self, device: EmulatedDevice) -> None:
        if not device.trained:  # Conditions stop only training.
            self._leave(device, "conditions")
