"""A real device: what an app or `edgefed join` calls. The calling thread watches the sensors while a visit works."""

import dataclasses
import logging
import os
import random
import threading
import time
import typing
import weakref
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import NoReturn, Self

from edge_sdk.device import consent
from edge_sdk.device.conditions import METERED, Policy, Sensors, stored_policy, unmet
from edge_sdk.device.enrolment import Enrolment, connect, enrol, read_plan, stored_enrolment
from edge_sdk.device.folder import ENROLMENT, POLICY, has_opted_out
from edge_sdk.device.membership import Membership
from edge_sdk.device.outcome import Excused, Outcome
from edge_sdk.device.pacing import Busy
from edge_sdk.device.pinning import WrongServer
from edge_sdk.device.store import ExampleStore
from edge_sdk.device.transport import CONNECTION_OVERHEAD, REQUEST_OVERHEAD, printable
from edge_sdk.device.visit import Released, Visit
from edge_sdk.device.workshop import Examples
from edge_sdk.errors import DataError, EdgefedError, InviteError, NetworkError, Refused, StateError
from edge_sdk.files import write_record
from edge_sdk.identity import Signer
from edge_sdk.plan.settings import Conditions
from edge_sdk.training.runner import Runner
from edge_sdk.wire import messages as m
from edge_sdk.wire.lines import Invite, from_line

log = logging.getLogger("edgefed.device")

_TICK = 0.2
_QUIET_TICKS = 5
_SENSE_SECONDS = 0.35
_LOBBY_SENSE_SECONDS = 2.0
_PARTING_SECONDS = 0.25
_LEAVE_SECONDS = 5.0
_NEWS_SECONDS = 1.0
_EXPIRY_SECONDS = 600.0
_CONDITIONS_RETRY = 15.0
_RETRY = 60.0
_MAX_RETRY = 86_400.0
_MAX_BACKOFF = 300.0


