"""A device's side of a visit to the server, with no I/O of its own. Real and emulated devices both run this.

`Participant.visit` yields effects, is sent the result of each, and returns the outcome:

| Effect    | Its driver                                         | Sends back                        |
|-----------|----------------------------------------------------|-----------------------------------|
| `Prepare` | gets the plan's parts and the examples ready       | None, or why the device cannot    |
| `Send`    | posts a request                                    | The reply                         |
| `Fetch`   | downloads the model                                | Its bytes, or None if it has gone |
| `Compute` | runs the task, and starts the scheme's device side | The sum's first message           |
| `Respond` | gives that side the server's instruction           | Its next message                  |
| `Persist` | stores a record durably                            |                                   |

Under the buffered schedule, a device keeps its update until a sum calls for it, in this visit or a later one:

| `Recall`  | reads what the device has kept                     | It, or None                       |
| `Train`   | runs the task, and no more                         | Its packed update                 |
| `Keep`    | durably replaces what the device has kept          |                                   |
| `Mask`    | encodes a kept update for its sum, and masks it    | The upload                        |

Whatever could keep the device from working is settled before it takes a place in a round.
"""

import dataclasses
import hashlib
import os
from collections.abc import Generator
from dataclasses import dataclass, field
from typing import Any, TypeVar

from edge_sdk.device.outcome import Outcome
from edge_sdk.errors import InviteError, PlanError, ProtocolError, WireError
from edge_sdk.identity import KEY_BYTES, Identity, verify
from edge_sdk.plan import Manifest
from edge_sdk.privacy.ledger import Ledger
from edge_sdk.privacy.terms import Terms
from edge_sdk.secure_sum.one_time import make_card
from edge_sdk.tasks import Announcement
from edge_sdk.tasks.kept import Kept, KeptUpdate, Seat
from edge_sdk.wire import messages as m

T = TypeVar("T")

_MOST_OFFERS = 3
_PLAN_CHANGED = Outcome("late", 0.0, "the plan has changed since this device trained")


@dataclass(frozen=True)
class Prepare:
    manifest: Manifest


@dataclass(frozen=True)
class Send:
    request: m.Request


@dataclass(frozen=True)
class Fetch:
    announcement: Announcement


@dataclass(frozen=True)
class Compute:
    announcement: Announcement
    model: bytes


@dataclass(frozen=True)
class Respond:
    instruction: m.Instruction


@dataclass(frozen=True)
class Persist:
    record: m.Offer | Ledger


@dataclass(frozen=True)
class Recall:
    pass


@dataclass(frozen=True)
class Train:
    announcement: Announcement
    model: bytes


@dataclass(frozen=True)
class Keep:
    kept: Kept | None


@dataclass(frozen=True)
class Mask:
    seat: Seat
    kept: KeptUpdate


Effects = Generator[Prepare | Send | Fetch | Compute | Respond | Persist | Recall | Train | Keep | Mask, Any, T]


def read_offer(offer: m.Offer, publisher: bytes) -> Manifest:
    """The signature is checked first, so a plan that cannot be read is not damaged: a newer edgefed wrote it."""
    verify(publisher, offer.signature, "plan", hashlib.sha256(offer.manifest).digest())
    try:
        return Manifest.from_bytes(offer.manifest)
    except (WireError, PlanError) as error:
        raise InviteError(
            f"this device is too old for the server's plan: upgrade edgefed on this device ({error})"
        ) from None


