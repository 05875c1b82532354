"""One attempt at a round on the virtual clock. It carries out the effects of real participants and of the coordinator.

Invariants:
- What happens when depends on the seed and on sizes, never on a message's content or on the workers.
- The run's state is only read, so an attempt that loses a worker can be run again with the same result.
"""

import heapq
import itertools
import math
import random
from collections.abc import Callable, Sequence
from functools import partial

from edge_sdk.device.outcome import Outcome
from edge_sdk.device.participant import Compute, Fetch, Respond, Send
from edge_sdk.wire import messages as m
from edge_server.rounds import Close, Coordinator, Result
from edge_server.rounds.events import Event, HungUp, Requested, Response, Stored
from edge_server.strategies import Strategy
from edge_tools.emulator.backlog import Backlog
from edge_tools.emulator.device import EmulatedDevice, Transfer
from edge_tools.emulator.schemes import size

_ENCODING_FLOPS = 400  # For each parameter: the arithmetic that would take as long.
_UNHEARD = -1  # The ticket of a request whose answer nobody waits for. Any other is its device's number.


class Timeline:
    def __init__(self, coordinator: Coordinator, backlog: Backlog, rng: random.Random, now: float) -> None:
        self._coordinator, self._backlog, self._rng, self.now = coordinator, backlog, rng, now
        self.uploaded_bytes = self.downloaded_bytes = 0
        self._queue: list[tuple[float, bool, int, EmulatedDevice, Callable[[], object]]] = []
        self._order = itertools.count()
        self._present: dict[int, EmulatedDevice] = {}
        self._held: set[int] = set()
        self._check_ins: list[Requested] = []
        self._close: Close | None = None
        self._attempt, self._began, self._finished = b"", now, 0

    def run(self, arrivals: Sequence[Sequence[EmulatedDevice]], strategy: Strategy) -> Result | None:
        """Each group of `arrivals` checks in at one moment. Those who are not selected stand by until the end.

        None if so many go during the selection window that no attempt begins.
        """
        rounds = self._coordinator.manifest.settings.rounds
        period = min(rounds.silence, rounds.training_deadline, rounds.phase_deadline) / 2
        window_ends = self.now + rounds.selection_window + 1e-3
        for devices in arrivals:
            self._arrive(devices)
        tick = self.now + period if self._coordinator.publication else window_ends
        while not self._close:
            if self._queue and self._queue[0][0] <= tick:
                self.now, _, _, device, action = heapq.heappop(self._queue)
                if device.number in self._present:
                    action()
            else:
                self.now, tick = tick, tick + period
                self._beat(self._working())
                if not self._coordinator.publication:
                    return None
        self._backlog.flush()
        result = self._close.open(strategy)
        spares = [device for device in self._present.values() if not device.selected]
        self._tell(Stored(result), *(HungUp(device.key, device.number) for device in spares))
        self._beat(self._working())
        self._queue.clear()  # Its cycles would keep model-sized arrays until the garbage collector next runs.
        return result

    def _arrive(self, devices: Sequence[EmulatedDevice]) -> None:
        for device in devices:
            self._present[device.number] = device
            self._after(device.traits.offline_at - self.now, device, partial(self._vanish, device))
            self._after(device.traits.unfit_at - self.now, device, partial(self._lose_conditions, device))
            self._resume(device, None)
        check_ins, self._check_ins = self._check_ins, []
        self._tell(*check_ins)

    def _after(self, seconds: float, device: EmulatedDevice, action: Callable[[], object], first: bool = False) -> None:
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
        elif isinstance(response.reply, m.Hurry):
            is_training = device.messages_left and not device.trained
            if is_training and device.training.hurry(response.reply, self.now):
                self._train(device)

    def _resume(self, device: EmulatedDevice, result: object) -> None:
        """Give a participant the result of its last effect, and start on its next."""
        traits = device.traits
        match device.next_effect(result):
            case Outcome() as outcome:
                self._part(device, outcome)
            case Send(m.CheckIn() as request):
                self._held.add(device.number)
                self._check_ins.append(Requested(device.key, request, device.number))
            case Send(request):
                device.trained = True
                device.transfer = Transfer("upload", size(request), self.now + traits.latency, traits.upload)
                # Before others' work at the same moment, so that on an ideal fleet no more finish than are needed.
                self._after(device.transfer.end - self.now, device, partial(self._deliver, device, request), first=True)
            case Fetch(announcement):
                self._assign(device, announcement.assignment)
            case Compute():
                device.training.begin(self.now, device.delay)
                self._train(device)
            case Respond(instruction):
                self.downloaded_bytes += size(instruction)
                step, flops = self._backlog.respond(device, instruction)
                self._work(device, size(instruction) / traits.download + flops / traits.flops, step)

    def _assign(self, device: EmulatedDevice, assignment: m.Assignment) -> None:
        traits, publication = device.traits, self._coordinator.publication
        assert publication
        if not self._attempt:
            self._attempt, self._began = publication.announcement.context.attempt, self.now
        if self._rng.random() < traits.dropout:
            device.messages_left = min(device.messages_left, self._rng.randrange(self._backlog.scheme.messages))
        received = len(publication.model) + size(assignment)
        self.downloaded_bytes += received
        device.transfer = download = Transfer("download", received, self.now + traits.latency, traits.download)
        device.selected = True
        device.due = download.end + device.delay + device.training.seconds + traits.latency
        self._backlog.expect(device, publication)

        def fetched() -> None:
            if progress := device.progress(self.now):
                self._tell(*progress)
            if not device.outcome:
                self._resume(device, publication.model)

        self._after(download.end - self.now, device, fetched)

    def _train(self, device: EmulatedDevice) -> None:
        """Called again whenever its training is cut shorter. The earliest end counts."""
        if device.training.cut_at:
            self._backlog.start_again(device)
        encoding = _ENCODING_FLOPS * self._backlog.rules.ring.coordinates / device.traits.flops
        seconds, step = device.training.end - self.now + encoding, self._backlog.start(device)

        def trained() -> None:
            if not device.trained:
                self._resume(device, step)

        if device.messages_left:
            self._after(seconds, device, trained)
        else:
            self._work(device, seconds, step)

    def _work(self, device: EmulatedDevice, seconds: float, step: m.Step | None) -> None:
        """`step` is None if the device refuses to go on. A dropout vanishes at some point on the way."""
        if step is None:
            self._after(0, device, partial(self._leave, device, "failed"))
        elif device.messages_left:
            self._after(seconds, device, partial(self._resume, device, step))
        else:
            self._after(seconds * self._rng.random(), device, partial(self._vanish, device))

    def _deliver(self, device: EmulatedDevice, blank: m.Request) -> None:
        if not device.joined:  # No worker should train for a device that is too late.
            self._beat([device])
        if device.number in self._present and not self._close:
            self._finished += not device.joined
            if not device.joined and self._finished == self._coordinator.manifest.settings.rounds.cohort:
                self._watch_stragglers()
            message, length = self._backlog.message(device, blank), size(blank)
            self.uploaded_bytes += length
            device.messages_left -= 1
            self._held.add(device.number)
            self._tell(*device.progress(self.now), Requested(device.key, message, device.number, length))

    def _watch_stragglers(self) -> None:
        """Real devices send heartbeats more often than the ticks here, which matters once the sum could close."""
        period = self._coordinator.manifest.settings.heartbeat_after(self.now - self._began)
        for device in self._working():
            if device.selected:
                self._after(period / 2, device, partial(self._keep_beating, device, period))

    def _keep_beating(self, device: EmulatedDevice, period: float) -> None:
        if not device.joined:
            self._beat([device])
            self._after(period, device, partial(self._keep_beating, device, period))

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
