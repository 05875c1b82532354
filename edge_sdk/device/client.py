"""A real device: a `Participant` joined to the network, the disk and the sensors."""

import dataclasses
import os
import random
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from edge_sdk.arrays import Array
from edge_sdk.device import work
from edge_sdk.device.conditions import Sensors, read_sensors, unmet
from edge_sdk.device.enrolment import Enrolment, enrol, stored_enrolment
from edge_sdk.device.heartbeat import Heartbeat
from edge_sdk.device.ledger import Ledger
from edge_sdk.device.outcome import Excused, Outcome
from edge_sdk.device.participant import Participant, read_offer
from edge_sdk.device.parts import CachedParts
from edge_sdk.device.transport import Transport
from edge_sdk.errors import (
    DataError,
    EdgefedError,
    InviteError,
    NetworkError,
    PlanError,
    ProtocolError,
    Refused,
    WireError,
)
from edge_sdk.identity import Signer
from edge_sdk.plan import Plan
from edge_sdk.plan.manifest import Part
from edge_sdk.threads import single_threaded
from edge_sdk.training import Trainer
from edge_sdk.training.examples import check_examples
from edge_sdk.wire import messages as m
from edge_sdk.wire.lines import Invite, from_line

_RETRY = 60.0
_MAX_RETRY = 86_400.0
_MAX_BACKOFF = 300.0


class _Released(Exception):
    """The server has dismissed the device."""

    def __init__(self, farewell: m.Dismissed) -> None:
        self.farewell = farewell


