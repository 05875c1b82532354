"""A folder's key and its place in a fleet: enrolling, taking a later invite, and enrolling again under a new key."""

import logging
from contextlib import suppress
from pathlib import Path

from edge_sdk.device.net.pinning import WrongServer
from edge_sdk.device.state.enrolment import Enrolment, enrol, stored_enrolment
from edge_sdk.device.state.files import ENROLMENT
from edge_sdk.device.state.link import ServerLink, ShutOut
from edge_sdk.errors import InviteError, NetworkError, StateError
from edge_sdk.files import write_record
from edge_sdk.identity import Signer
from edge_sdk.privacy.invite import Invite
from edge_sdk.wire import messages as m
from edge_sdk.wire.codec import decode
from edge_sdk.wire.contact import Welcome
from edge_sdk.wire.lines import from_line

log = logging.getLogger("edgefed.device")


class Membership:
    """`name` is what the owner calls the device. The other arguments are a `Client`'s."""

    def __init__(
        self, folder: Path, invite: str | None, name: str, *, accept_exposure: bool, accept_terms: bool
    ) -> None:
        self._folder, self._name, self._accepts_terms = folder, name, accept_terms
        given = None if invite is None else from_line(invite, Invite)
        self.enrolment = held = stored_enrolment(folder, given)
        if given and held and not accept_terms:
            _compare_terms(held.invite, given, folder)
        self.to_accept = given if accept_terms or not held else None
        """The invite that is yet to be shown to the server."""
        self.has_moved = held != stored_enrolment(folder)
        """Whether the invite has brought an address that is not stored, since the server has yet to answer there."""
        self._spare_invite = given if held else None
        self._former: tuple[Signer, ShutOut] | None = None
        if not (known := self.to_accept or (held and held.invite)):
            raise StateError(f"no device is enrolled in {folder}: give an invite")
        if self.to_accept and not accept_exposure and (exposure := known.terms.exposure):
            raise InviteError(f"under this invite {exposure}: accept that explicitly, with --accept-exposure")
        self._signer = Signer(held.secret) if held else Signer()
        self.link = self._connect(known, held.certificate if held else b"")

    @property
    def was_invited(self) -> bool:
        return bool(self.to_accept or self.has_moved or self._spare_invite)

    def ask_to_enrol(self, invite: Invite) -> tuple[Enrolment, m.Enrolled]:
        """Nothing is stored until `keep`."""
        if not self._former:
            return enrol(self.link, invite, self._signer)
        former, shut_out = self._former
        try:
            answer = enrol(self.link, invite, self._signer, former)
        except InviteError as error:
            raise InviteError(f"{shut_out.reason}, and enrols again only with a new invite; {error}") from None
        log.warning("%s, so it has enrolled under a new key, with its examples and its ledger", shut_out.reason)
        self._former = None
        return answer

    def keep(self, enrolment: Enrolment, enrolled: m.Enrolled) -> None:
        """Store the server's answer. The caller holds the folder's lock."""
        if (self._folder / ENROLMENT).exists() and not self.enrolment:
            raise StateError(f"another edgefed process has just enrolled in {self._folder}")
        welcome = decode(enrolled.welcome, Welcome) if enrolled.welcome else None
        write_record(self._folder / ENROLMENT, enrolment)
        self.link.enrolled(enrolment.certificate, welcome)
        self.enrolment, self.to_accept, self.has_moved = enrolment, None, False

    def confirm(self) -> None:
        """A call makes an enrolment final, or shows that it is revoked. Only a new address must answer it."""
        tolerated = () if self.has_moved else (NetworkError, WrongServer)
        with suppress(*tolerated):
            self.link.call(m.RELEASE_PATH, m.ReleaseQuery(0), m.ReleaseReply)
        self.keep_address()

    def keep_address(self) -> None:
        if self.has_moved:
            write_record(self._folder / ENROLMENT, self.enrolment)
            self.has_moved = False

    def take_new_key(self, shut_out: ShutOut, *, has_worked: bool) -> None:
        """Raises unless the folder was given an invite, or if it was revoked while it worked."""
        invite = self._spare_invite
        if not (invite and self.enrolment) or (has_worked and shut_out.standing == "revoked"):
            raise InviteError(str(shut_out)) from None
        if invite.terms != self.enrolment.invite.terms and not self._accepts_terms:
            advice = "add --accept-terms to take them"
            raise InviteError(f"{shut_out.reason}, and this invite has other terms: {advice}") from None
        self.link.close()
        self._former, self._signer = (self._signer, shut_out), Signer()
        self.to_accept, self._spare_invite = invite, None
        self.link = self._connect(invite, b"")

    def _connect(self, invite: Invite, certificate: bytes) -> ServerLink:
        link = ServerLink(self._folder, invite, self._signer, certificate)
        link.introduce(self._name)
        return link


def _compare_terms(held: Invite, given: Invite, folder: Path) -> None:
    if held.plan and given.plan and held.plan != given.plan:
        raise StateError(
            f"{folder} is enrolled for another plan: add --accept-terms to move it, "
            "or give this invite a folder of its own"
        )
    if held.terms != given.terms:
        log.warning("this invite has other terms, but the device keeps its own; --accept-terms takes the invite's")
