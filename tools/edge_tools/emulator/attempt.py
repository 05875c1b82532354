"""One attempt at a round on the virtual clock: when each message arrives, and who vanishes.

Invariants:
- What happens when depends on the seed and on sizes, never on a message's content or on the workers.
- Workers are called as late as possible, with all that is due: stragglers never train, and calls are few.
- The run's state is only read, so an attempt that loses a worker can be run again with the same result.
"""

import heapq
import itertools
import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from edge_sdk.arrays import Array
from edge_sdk.identity import Signer
from edge_sdk.secure_sum.rules import Rules
from edge_sdk.wire import messages as m
from edge_sdk.wire.codec import decode, encode
from edge_server.rounds import Coordinator
from edge_server.rounds.deadline import Direction
from edge_tools.emulator.conduct import Opened, Seen
from edge_tools.emulator.devices import Answer, Begin, Job, Payloads, Start
from edge_tools.emulator.fleet import Traits
from edge_tools.emulator.sums import Blanks, Summed, Sums, blank_upload, size
from edge_tools.emulator.workers import Workers

_PAIRWISE_MESSAGES = 5
# Work besides training, as the arithmetic that would take as long.
_ENCODING_FLOPS = 400  # For each parameter.
_MASKING_FLOPS = 20  # For each byte of each mask.
_NEIGHBOUR_FLOPS = 1e7  # For each neighbour in each phase: signatures and key agreement.

Event = Literal["send", "vanish", "leave"]


@dataclass(frozen=True)
class Transfer:
    direction: Direction
    size: int
    start: float
    end: float

    def position(self, now: float) -> int:
        return self.size if now >= self.end else int(self.size * (now - self.start) / (self.end - self.start))


@dataclass(eq=False)
class Visit:
    """One device that checks in."""

    device: int
    key: bytes
    signer: Signer
    traits: Traits
    training_flops: float
    uploads: int
    fate: str = ""
    """One of `FATES` once the attempt is over, or nothing for a device that was not selected."""
    uploaded: bool = False
    counted: bool = False
    local: bytes = b""
    messages_left: float = math.inf
    instruction: m.Instruction | None = None
    blank: m.Step | None = None
    real: m.Step | None = None
    transfers: list[Transfer] = field(default_factory=list)
    """Those whose end the coordinator has yet to hear of."""


