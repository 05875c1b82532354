"""Invites, and the devices that enrolled with them. Of tokens and secrets, only hashes are kept."""

import hashlib
import os
import re
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from sqlalchemy import Column, Connection, Row, bindparam, func, insert, select, update

from edge_sdk.errors import InviteError, StateError
from edge_sdk.plan import Manifest
from edge_sdk.privacy.terms import Terms
from edge_server.storage import terms
from edge_server.storage.database import Database
from edge_server.storage.plans import change, lock, revise
from edge_server.storage.tables import devices, invites, plans

_ID_BYTES = 8
ARRIVAL_SECONDS = 15.0
"""A device calls straight after enrolling. One that has not by then never got the answer, and its place is free."""
_RETRIES = 3
"""How often each use of an invite can be given back."""


class Device(NamedTuple):
    identity: bytes
    plan: str
    arrived: bool


def short_id(key: bytes) -> str:
    return key[:_ID_BYTES].hex()


def invite_id(token: bytes) -> str:
    """What an invite is listed and revoked by."""
    return short_id(hashlib.sha256(token).digest())


class Fleet:
    def __init__(self, database: Database, note_progress: Callable[[str], None]) -> None:
        self._database, self._note_progress = database, note_progress
        self._by_access = select(*devices.c[Device._fields]).where(devices.c.access_hash == bindparam("hash"))

    def new_invites(
        self, plan: str, seconds: float, *, count: int = 1, uses: int = 1, member: str | None = None
    ) -> tuple[list[bytes], Terms]:
        """Their tokens, and the terms that they offer."""
        tokens, now = [os.urandom(16) for _ in range(count)], time.time()
        limits = {"expires": now + seconds, "uses": uses, "used": 0, "revoked": False, "member": member}
        hashes = [{"token_hash": hashlib.sha256(token).digest()} for token in tokens]
        with self._database.write() as connection:
            offered = Terms.of(Manifest.from_bytes(lock(connection, plan).manifest).settings)
            row = {"plan": plan, "created": now, "terms": terms.to_text(offered)}
            connection.execute(insert(invites).values(**row, **limits), hashes)
        return tokens, offered

    def enrol(self, token: bytes, identity: bytes, access_hash: bytes) -> tuple[str, bool]:
        """The plan that the invite is for, and whether the device is new. A repeat uses nothing up."""
        token_hash = hashlib.sha256(token).digest()
        this_invite = invites.c.token_hash == token_hash
        with self._database.read() as connection:
            plan = connection.scalar(select(invites.c.plan).where(this_invite))
        if plan is None:
            raise InviteError("this invite was not made by this server")
        with self._database.write() as connection:
            lock(connection, plan)
            same = (devices.c.identity == identity) | (devices.c.access_hash == access_hash)
            if known := connection.execute(select(devices).where(same)).first():
                if (known.identity, known.access_hash, known.plan) != (identity, access_hash, plan):
                    raise InviteError("this key is already enrolled in another way")
                if known.revoked:
                    raise InviteError("this device has been revoked")
                if not known.arrived:  # Its time to call counts from the answer that it gets.
                    connection.execute(update(devices).where(same).values(enrolled=time.time()))
                return plan, False
            invite = connection.execute(select(invites).where(this_invite)).one()
            if (invite.used >= invite.uses or invite.member) and _take_back_a_lost_use(connection, invite):
                invite = connection.execute(select(invites).where(this_invite)).one()
            if (state := _state(invite)) != "open":
                raise InviteError(f"this invite is {state}: ask the server's operator for a new one for this device")
            if invite.member and invite.member in _members(connection, plan).values():
                raise InviteError(f"{invite.member} has enrolled already: the operator must revoke that device first")
            row = {"identity": identity, "access_hash": access_hash, "invite": token_hash, "member": invite.member}
            start = {"enrolled": time.time(), "participations": 0, "revoked": False, "arrived": False}
            connection.execute(insert(devices).values(plan=plan, **row, **start))
            connection.execute(update(invites).where(this_invite).values(used=invite.used + 1))
            change(connection, plan, devices=plans.c.devices + 1)
        return plan, True

    def device(self, access_hash: bytes) -> Device | None:
        """Who calls with this secret, revoked or not."""
        rows = self._database.rows(self._by_access, hash=access_hash)
        return Device(*rows[0]) if rows else None

    def arrive(self, device: Device) -> None:
        """Make an enrolment final. One whose place has been given away is revoked, and is told that."""
        with self._database.write() as connection:
            lock(connection, device.plan)
            still_wanted = (devices.c.identity == device.identity) & ~devices.c.revoked
            if not connection.execute(update(devices).where(still_wanted).values(arrived=True)).rowcount:
                raise InviteError("this device has been revoked")

    def revoked(self, plan: str) -> frozenset[bytes]:
        theirs = (devices.c.plan == plan) & devices.c.revoked.is_(True)
        return frozenset(self._database.column(select(devices.c.identity).where(theirs)))

    def members(self, plan: str) -> dict[bytes, str]:
        with self._database.read() as connection:
            return _members(connection, plan)

    def revoke_device(self, device: str) -> None:
        with self._database.write() as connection:
            row = _find(connection, devices.c.identity, "device", device)
            _revoke(connection, row.plan, devices.c.identity == row.identity)
        self._note_progress(row.plan)

    def revoke_invite(self, invite: str, *, with_devices: bool) -> int:
        """Returns how many devices were revoked with it."""
        with self._database.write() as connection:
            row = _find(connection, invites.c.token_hash, "invite", invite)
            lock(connection, row.plan)
            connection.execute(update(invites).where(invites.c.token_hash == row.token_hash).values(revoked=True))
            revise(connection, row.plan)
            count = _revoke(connection, row.plan, devices.c.invite == row.token_hash) if with_devices else 0
        self._note_progress(row.plan)
        return count

    def revoke_open_invites(self, plan: str) -> int:
        with self._database.write() as connection:
            revise(connection, plan)
            count = connection.execute(update(invites).where(terms.is_open(plan)).values(revoked=True)).rowcount
        self._note_progress(plan)
        return count

    def invites(self, plan: str) -> list[dict[str, Any]]:
        rows = self._database.rows(select(invites).where(invites.c.plan == plan).order_by(invites.c.created))
        shown = ("used", "uses", "expires", "member")
        return [
            {"id": short_id(row.token_hash), "state": _state(row)} | {name: getattr(row, name) for name in shown}
            for row in rows
        ]

    def devices(self, plan: str, after: str | None, limit: int) -> list[dict[str, Any]]:
        """One page, in the order of their ids."""
        following = devices.c.identity > (b"" if after is None else _id_range("device", after)[1])
        page = select(devices).where(devices.c.plan == plan, following).order_by(devices.c.identity).limit(limit)
        shown = ("enrolled", "participations", "revoked", "member")
        return [
            {"id": short_id(row.identity), "invite": short_id(row.invite)}
            | {name: getattr(row, name) for name in shown}
            for row in self._database.rows(page)
        ]