class Client:
    """Takes part in one plan's rounds. `examples` holds one array for each of the model's inputs and targets."""

    def __init__(
        self,
        invite: str,
        state_dir: str | os.PathLike[str],
        examples: Any,
        *,
        ignore_conditions: bool = False,
        accept_exposure: bool = False,
        sensors: Sensors = read_sensors,
        threads: int = 1,
    ) -> None:
        self._invite, self._folder = from_line(invite, Invite), Path(state_dir)
        self._examples, self._threads = examples, threads
        self._sensors = None if ignore_conditions else sensors
        self._enrolment = stored_enrolment(self._folder, self._invite)
        if not (self._enrolment or accept_exposure) and (exposure := self._invite.terms.exposure):
            raise InviteError(f"under this invite {exposure}: accept that explicitly, with --accept-exposure")
        self._signer = Signer()
        self._transport: Transport | None = None
        self._participant: Participant | None = None
        self._trainer: Trainer | None = None
        self._round: int | None = None
        self._failures = 0

    @property
    def enrolled(self) -> bool:
        return self._enrolment is not None

    def run_once(self) -> Outcome:
        """Visit the server, and take part in a round if one wants this device.

        It raises only what waiting cannot mend: `InviteError` for an invite or device that the server does not accept.
        """
        self._round = None
        if self._transport:
            self._transport.sent = self._transport.received = 0
        try:
            self._enrolment = self._enrolment or enrol(self._folder, self._invite, self._signer)
            self._transport = self._transport or self._enrolment.connect()
            with single_threaded():
                self._visit(self._enrolment, self._transport)
        except _Released as released:
            farewell = released.farewell
            delay = farewell.retry_after if 0 <= farewell.retry_after <= _MAX_RETRY else _MAX_RETRY
            outcome = Outcome(farewell.reason, delay, "".join(filter(str.isprintable, farewell.detail)))
        except Excused as excused:
            outcome = self._leave(excused.reason, _RETRY, excused.detail)
        except DataError as error:
            outcome = self._leave("bad_examples", _RETRY, str(error))
        except NetworkError as error:
            outcome = Outcome("unreachable", self._backoff(), str(error))
        except (ProtocolError, WireError, PlanError, Refused) as error:
            if isinstance(error, Refused) and error.status in (401, 403):
                raise InviteError(str(error)) from None
            outcome = self._leave("failed", self._backoff(), str(error))
        self._failures = self._failures + 1 if outcome.status in ("unreachable", "failed") else 0
        sent, received = (self._transport.sent, self._transport.received) if self._transport else (0, 0)
        return dataclasses.replace(outcome, round=self._round, upload_bytes=sent, download_bytes=received)

    def close(self) -> None:
        if self._transport:
            self._transport.close()
        self._transport = self._participant = self._trainer = None

    def _backoff(self) -> float:
        return random.uniform(0.5, 1) * min(2.0 ** min(self._failures, 10), _MAX_BACKOFF)

    def _leave(self, reason: m.Excuse, retry_after: float, detail: str) -> Outcome:
        """Tell the server, so that no round waits for this device."""
        if self._transport and (self._round or reason != "conditions"):
            with suppress(EdgefedError):
                self._transport.call(m.ROUND_PATH, m.Leave(reason), m.Dismissed)
        return Outcome(reason, retry_after, detail)

    def _visit(self, enrolment: Enrolment, transport: Transport) -> None:
        offers = 0
        while True:
            participant, request = self._participant, m.CheckIn(b"")
            if participant:
                trainer, examples = self._prepare(participant, transport)
                request = participant.check_in()
            while isinstance(reply := _call(transport, request), m.Wait):
                self._check_conditions()
            if isinstance(reply, m.Assignment) and participant:
                self._take_part(participant, transport, reply, trainer, examples)
            offers += 1
            if not isinstance(reply, m.Offer) or offers > 2:
                raise ProtocolError(f"the server answered a check-in with {type(reply).__name__}")
            self._participant = self._trainer = None
            manifest = read_offer(reply, enrolment.invite.publisher)
            ledger = Ledger(self._folder / "ledger")
            self._participant = Participant(enrolment.identity, enrolment.invite.terms, ledger, manifest)

    def _prepare(self, participant: Participant, transport: Transport) -> tuple[Trainer, tuple[Array, ...]]:
        """Everything that could keep the device from working is settled before it takes a place in a round."""
        manifest = participant.manifest
        participant.check_budget()
        self._check_conditions()
        parts = CachedParts(manifest, self._folder / "parts", transport.download)
        given = self._examples.read(Plan(manifest, parts)) if hasattr(self._examples, "read") else self._examples
        examples = check_examples(manifest.model, given)
        if not len(examples[0]):
            raise Excused("no_examples")
        if self._trainer is None:
            self._trainer = work.blank_trainer(Plan(manifest, parts), self._threads)
        return self._trainer, examples

    def _check_conditions(self) -> None:
        if not (self._sensors and self._participant):
            return
        if problems := unmet(self._participant.manifest.settings.conditions, self._sensors()):
            raise Excused("conditions", ", ".join(problems))

    def _take_part(
        self,
        participant: Participant,
        transport: Transport,
        assignment: m.Assignment,
        trainer: Trainer,
        examples: tuple[Array, ...],
    ) -> None:
        announcement, _ = participant.read(assignment)
        self._round = announcement.round
        heartbeat = Heartbeat(transport, announcement.attempt, participant.manifest.settings.rounds.silence / 4)

        def checkpoint() -> bool:
            if heartbeat.dismissed:
                raise _Released(heartbeat.dismissed)
            return False

        def fetch(part: Part) -> bytes:
            try:
                return transport.download(part)
            except Refused:
                _call(transport, m.Heartbeat(announcement.attempt))  # A model expires with its round.
                raise

        train = partial(work.train, trainer, examples, checkpoint=checkpoint)
        steps = participant.take_part(assignment, fetch, train, os.urandom(32))
        try:
            request: m.Request = next(steps)
            while True:
                heartbeat.resting = not isinstance(request, m.Upload)
                reply = _call(transport, request)
                heartbeat.resting = False
                request = m.Poll(announcement.attempt) if isinstance(reply, m.Wait) else steps.send(reply)
        except StopIteration:
            raise ProtocolError("the server asked for more after this device's last message") from None
        finally:
            heartbeat.stop()
            steps.close()


def _call(transport: Transport, request: m.Request) -> m.Reply:
    reply: m.Reply = transport.call(m.ROUND_PATH, request, m.Reply)
    if isinstance(reply, m.Dismissed):
        raise _Released(reply)
    return reply
