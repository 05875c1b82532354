"""An enrolled device's state folder while a client holds it, and its errands to the server."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO, NoReturn

from edge_sdk.device import folder as names
from edge_sdk.device.conditions import Policy
from edge_sdk.device.enrolment import Enrolment, read_plan
from edge_sdk.device.journal import Journal
from edge_sdk.device.ledger import Ledger
from edge_sdk.device.outcome import Excused
from edge_sdk.device.pacing import SMALLEST_PIECE
from edge_sdk.device.participant import Participant
from edge_sdk.device.transport import CONNECTION_OVERHEAD, REQUEST_OVERHEAD, Transport
from edge_sdk.device.visit import Visit
from edge_sdk.device.workshop import Examples, Workshop
from edge_sdk.errors import DataError, EdgefedError, ProtocolError, Refused, StateError
from edge_sdk.files import PARTIAL_SUFFIX, lock_folder, read_record, write_record
from edge_sdk.plan.manifest import Manifest, Part
from edge_sdk.plan.model import FEDERATED
from edge_sdk.threads import single_threaded
from edge_sdk.training.runner import Runner
from edge_sdk.wire import messages as m

_OFFERS = 3
_BYTES_FOR_EACH_PEER = 500


class Membership:
    """Only one exists for a folder at a time, so its ledger in memory is the one on disk."""

    def __init__(self, folder: Path, enrolment: Enrolment, policy: Policy, transport: Transport) -> None:
        self.folder, self.enrolment, self.policy, self.transport = folder, enrolment, policy, transport
        self.lock = _lock(folder)
        for name in (names.ENROLMENT, names.LEDGER, names.POLICY, names.JOURNAL, names.OFFER, names.LOCAL):
            for leftover in folder.glob(f".{name}.*{PARTIAL_SUFFIX}"):
                names.shred(leftover)
        self.ledger, self.journal = Ledger(folder / names.LEDGER), Journal(folder)
        self.participant: Participant | None = None
        self._accepted: Manifest | None = None
        self._workshop: Workshop | None = None
        self.rows = self.journal.entry.rows
        self._counted = (0, 0, 0)
        with suppress(EdgefedError, Excused):  # The server will offer it again.
            if offer := read_record(folder / names.OFFER, m.Offer):
                self.adopt(offer, store=False)

    def adopt(self, offer: m.Offer, *, store: bool = True) -> None:
        """The plan is kept on disk, so that after a restart the device knows its conditions without the network."""
        manifest = read_plan(offer, self.enrolment.invite.publisher)
        if self._accepted and (objection := self.enrolment.invite.terms.objection_to_change(self._accepted, manifest)):
            raise Excused("refused", f"the plan is weaker than the terms of enrolment: {objection}")
        self.participant = self._workshop = None
        self.participant = Participant(self.enrolment.identity, self.enrolment.invite.terms, self.ledger, manifest)
        self._accepted = manifest
        self.transport.reconnect_within(manifest.settings.rounds.silence)
        if store:
            write_record(self.folder / names.OFFER, offer)

    def count_traffic(self) -> None:
        totals = self.transport.sent, self.transport.received, self.transport.overhead
        if totals != self._counted:
            self.journal.count(*(now - before for now, before in zip(totals, self._counted, strict=True)))
            self._counted = totals

    def check_allowance(self) -> None:
        """A round is begun only if all of it fits under the daily cap."""
        needed = _round_bytes(self.participant.manifest) if self.participant else CONNECTION_OVERHEAD
        if needed > self.policy.daily_mb * 1e6:
            raise Excused("conditions", f"a round takes {needed / 1e6:.3g} MB, and {self._cap} is less")
        self._allowance(needed)

    def rest(self) -> None:
        """Give back the trainer's memory and the connection, before a long wait."""
        self._workshop = None
        self.transport.close()

    def close(self) -> None:
        self.rest()
        self.count_traffic()
        self.journal.save()
        self.lock.close()

    def attend(
        self, visit: Visit, source: Examples, runner: Callable[[], Runner] | None, vet: Callable[[], None]
    ) -> NoReturn:
        """Everything that could keep the device from working is settled before it takes a place in a round.

        `vet` raises unless the device may work under a plan that it has just learnt.
        """
        self._visit = visit
        for _ in range(_OFFERS):
            visit.stage, participant = "preparing", self.participant
            if participant is None:
                reply = visit.check_in(m.CheckIn(b""))
            else:
                try:
                    participant.check_budget()
                    workshop = self._workshop = self._workshop or Workshop(
                        participant.manifest, self.folder, self._stream, self._checkpoint, self.policy.threads, runner
                    )
                    examples = workshop.prepare(source)
                    self.rows = len(examples[0])
                    self.check_allowance()
                except (Excused, DataError, Refused) as obstacle:
                    if isinstance(obstacle, Excused) and obstacle.reason in ("conditions", "stopped"):
                        raise
                    # A newer plan may not have this obstacle, and training may be over.
                    reply = visit.check_in(m.CheckIn(b""))
                    if isinstance(reply, m.Offer) and reply.manifest == participant.manifest.encoded:
                        raise
                else:
                    visit.stage = "waiting for a round"
                    reply = visit.check_in(participant.check_in())
                    if isinstance(reply, m.Assignment):
                        with single_threaded():
                            visit.take_part(participant, reply, partial(workshop.train, examples))
            if not isinstance(reply, m.Offer):
                raise ProtocolError(f"the server answered a check-in with {type(reply).__name__}")
            self.adopt(reply)
            vet()
        raise ProtocolError("the server keeps changing its plan")

    @property
    def _cap(self) -> str:
        return f"the daily cap of {self.policy.daily_mb:g} MB"

    def _checkpoint(self) -> None:
        self._visit.checkpoint()

    def _allowance(self, needed: int) -> int:
        """How many bytes may still travel today, if that is at least `needed`."""
        moved = self.transport.sent + self.transport.received + self.transport.overhead - sum(self._counted)
        left = int(self.policy.daily_mb * 1e6) - self.journal.today - moved
        if left < needed:
            raise Excused("conditions", f"{self._cap} is used up")
        return left

    def _stream(self, part: Part, start: int, write: Callable[[bytes], object]) -> None:
        """A part that is larger than the daily cap arrives over several days."""
        while start < part.size:
            room = self._allowance(2 * CONNECTION_OVERHEAD) - CONNECTION_OVERHEAD
            stop = min(part.size, start + room * SMALLEST_PIECE // (SMALLEST_PIECE + REQUEST_OVERHEAD))
            self.transport.stream(part, start, write, stop)
            start = stop


def _lock(folder: Path) -> IO[bytes]:
    """`edgefed status` holds the lock for an instant, to see whether it is free."""
    with suppress(StateError):
        return lock_folder(folder)
    time.sleep(0.2)
    return lock_folder(folder)


def _round_bytes(manifest: Manifest) -> int:
    """A little more than a round takes when nothing has to be sent again."""
    model, encoding, settings = manifest.model, manifest.encoding, manifest.settings
    bits = settings.compression.download_bits
    exact = sum(tensor.nbytes for tensor in model.having(*FEDERATED) if tensor.role != "shared" or tensor.size < 1024)
    download = exact + model.size("shared") * (bits + 2 if bits < 24 else 33) // 8
    upload = encoding.coordinates * encoding.bits // 8 + 8 * encoding.tally_slots
    protocol = CONNECTION_OVERHEAD + 16 * REQUEST_OVERHEAD + _BYTES_FOR_EACH_PEER * min(settings.group_size, 128)
    return download + upload + protocol
