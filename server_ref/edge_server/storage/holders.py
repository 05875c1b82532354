"""Who holds which terms, so that a change that they would refuse can name them."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

from sqlalchemy import Connection, select

from edge_sdk.plan.settings import member_key
from edge_sdk.privacy.terms import Terms
from edge_server.storage.fleet import name_of, short_id
from edge_server.storage.tables import devices, invites
from edge_server.storage.terms import from_text, is_open, reaches

_NAMED = 5


class Holders(NamedTuple):
    """The devices, or open invites, that have these terms."""

    terms: Terms
    devices: int
    names: tuple[str, ...]
    """Of the first few."""

    def __str__(self) -> str:
        unnamed = self.devices - len(self.names)
        return ", ".join(self.names) + (f" and {unnamed:,} more" if unnamed else "")


def invited(connection: Connection, family: str, members: Collection[str] = ()) -> list[Holders]:
    """With `members`, only theirs: nobody else works for a plan that names its members."""
    rows = connection.execute(select(invites.c.terms, invites.c.member, invites.c.token_hash).where(is_open(family)))
    return _holders(((row.terms, row.member, row.member or short_id(row.token_hash)) for row in rows), members)


def enrolled(connection: Connection, family: str, members: Collection[str] = ()) -> list[Holders]:
    joined = select(invites.c.terms, devices.c.member, devices.c.name, devices.c.identity)
    joined = joined.join_from(devices, invites, devices.c.invite == invites.c.token_hash)
    rows = connection.execute(joined.where(reaches(devices, family), ~devices.c.revoked))
    return _holders(((row.terms, row.member, row.member or name_of(row)) for row in rows), members)


def _holders(rows: Iterable[tuple[str, str | None, str]], members: Collection[str]) -> list[Holders]:
    """Each row is some terms, and the member and the name of one that has them."""
    wanted = {member_key(member) for member in members}
    names = defaultdict(list)
    for text, member, name in rows:
        if not wanted or member_key(member) in wanted:
            names[text].append(name)
    return [Holders(from_text(text), len(held), tuple(sorted(held)[:_NAMED])) for text, held in names.items()]
