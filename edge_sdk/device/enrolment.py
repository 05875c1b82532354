"""Joining a server once, and what the device keeps of it."""

import dataclasses
import hashlib
from dataclasses import dataclass, field
from pathlib import Path

from edge_sdk.device.transport import Transport
from edge_sdk.errors import InviteError, Refused, StateError
from edge_sdk.files import read_record, write_record
from edge_sdk.identity import Identity, Signer, verify_enrolment
from edge_sdk.keystream import derive
from edge_sdk.wire import messages as m
from edge_sdk.wire.lines import Invite
from edge_sdk.wire.records import root

FILE = "enrolment"


@root(5)
@dataclass(frozen=True)
class Enrolment:
    invite: Invite
    """Without its token."""
    secret: bytes = field(repr=False)
    certificate: bytes

    @property
    def identity(self) -> Identity:
        return Identity(Signer(self.secret), self.certificate, self.invite.publisher)

    def connect(self) -> Transport:
        return Transport(self.invite.address, self.invite.pin, _access_secret(self.secret))


def _access_secret(secret: bytes) -> bytes:
    return derive(secret, b"access")


def stored_enrolment(folder: Path, invite: Invite) -> Enrolment | None:
    """A later invite may move the server to another address, but the terms stay those of the first."""
    enrolment = read_record(folder / FILE, Enrolment)
    if enrolment is None:
        return None
    if (enrolment.invite.publisher, enrolment.invite.plan) != (invite.publisher, invite.plan):
        raise StateError(f"{folder} is enrolled for another server or plan: give this invite a folder of its own")
    moved = dataclasses.replace(enrolment.invite, address=invite.address, pin=invite.pin)
    return dataclasses.replace(enrolment, invite=moved)


def enrol(folder: Path, invite: Invite, signer: Signer) -> Enrolment:
    """Nothing is stored unless the server accepts."""
    access_hash = hashlib.sha256(_access_secret(signer.secret)).digest()
    request = m.Enrol(
        invite.token, signer.public, access_hash, signer.sign("request to enrol", invite.token, access_hash)
    )
    transport = Transport(invite.address, invite.pin)
    try:
        certificate = transport.call("/v1/enrol", request, m.Enrolled).certificate
    except Refused as error:
        raise InviteError(str(error)) from None
    finally:
        transport.close()
    verify_enrolment(invite.publisher, signer.public, certificate)
    enrolment = Enrolment(dataclasses.replace(invite, token=b""), signer.secret, certificate)
    write_record(folder / FILE, enrolment)
    return enrolment