class Client:
    """Takes part in one plan's rounds. `stop`, `resume` and `forget` are for any thread, the rest for one at a time.

    `invite` may be None for a folder that is enrolled. `examples` is an `ExampleStore` (by default the folder's own),
    an `ExampleFile`, or one array for each of the model's inputs and targets. `policy` replaces the stored one.
    `ignore_conditions` waives the plan's conditions, never the owner's. A host with sensors or an ONNX runtime of its
    own passes `sensors` and `runner`, a function that makes an empty `Runner` for each plan.
    """

    def __init__(
        self,
        invite: str | None,
        state_dir: str | os.PathLike[str],
        examples: Examples | None = None,
        *,
        policy: Policy | None = None,
        ignore_conditions: bool = False,
        accept_exposure: bool = False,
        sensors: Sensors | None = None,
        runner: Callable[[], Runner] | None = None,
    ) -> None:
        self.folder = Path(state_dir).absolute()
        given = None if invite is None else from_line(invite, Invite)
        self._enrolment = stored_enrolment(self.folder, given)
        if not (known := self._enrolment.invite if self._enrolment else given):
            raise StateError(f"no device is enrolled in {state_dir}: give an invite")
        if not (self._enrolment or accept_exposure) and (exposure := known.terms.exposure):
            raise InviteError(f"under this invite {exposure}: accept that explicitly, with --accept-exposure")
        self.policy = policy or stored_policy(self.folder)
        self.examples = ExampleStore(self.folder) if examples is None else examples
        self._invite, self._signer = known, Signer(self._enrolment.secret) if self._enrolment else Signer()
        self._transport = connect(known, self._signer.secret)
        self._moved = self._enrolment != stored_enrolment(self.folder)
        self._ignore_conditions, self._sensors, self._runner = ignore_conditions, sensors, runner
        self._member: Membership | None = None
        self._visit: Visit | None = None
        self._stopped = False
        self._failures = self._ticks_waited = 0
        self._next_expiry = 0.0

    @property
    def enrolled(self) -> bool:
        return self._enrolment is not None

    def enrol(self) -> None:
        """Enrol now, whatever the conditions, and raise if that fails. Otherwise the first visit does it.

        For an enrolled device, it keeps the invite's new address once the server has answered there.
        """
        if self._enrolment and not self._moved:
            return
        try:
            self._check_will()
            if self._enrolment is None:
                self._enrol()
                with suppress(NetworkError):  # A call makes the enrolment final, and the first visit may be far off.
                    self._transport.call(m.RELEASE_PATH, m.ReleaseQuery(0), m.ReleaseReply)
            else:
                self._transport.call(m.RELEASE_PATH, m.ReleaseQuery(0), m.ReleaseReply)
                write_record(self.folder / ENROLMENT, self._enrolment)
        except Excused as excused:
            raise InviteError(str(self._explain(excused))) from None

    def run_once(self) -> Outcome:
        """Visit the server if conditions allow, and take part in a round if one wants this device.

        It raises only what waiting cannot mend: `InviteError` for an invite or device that the server does not accept
        or when either needs an upgrade, and `StateError` for a folder that is in use or whose ledger is damaged.
        """
        transport = self._transport
        sent, received, earlier = transport.sent, transport.received, self._visit
        try:
            self._go()
        except Released as released:
            farewell = released.farewell
            delay = farewell.retry_after if 0 <= farewell.retry_after <= _MAX_RETRY else _MAX_RETRY
            outcome = Outcome(farewell.reason, delay, printable(farewell.detail))
        except (Excused, EdgefedError, OSError, MemoryError) as error:
            outcome = self._explain(error)
        visit = self._visit if self._visit is not earlier else None
        if visit and self._member:
            self._leave(visit, outcome)
        self._failures = self._failures + 1 if outcome.status in ("unreachable", "failed") else 0
        outcome = dataclasses.replace(
            outcome,
            round=visit.round if visit else None,
            upload_bytes=transport.sent - sent,
            download_bytes=transport.received - received,
        )
        if member := self._member:
            member.count_traffic()
            member.journal.conclude(outcome, member.rows)
            if outcome.status in ("conditions", "opted_out") or outcome.retry_after > _MAX_BACKOFF:
                member.rest()
        return outcome

    def run(self, *, stay: bool = False) -> Iterator[Outcome]:
        """Each visit's outcome, with the right wait between them, until one is final or `stop` is called.

        With `stay` it outlasts the end of training, in case the operator adds rounds.
        """
        if self._enrolment and not has_opted_out(self.folder):
            self._sleep(self._open(self._enrolment).journal.entry.pause)
        while True:
            yield (outcome := self.run_once())
            if outcome.status in ("stopped", "opted_out") or (outcome.final and not stay):
                return
            self._sleep(outcome.retry_after)

    def stop(self) -> None:
        """End training, waiting and held requests within a second, and do nothing more until `resume`."""
        self._stopped = True  # A plain flag, so that a signal handler may set it.

    def resume(self) -> None:
        self._stopped = False

    def forget(self) -> None:
        """Opt out, and erase the examples and all that was learnt from them. The privacy ledger stays."""
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        consent.forget(self.folder)
        if isinstance(self.examples, ExampleStore):
            self.examples.erase()

    def opt_in(self) -> None:
        consent.opt_in(self.folder)

    def close(self) -> None:
        """Let go of the state folder."""
        self._transport.close()
        if self._member:
            if self._visit and self._visit.round:
                self._visit.done.wait(_RETRY)  # A batch that was called off must not outlive the lock.
            self._member.close()
        self._member = self._visit = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _go(self) -> NoReturn:
        self._check_will()
        while self._visit and not self._visit.done.wait(_TICK):
            self._check_will()
        if self._enrolment is None:
            self._enrol()
        assert self._enrolment
        member = self._open(self._enrolment)
        self._expire()
        self._vet()
        self._watch(partial(member.attend, source=self.examples, runner=self._runner, vet=self._vet))

    def _enrol(self) -> None:
        """The folder is made only once the server has accepted the invite and its plan has been read."""
        try:
            self._watch(self._ask_to_enrol)
        except _Accepted as accepted:
            enrolment, offer = accepted.args
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        member = Membership(self.folder, enrolment, self.policy, self._transport)
        if (self.folder / ENROLMENT).exists():
            raise StateError(f"another edgefed process has just enrolled in {self.folder}")
        write_record(self.folder / ENROLMENT, enrolment)
        self._enrolment = enrolment
        self._settle(member)
        if offer:
            member.adopt(offer)

    def _ask_to_enrol(self, visit: Visit) -> NoReturn:
        enrolment, offer = enrol(visit.transport, self._invite, self._signer)
        if offer:
            read_plan(offer, self._invite.publisher)
        raise _Accepted(enrolment, offer)

    def _open(self, enrolment: Enrolment) -> Membership:
        return self._member or self._settle(Membership(self.folder, enrolment, self.policy, self._transport))

    def _settle(self, member: Membership) -> Membership:
        if self.policy != stored_policy(self.folder):
            write_record(self.folder / POLICY, self.policy)
        if isinstance(self.examples, ExampleStore) and self.examples.folder != self.folder:
            member.journal.note(member.journal.entry.activity, store=str(self.examples.folder))
        self._member = member
        weakref.finalize(self, member.lock.close)  # For a client that is dropped without `close`.
        return member

    def _watch(self, job: Callable[[Visit], NoReturn]) -> NoReturn:
        """Run a visit, call it off as soon as it should not go on, and raise what ended it."""
        self._visit = visit = Visit(self._transport)
        started = sensed = time.monotonic()
        visit.start(job)
        try:
            while not (visit.done.wait(_TICK) or visit.over):
                visit.keep_alive()
                self._check_will()
                period = _LOBBY_SENSE_SECONDS if visit.stage == "waiting for a round" else _SENSE_SECONDS
                if (now := time.monotonic()) - sensed >= period:
                    sensed = now
                    self._check_conditions(finishing=visit.stage == "sending its update")
                if self._member and now - started >= _NEWS_SECONDS:
                    self._report(self._member, visit)
        except Excused as excused:
            visit.call_off(excused)
        except BaseException:
            visit.call_off(Excused("stopped"))
            raise
        visit.done.wait(_PARTING_SECONDS)
        raise visit.take_ending()

    def _report(self, member: Membership, visit: Visit) -> None:
        activity = f"round {visit.round}: {visit.stage}" if visit.round else visit.stage
        if visit.stage == "waiting for a round" and member.journal.entry.activity.startswith("too few"):
            activity = member.journal.entry.activity
        if visit.stage == "waiting for a round":
            self._ticks_waited += 1
            if self._ticks_waited == _QUIET_TICKS:
                log.info("connected; waiting for a round, which starts when enough devices are ready")
        member.count_traffic()
        member.journal.note(activity, pause=0.0)

    def _check_will(self) -> None:
        if self._stopped or has_opted_out(self.folder):
            raise Excused("stopped")

    def _vet(self) -> None:
        self._check_conditions()
        if self._member:
            self._member.check_allowance()

    def _check_conditions(self, *, finishing: bool = False) -> None:
        """Once training is done, leaving would waste it and save little, so only a metered network stops the rest."""
        rules: list[Conditions] = [self.policy] if self.policy.has_conditions else []
        if self._member and (participant := self._member.participant) and not self._ignore_conditions:
            rules.append(participant.manifest.settings.conditions)
        if not (rules and self._member):
            return
        if self._sensors is None:
            from edge_sdk.device.sensors import SystemSensors  # It needs psutil, which a host may lack.

            self._sensors = SystemSensors(self.folder)
        readings, local = self._sensors(), time.localtime()
        found = (problem for asked in rules for problem in unmet(asked, readings, 60 * local.tm_hour + local.tm_min))
        if problems := [problem for problem in dict.fromkeys(found) if problem == METERED or not finishing]:
            raise Excused("conditions", ", ".join(problems))

    def _explain(self, error: Exception) -> Outcome:
        if isinstance(error, Excused):
            if error.reason == "stopped" and has_opted_out(self.folder):
                return Outcome("opted_out", _MAX_RETRY)
            retry = {"conditions": _CONDITIONS_RETRY, "stopped": 0.0}.get(error.reason, _RETRY)
            return Outcome(error.reason, retry, error.detail)
        if isinstance(error, DataError):
            return Outcome("bad_examples", _RETRY, str(error))
        backoff = random.uniform(0.5, 1) * min(2.0 ** min(self._failures, 10), _MAX_BACKOFF)
        if isinstance(error, NetworkError) or (isinstance(error, WrongServer) and self._member and not self._moved):
            return Outcome("unreachable", backoff + (error.retry_after if isinstance(error, Busy) else 0), str(error))
        if isinstance(error, InviteError) or (isinstance(error, StateError) and not self._member):
            raise error
        if isinstance(error, Refused) and error.status in (401, 403):
            raise InviteError(str(error)) from None
        cause = error.strerror if isinstance(error, OSError) else None
        return Outcome("failed", backoff, cause or str(error) or "out of memory")

    def _leave(self, visit: Visit, outcome: Outcome) -> None:
        """Tell the server why the device goes, so that no round waits for it, without keeping the caller long."""
        assert self._enrolment
        if self._moved and self._transport.received and outcome.status != "unreachable":
            with suppress(OSError):
                write_record(self.folder / ENROLMENT, self._enrolment)
                self._moved = False
        excuse = "stopped" if outcome.status == "opted_out" else outcome.status
        if excuse in typing.get_args(m.Excuse):
            farewell = threading.Thread(
                target=_say, args=(self._enrolment, m.Leave(typing.cast(m.Excuse, excuse))), daemon=True
            )
            self._transport.overhead += CONNECTION_OVERHEAD + REQUEST_OVERHEAD
            farewell.start()
            farewell.join(_PARTING_SECONDS if visit.called_off else _LEAVE_SECONDS)

    def _sleep(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0 and not (self._stopped or has_opted_out(self.folder)):
            time.sleep(min(left, _TICK))
            self._expire()

    def _expire(self) -> None:
        if isinstance(self.examples, ExampleStore) and time.monotonic() >= self._next_expiry:
            self._next_expiry = time.monotonic() + _EXPIRY_SECONDS
            with suppress(StateError, OSError):  # Reading passes over what has expired, and names any damage.
                self.examples.expire()


class _Accepted(Exception):
    """Ends the visit that enrols, with the enrolment and the server's offer."""


def _say(enrolment: Enrolment, leave: m.Leave) -> None:
    with suppress(EdgefedError), closing(enrolment.connect(timeout=_LEAVE_SECONDS, tries=1)) as transport:
        transport.call(m.ROUND_PATH, leave, m.Dismissed)
