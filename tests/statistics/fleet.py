"""A survey with real participants, masks and a coordinator that is restarted from its stored checkpoint at each sum."""

import os
from dataclasses import dataclass

from edge_sdk.device.participant import Compute, Fetch, Participant, Respond, Send
from edge_sdk.secure_sum.schemes import scheme_of
from edge_sdk.tasks.statistics.question import Question
from edge_sdk.tasks.statistics.task import StatisticsTask, Totals
from edge_sdk.wire import messages as m
from edge_server.rounds import Checkpoint, Close, coordinator_of
from edge_server.rounds.events import Orders, Requested, Response, Stored
from edge_server.rounds.survey.results import statistics_of
from edge_server.rounds.survey.state import SurveyState
from edge_server.storage import checkpoint_format
from tests.parties import PUBLISHER, SHUFFLER_LINES, SHUFFLERS, identity


@dataclass
class Opened:
    """A sum that the server was able to open."""

    devices: frozenset
    question: Question
    totals: Totals


class Fleet:
    """A device whose index is in `away` does nothing. `vanishes(index, message)` can put it there before it sends."""

    def __init__(self, plan, terms, data, vanishes=lambda index, message: False):
        self.manifest, self.data, self.vanishes = plan.manifest, data, vanishes
        self.devices = [Participant(identity(), terms) for _ in data]
        self.keys = [device.identity.signer.public for device in self.devices]
        shufflers = dict(zip(SHUFFLER_LINES, SHUFFLERS, strict=True))
        self.scheme = scheme_of(plan.settings, lambda line, batch: shufflers[line](batch))
        self.now, self.away, self.opened, self.outcomes = 0.0, set(), [], {}
        self._visits, self.abandoned = {}, []
        self.restart(Checkpoint.first(plan))

    def restart(self, checkpoint):
        stored = checkpoint_format.from_bytes(checkpoint_format.to_bytes(checkpoint, b""))
        self.coordinator = coordinator_of(self.manifest)(self.manifest, stored, PUBLISHER, self.scheme, os.urandom(32))
        self._handle(Orders(enrolled=len(self.devices)))

    @property
    def state(self):
        return SurveyState.of(self.manifest, self.coordinator.checkpoint)

    def run(self, seconds=400):
        """The statistics, or None if the survey is still waiting after this long."""
        end = self.now + seconds
        while self.now < end and not self.coordinator.finished:
            moved = [self._step(index) for index in range(len(self.devices))]
            self.now += 0.01 if any(moved) else 2
            self._handle()
        state = self.state
        return statistics_of(self.manifest, state.findings, state.totals) if state.findings.done else None

    def _step(self, index):
        if index in self.away:
            self._visits.pop(index, None)
            return False
        if index not in self._visits:
            self._visits[index] = self._visit(index)
        return next(self._visits[index])

    def _visit(self, index):
        """Yields after each request whether that got the device anywhere."""
        device = self.devices[index]
        while True:
            effects, result = device.visit(), None
            try:
                while True:
                    effect, result = effects.send(result), None
                    match effect:
                        case Send(request):
                            if self.vanishes(index, request):
                                self.away.add(index)
                                yield False
                            result = self._handle(Requested(self.keys[index], request, 0, 0, self.now))
                            yield not isinstance(result, m.Wait | m.Dismissed)
                        case Fetch(announcement):
                            result = self.coordinator.model(announcement.version.model.sha256)
                        case Compute(announcement, question):
                            task = StatisticsTask(device.manifest, announcement, question)
                            vector = task.run([self.data[index]], os.urandom(32))
                            steps = self.scheme.contribute(task.rules(PUBLISHER.public), device.identity, vector)
                            result = next(steps)
                        case Respond(instruction):
                            result = steps.send(instruction)
            except StopIteration as end:
                self.outcomes[index] = end.value
                yield False

    def _handle(self, *events):
        effects = self.coordinator.handle(self.now, *events)
        for close in (effect for effect in effects if isinstance(effect, Close)):
            self._store(close)
        return next((effect.reply for effect in effects if isinstance(effect, Response)), None)

    def _store(self, close):
        task, decode = close.publication.task, close.publication.task.decode

        def noting(total, count, stream):
            [collector], totals = close.sums, decode(total, count, stream)
            devices = frozenset(map(self.keys.index, collector.contributors))
            self.opened.append(Opened(devices, task.inquiry.question, totals))
            return totals

        task.decode = noting
        result = close.open(None)
        assert len(close.sums) <= (result.checkpoint is not None), "a sum that could be opened was put aside"
        self.abandoned += filter(None, [result.report.abandoned])
        self.coordinator.handle(self.now, Stored(result))
        if result.checkpoint:
            self.restart(result.checkpoint)
