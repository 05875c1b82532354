"""The terms that each invite offered. Its devices hold them for good."""

import dataclasses
import json
import time

from sqlalchemy import ColumnElement, Connection, select

from edge_sdk.privacy.terms import Terms
from edge_server.storage.tables import devices, invites


def to_text(terms: Terms) -> str:
    return json.dumps(dataclasses.asdict(terms))


def is_open(plan: str) -> ColumnElement[bool]:
    """Picks the plan's invites that can still enrol a device."""
    usable = ~invites.c.revoked & (invites.c.used < invites.c.uses) & (invites.c.expires > time.time())
    return (invites.c.plan == plan) & usable


def of_open_invites(connection: Connection, plan: str) -> list[Terms]:
    return _distinct(connection, is_open(plan))


def of_enrolled_devices(connection: Connection, plan: str) -> list[Terms]:
    used = select(devices.c.invite).where(devices.c.plan == plan, ~devices.c.revoked)
    return _distinct(connection, invites.c.token_hash.in_(used))


def _distinct(connection: Connection, which: ColumnElement[bool]) -> list[Terms]:
    stored = map(json.loads, connection.scalars(select(invites.c.terms).where(which).distinct()))
    return [Terms(**fields | {"shufflers": tuple(fields["shufflers"])}) for fields in stored]
