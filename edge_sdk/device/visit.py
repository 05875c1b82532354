"""One visit to the server. It runs in a thread of its own, at low priority, and any other thread can call it off."""

import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Literal, NoReturn

from edge_sdk.device.outcome import Excused
from edge_sdk.device.participant import Participant, Train
from edge_sdk.device.transport import Transport
from edge_sdk.errors import EdgefedError, ProtocolError, Refused
from edge_sdk.plan.manifest import Part
from edge_sdk.wire import messages as m
from edge_sdk.wire.transfer import heartbeat_period

NICENESS = 10

Stage = Literal["preparing", "waiting for a round", "training", "sending its update"]


def lower_priority() -> None:
    """Of the calling thread: down to `NICENESS`, and by no more than that."""
    if sys.platform in ("linux", "android"):  # Elsewhere, priority belongs to the host's whole process.
        with suppress(OSError):
            os.nice(min(max(NICENESS - os.nice(0), 0), NICENESS))


class Released(Exception):
    """The server has dismissed the device."""

    def __init__(self, farewell: m.Dismissed) -> None:
        self.farewell = farewell


class Visit:
    def __init__(self, transport: Transport) -> None:
        self.transport = transport
        self.stage: Stage = "preparing"
        self.round: int | None = None
        self.done = threading.Event()
        self.over = self.called_off = False
        self._endings: list[BaseException] = []
        self._attempt, self._period = b"", 0.0
        self._heard = 0.0
        self._downloaded = 0
        self._held = False
        self._beating: threading.Thread | None = None
        transport.reopen()

    def start(self, job: Callable[["Visit"], NoReturn]) -> None:
        threading.Thread(target=self._run, args=(job,), name="edgefed", daemon=True).start()

    def _run(self, job: Callable[["Visit"], NoReturn]) -> None:
        try:
            lower_priority()
            job(self)
        except BaseException as error:
            if not self.over:
                self._endings.append(error)
                self.over = True
        finally:
            self.done.set()

    def call_off(self, cause: Exception) -> None:
        if not self.over:
            self._endings.append(cause)
            self.over = self.called_off = True
            self.transport.abort()

    def take_ending(self) -> BaseException:
        """Every visit ends with an exception: its own, or the first cause for which it was called off.

        It is not kept, since its traceback holds the round's model and the examples.
        """
        return self._endings.pop(0)

    def checkpoint(self) -> None:
        if self.over:
            raise Excused("stopped")

    def call(self, request: m.Request) -> m.Reply:
        self._held = True  # A request that is arriving or being held shows life well enough.
        reply: m.Reply = self.transport.call(m.ROUND_PATH, request, m.Reply)
        self._held, self._heard = False, time.monotonic()
        if isinstance(reply, m.Dismissed):
            raise Released(reply)
        return reply

    def check_in(self, request: m.CheckIn) -> m.Reply:
        while isinstance(reply := self.call(request), m.Wait):
            pass
        return reply

    def take_part(self, participant: Participant, assignment: m.Assignment, train: Train) -> NoReturn:
        announcement, _ = participant.read(assignment)
        self.round, self.stage = announcement.round, "training"
        rounds = participant.manifest.settings.rounds
        self._attempt, self._period = announcement.attempt, heartbeat_period(rounds)
        # The device sits an outage out for as long as the server waits for it, which for a member is to the deadline.
        longest_deadline = max(rounds.training_deadline, rounds.phase_deadline)
        self.transport.patience = longest_deadline if rounds.members else min(rounds.silence, longest_deadline)
        steps = participant.take_part(assignment, self._fetch, train, os.urandom(32))
        try:
            request: m.Request = next(steps)
            self.stage = "sending its update"
            while True:
                reply = self.call(request)
                request = m.Poll(self._attempt) if isinstance(reply, m.Wait) else steps.send(reply)
        except StopIteration:
            raise ProtocolError("the server asked for more after this device's last message") from None
        finally:
            self.transport.patience = 0.0
            steps.close()

    def keep_alive(self) -> None:
        """Called often by the watching thread: sends a heartbeat when one is due, without waiting for its answer."""
        due = self._attempt and not self._held and time.monotonic() - self._heard >= self._period
        if due and not (self._beating and self._beating.is_alive()):
            self._heard = time.monotonic()
            self._beating = threading.Thread(target=self._beat, name="edgefed heartbeat", daemon=True)
            self._beating.start()

    def _beat(self) -> None:
        with suppress(EdgefedError):
            heartbeat = m.Heartbeat(self._attempt, self._downloaded)
            reply = self.transport.call(m.ROUND_PATH, heartbeat, m.Wait | m.Dismissed)
            if isinstance(reply, m.Dismissed) and self.stage == "training":
                self.call_off(Released(reply))

    def _count_downloaded(self, count: int) -> None:
        self._downloaded += count

    def _fetch(self, part: Part) -> bytes:
        try:
            return self.transport.download(part, self._count_downloaded)
        except Refused:
            self.call(m.Heartbeat(self._attempt))  # A model expires with its round.
            raise