@dataclass
class Participant:
    identity: Identity
    terms: Terms
    ledger: Ledger = field(default_factory=Ledger)
    manifest: Manifest | None = None
    """The plan that the device has accepted."""

    def accept(self, offer: m.Offer) -> Outcome | None:
        """Take the offered plan if it meets the device's terms, or else say why not."""
        manifest = read_offer(offer, self.identity.publisher)
        if objection := self.terms.objection(manifest, self.manifest):
            return Outcome.declined("refused", f"the plan is weaker than the terms of enrolment: {objection}")
        self.manifest = manifest
        return None

    def visit(self) -> Effects[Outcome]:
        """A device that is seldom on hands in its last update and makes the next in one visit."""
        earlier = None
        if self.manifest and self.manifest.settings.rounds.buffered and (kept := (yield Recall())):
            earlier = yield from self._hand_in(self.manifest, kept)
            del kept
            if earlier.retry_after:
                return earlier
        outcome = yield from self._check_in()
        if earlier and earlier.contributed and not outcome.contributed:
            return dataclasses.replace(earlier, retry_after=outcome.retry_after if outcome.status == "kept" else 0.0)
        return outcome

    def _check_in(self) -> Effects[Outcome]:
        for _ in range(_MOST_OFFERS):
            manifest = self.manifest
            obstacle = (yield from self._obstacle(manifest)) if manifest else None
            if obstacle and obstacle.status == "conditions":
                return obstacle
            # Despite any other obstacle it asks, under no plan: a newer one may not have it, and training may be over.
            ready = None if obstacle else manifest
            check_in = m.CheckIn(ready.sha256 if ready else b"", self.ledger.uploads)
            match reply := (yield from _ask(check_in, check_in)):
                case m.Dismissed():
                    return Outcome.dismissed(reply)
                case m.Assignment() if ready:
                    return (yield from self._take_part(ready, Announcement.read(reply, self.identity, ready)))
                case m.Offer() if obstacle and manifest and reply.manifest == manifest.encoded:
                    return obstacle
                case m.Offer():
                    if refusal := self.accept(reply):
                        return refusal
                    yield Persist(reply)
                case _:
                    raise ProtocolError(f"the server answered a check-in with {type(reply).__name__}")
        raise ProtocolError("the server keeps changing its plan")

    def _affords(self, manifest: Manifest) -> bool:
        mechanism = manifest.encoding.mechanism
        return mechanism.allows(self.ledger.uploads) and self.terms.affords(self.ledger.rho + mechanism.cost)

    def _debit(self, manifest: Manifest) -> Effects[None]:
        mechanism = manifest.encoding.mechanism
        if mechanism.noised:
            debited = self.ledger.debited(mechanism.cost)
            yield Persist(debited)
            self.ledger = debited  # Only now: if it could not be stored, nothing is sent and nothing spent.

    def _obstacle(self, manifest: Manifest) -> Effects[Outcome | None]:
        if not self._affords(manifest):
            return Outcome.declined("budget_spent")
        obstacle: Outcome | None = yield Prepare(manifest)
        return obstacle

    def _take_part(self, manifest: Manifest, announcement: Announcement) -> Effects[Outcome]:
        attempt = announcement.context.attempt
        model = yield Fetch(announcement)
        if model is None:  # A model expires with its round.
            if isinstance(reply := (yield Send(m.Heartbeat(attempt))), m.Dismissed):
                return Outcome.dismissed(reply)
            raise ProtocolError("the server refuses the model of a round that is still running")
        if manifest.settings.rounds.buffered:
            secret, context = os.urandom(KEY_BYTES), announcement.context
            card = make_card(self.identity, secret, manifest.sha256, context, announcement.version.round)
            kept = KeptUpdate(manifest.sha256, card, secret, (yield Train(announcement, model)))
            del model
            yield Keep(kept)
            return (yield from self._hand_in(manifest, kept))
        step = yield Compute(announcement, model)
        del model
        while True:
            if isinstance(step, m.Upload):
                yield from self._debit(manifest)
            reply = yield from _ask(step, m.Poll(attempt))
            if not isinstance(reply, m.Instruction):
                return Outcome.dismissed(m.expect(reply, m.Dismissed))
            step = yield Respond(reply)

    def _hand_in(self, manifest: Manifest, kept: Kept) -> Effects[Outcome]:
        """An upload is kept until the server has answered it, since its sum is lost without it."""
        upload = kept if isinstance(kept, m.Upload) else (yield from self._join_sum(manifest, kept))
        if isinstance(upload, Outcome):
            outcome = upload
        else:
            outcome = Outcome.dismissed(m.expect((yield from _ask(upload, m.Poll(upload.attempt))), m.Dismissed))
        if outcome.status not in ("kept", "paused"):
            yield Keep(None)
        return outcome

    def _join_sum(self, manifest: Manifest, kept: KeptUpdate) -> Effects[m.Upload | Outcome]:
        if kept.manifest != manifest.sha256:
            return _PLAN_CHANGED
        if not self._affords(manifest):  # Another plan may have spent the rest.
            return Outcome.declined("budget_spent")
        check_in = m.CheckIn(manifest.sha256, self.ledger.uploads, kept.card)
        reply = yield from _ask(check_in, check_in)
        if isinstance(reply, m.Offer):
            return _PLAN_CHANGED
        if isinstance(reply, m.Dismissed):
            return Outcome.dismissed(reply)
        try:
            seat = Seat.read(m.expect(reply, m.Call), kept.card, self.identity, manifest)
        except (ProtocolError, WireError) as error:  # Offering the same card again would only bring the same call.
            return Outcome.declined("failed", str(error))
        upload: m.Upload = yield Mask(seat, kept)
        yield from self._debit(manifest)
        yield Keep(upload)
        return upload


def _ask(request: m.Request, again: m.Request) -> Effects[m.Reply]:
    reply: m.Reply = yield Send(request)
    while isinstance(reply, m.Wait):
        reply = yield Send(again)
    return reply