def _state(invite: Row[Any]) -> str:
    if invite.revoked:
        return "revoked"
    if invite.used >= invite.uses:
        return "used up"
    return "expired" if time.time() >= invite.expires else "open"


def _take_back_a_lost_use(connection: Connection, invite: Row[Any]) -> bool:
    """The device that never called may hold its certificate all the same, so it stays on the list as revoked."""
    absent = (devices.c.invite == invite.token_hash) & ~devices.c.arrived
    taken_back = connection.execute(select(func.count()).where(absent, devices.c.revoked)).scalar_one()
    overdue = absent & ~devices.c.revoked & (devices.c.enrolled < time.time() - ARRIVAL_SECONDS)
    lost = connection.scalar(select(devices.c.identity).where(overdue).limit(1))
    if lost is None or taken_back >= _RETRIES * invite.uses:
        return False
    _revoke(connection, invite.plan, devices.c.identity == lost)
    connection.execute(update(invites).where(invites.c.token_hash == invite.token_hash).values(used=invite.used - 1))
    return True


def _members(connection: Connection, plan: str) -> dict[bytes, str]:
    active = (devices.c.plan == plan) & ~devices.c.revoked & devices.c.member.is_not(None)
    return {row.identity: row.member for row in connection.execute(select(devices).where(active))}


def _id_range(kind: str, text: str) -> tuple[bytes, bytes]:
    if not re.fullmatch(f"([0-9a-fA-F]{{2}}){{{_ID_BYTES},32}}", text.strip()):
        raise StateError(f"{text!r:.80} is not an id: `edgefed {kind}s` lists them")
    return (prefix := bytes.fromhex(text)), prefix + b"\xff" * 32


def _find(connection: Connection, key: Column[bytes], kind: str, text: str) -> Row[Any]:
    rows = connection.execute(select(key.table).where(key.between(*_id_range(kind, text))).limit(2)).all()
    if len(rows) != 1:
        raise StateError(f"{'several' if rows else 'no'} {kind}s have the id {text}: `edgefed {kind}s` lists them")
    return rows[0]


def _revoke(connection: Connection, plan: str, which: Any) -> int:
    lock(connection, plan)
    count = connection.execute(update(devices).where(which, ~devices.c.revoked).values(revoked=True)).rowcount
    revise(connection, plan, devices=plans.c.devices - count)
    return count