class Attempt:
    def __init__(
        self,
        new_coordinator: Callable[[Callable[[Rules], Summed]], Coordinator],
        sums: Sums,
        workers: Workers,
        sizes: Array,
        wake: Callable[[Visit], tuple[Start, Payloads]],
        rng: random.Random,
        now: float,
        *,
        observed: bool,
    ) -> None:
        self._coordinator = new_coordinator(self._new_sum)
        self._sums, self._workers, self._sizes, self._wake, self._rng = sums, workers, sizes, wake, rng
        self._rounds, self._observed = sums.plan.settings.rounds, observed
        self._pairwise = sums.mode == "pairwise"
        self._exchanges_keys = self._pairwise and sums.masked
        self.now = now
        self.uploaded_bytes = self.downloaded_bytes = 0
        self._collectors: list[Summed] = []
        self._events: list[tuple[float, int, Event, Visit]] = []
        self._order = itertools.count()
        self._present: dict[Visit, Blanks] = {}
        self._waiting: dict[Visit, None] = {}
        self._jobs: list[Job] = []
        self._joined = 0
        self._uploads: dict[int, m.Upload] = {}

    def run(self, visits: Sequence[Visit]) -> Seen:
        """The first of `visits` check in for the round, and the rest stand by to replace those who go."""
        coordinator, rounds = self._coordinator, self._rounds
        self._by_key, self._by_device = {v.key: v for v in visits}, {v.device: v for v in visits}
        self._open(visits[: rounds.selected])
        spares, epoch = list(reversed(visits[rounds.selected :])), coordinator.epoch
        period = min(rounds.silence, rounds.training_deadline, rounds.phase_deadline) / 2
        tick = self.now + period
        while not coordinator.closing:
            if self._events and self._events[0][0] <= tick:
                self.now, _, event, visit = heapq.heappop(self._events)
                if visit in self._present and self._heartbeat(visit):
                    self._happen(event, visit)
            else:
                self.now, tick = tick, tick + period
                for visit in list(self._present):
                    self._heartbeat(visit)
                coordinator.advance(self.now)
                while spares and isinstance(self._check_in(spares[-1]), m.Assignment):
                    self._assign(spares.pop())
            while epoch != coordinator.epoch:
                epoch = coordinator.epoch
                for visit in list(self._waiting):
                    self._follow(visit, coordinator.handle(visit.key, self._poll, self.now))
        return self._close(visits)

    def _check_in(self, visit: Visit) -> m.Reply:
        return self._coordinator.handle(
            visit.key, m.CheckIn(self._coordinator.manifest.sha256, visit.uploads), self.now
        )

    def _open(self, visits: Sequence[Visit]) -> None:
        coordinator, opens = self._coordinator, self.now + self._rounds.selection_window
        while True:
            for visit in visits:
                self._check_in(visit)
            coordinator.advance(self.now)
            if coordinator.publication:
                break
            self.now += max(min(self._rounds.silence / 2, opens - self.now), 1e-3)
        self._publication = publication = coordinator.publication
        attempt, publisher = publication.announcement.attempt, self._sums.publisher.public
        self._poll, self._beat = m.Poll(attempt), m.Heartbeat(attempt)
        self._rules = publication.path.rules(b"", publisher)
        self._upload = blank_upload(self._rules, len(coordinator.settings.aggregation.shufflers))
        self._workers.begin(
            Begin(publication.assignment, publisher, self._sums.masked, self._observed), publication.model
        )
        for visit in visits:
            self._assign(visit)

    def _assign(self, visit: Visit) -> None:
        traits, model = visit.traits, len(self._publication.model)
        self._present[visit] = blanks = Blanks(self._rules, self._upload, self._pairwise)
        visit.fate, visit.blank = "late", blanks.first
        if self._rng.random() < traits.dropout:
            visit.messages_left = self._rng.randrange(_PAIRWISE_MESSAGES if self._pairwise else 1)
        if traits.offline_at < math.inf:
            self._schedule(traits.offline_at, "vanish", visit)
        if traits.unfit_at < math.inf:
            self._schedule(traits.unfit_at, "leave", visit)
        flops = visit.training_flops + _ENCODING_FLOPS * self._rules.ring.coordinates
        self._work(visit, model + size(self._publication.assignment), flops, trips=2)

    def _work(self, visit: Visit, received: int, flops: float, trips: int = 1) -> None:
        """The device downloads, computes and sends; a dropout vanishes at some point on the way."""
        traits = visit.traits
        self.downloaded_bytes += received
        waiting, sent = trips * traits.latency, size(visit.blank)
        downloading, uploading = received / traits.download, sent / traits.upload
        seconds = waiting + downloading + flops / traits.flops + uploading
        visit.transfers = [
            Transfer("download", received, self.now + waiting, self.now + waiting + downloading),
            Transfer("upload", sent, self.now + seconds - uploading, self.now + seconds),
        ]
        if visit.messages_left:
            self._schedule(self.now + seconds, "send", visit)
        else:
            self._schedule(self.now + seconds * self._rng.random(), "vanish", visit)

    def _schedule(self, time: float, event: Event, visit: Visit) -> None:
        heapq.heappush(self._events, (max(time, self.now), next(self._order), event, visit))

    def _report_transfers(self, visit: Visit) -> None:
        for transfer in visit.transfers:
            if transfer.start < self.now:
                self._coordinator.transferred(visit.key, transfer.direction, transfer.position(self.now), self.now)
        visit.transfers = [transfer for transfer in visit.transfers if transfer.end > self.now]

    def _heartbeat(self, visit: Visit) -> bool:
        self._report_transfers(visit)
        if isinstance(self._coordinator.handle(visit.key, self._beat, self.now), m.Dismissed):
            self._part(visit, "late")
        return visit in self._present and not self._coordinator.closing

    def _part(self, visit: Visit, fate: str, excuse: m.Excuse | None = None) -> None:
        visit.fate = fate
        del self._present[visit]
        self._waiting.pop(visit, None)
        if excuse:
            self._coordinator.handle(visit.key, m.Leave(excuse), self.now)
            self._coordinator.advance(self.now)

    def _happen(self, event: Event, visit: Visit) -> None:
        if event == "vanish":
            self._part(visit, "dropped")
        elif event == "send":
            self._send(visit)
        elif visit.instruction is None and visit not in self._waiting:  # Conditions stop only training.
            self._part(visit, "dropped", "conditions")

    def _send(self, visit: Visit) -> None:
        message, length = visit.blank, size(visit.blank)
        if isinstance(message, m.Upload):
            visit.uploaded = True
        elif self._exchanges_keys:
            if visit.real is None:
                self._jobs += [] if visit.instruction else self._next_to_join(visit)
                self._flush()
            message, visit.real = visit.real, None
        assert message
        self._joined += visit.instruction is None
        self.uploaded_bytes += length
        visit.messages_left -= 1
        self._waiting[visit] = None
        self._follow(visit, self._coordinator.handle(visit.key, message, self.now, length))

    def _next_to_join(self, visit: Visit) -> list[Job]:
        """This device, and those that are due to fill the cohort after it."""
        due = [
            other
            for _, _, event, other in sorted(self._events)
            if event == "send" and other in self._present and other.instruction is None and other.real is None
        ]
        return [Job(other.device) for other in [visit, *due][: max(self._rounds.cohort - self._joined, 1)]]

    def _follow(self, visit: Visit, reply: m.Reply) -> None:
        if isinstance(reply, m.Dismissed):
            self._part(visit, "late")
        elif isinstance(reply, m.Instruction):
            blanks = self._present[visit]
            del self._waiting[visit]
            visit.instruction, visit.blank = reply, blanks.answer(reply)
            if visit.blank is None:
                self._part(visit, "dropped", "refused")
                return
            flops = _NEIGHBOUR_FLOPS * blanks.neighbours
            if isinstance(visit.blank, m.Upload):
                flops += _MASKING_FLOPS * blanks.masks * len(visit.blank.vector)
            elif self._exchanges_keys and visit.messages_left:
                self._jobs.append(Job(visit.device, instruction=encode(reply)))
            self._work(visit, size(reply), flops)

    def _new_sum(self, rules: Rules) -> Summed:
        number, collector = len(self._collectors), self._sums.new(rules)

        def taken(key: bytes) -> None:
            visit = self._by_key[key]
            visit.counted = True
            instruction = encode(visit.instruction) if self._exchanges_keys else b""
            self._jobs.append(Job(visit.device, instruction=instruction, into=number))

        collector.taken = taken
        self._collectors.append(collector)
        return collector

    def _flush(self) -> None:
        jobs, self._jobs = self._jobs, []
        self._workers.run(jobs, self._sizes, lambda device: self._wake(self._by_device[device]), self._take)

    def _take(self, jobs: Sequence[Job], answer: Answer, sums: Payloads) -> None:
        for number, packed in zip(answer.sums, sums, strict=True):
            self._collectors[number].add_partial(bytes(packed))
        for job, encoded, local in zip(jobs, answer.messages, answer.local, strict=True):
            visit, message = self._by_device[job.device], decode(encoded, m.Step)
            visit.local = local or visit.local
            if job.into is None:
                visit.real = message
            else:
                self._collectors[job.into].add_fragments(visit.key, message)
                self._uploads[job.device] = message

    def _close(self, visits: Sequence[Visit]) -> Seen:
        self._flush()
        result = self._coordinator.close(self.now)
        self._coordinator.finish(result, self.now)
        for visit in visits:
            if visit.key in result.contributors:
                visit.fate = "contributed"
            elif visit.counted or visit in self._waiting:
                visit.fate = "abandoned"
        opened = tuple(
            Opened(tuple(sorted(self._by_key[key].device for key in one.contributors)), one.opened)
            for one in self._collectors
            if one.opened
        )
        seen = Seen(self._publication, self._uploads, opened, result)
        # Cycles would keep model-sized arrays until the garbage collector next runs.
        self._collectors.clear()
        del self._coordinator
        return seen
