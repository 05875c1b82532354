"""The plans on a server: adding them, their states, and which replica owns each."""

import os
from dataclasses import dataclass
from typing import Any, Literal

from sqlalchemy import Connection, Row, insert, select, update

from edge_sdk.errors import StateError
from edge_sdk.plan import Manifest, Plan
from edge_sdk.privacy.terms import Terms
from edge_server.errors import Fenced
from edge_server.limits import MAX_PLANS
from edge_server.rounds import Checkpoint
from edge_server.storage import checkpoint_format, tables
from edge_server.storage.blobs import PARTS, Blobs
from edge_server.storage.database import Database
from edge_server.storage.tables import plans

State = Literal["running", "paused", "finished"]


@dataclass(frozen=True)
class Head:
    """A plan's small and changing facts."""

    name: str
    state: State
    revision: int
    """Rises with each change by the operator: of settings, state, releases or revoked devices."""
    round: int
    devices: int
    most_participations: int
    totals: dict[str, int]
    activity: str
    fence: int
    """Rises with each new owner. Only the holder of the highest can commit."""
    owner: str | None
    """The address of the replica whose lease still runs."""


@dataclass(frozen=True)
class Lease:
    plan: str
    fence: int


def lock(connection: Connection, plan: str) -> Row[Any]:
    """Every change to a plan or what belongs to it starts here, so they happen one after another."""
    return connection.execute(select(plans).where(plans.c.name == plan).with_for_update()).one()


def lock_owned(connection: Connection, lease: Lease) -> Row[Any]:
    if (row := lock(connection, lease.plan)).fence != lease.fence:
        raise Fenced(f"another replica has taken over {lease.plan!r}")
    return row


def change(connection: Connection, plan: str, **values: Any) -> None:
    connection.execute(update(plans).where(plans.c.name == plan).values(**values))


def revise(connection: Connection, plan: str, **values: Any) -> None:
    change(connection, plan, revision=plans.c.revision + 1, **values)


class Plans:
    def __init__(self, database: Database, blobs: Blobs) -> None:
        self._database, self._blobs = database, blobs
        self._heads = select(*(column for column in plans.c if column.name != "manifest")).order_by(plans.c.name)

    def heads(self) -> list[Head]:
        with self._database.read() as connection:
            rows, now = connection.execute(self._heads).mappings().all(), self._database.now(connection)
        facts = [dict(row) for row in rows]
        for row in facts:
            row["owner"] = row["owner"] if row.pop("lease_until") > now else None
        return [Head(**row) for row in facts]

    def head(self, name: str | None = None) -> Head:
        """The named plan, or the only one."""
        heads = self.heads()
        matches = [head for head in heads if name in (None, head.name)]
        if len(matches) != 1:
            known = ", ".join(repr(head.name) for head in heads) or "it has none yet"
            asked = "name one with --plan" if name is None else f"there is no plan {name!r:.120}"
            raise StateError(f"{asked}; this server's plans: {known}")
        return matches[0]

    def manifest(self, name: str) -> Manifest:
        with self._database.read() as connection:
            encoded = connection.execute(select(plans.c.manifest).where(plans.c.name == name)).scalar_one()
        return Manifest.from_bytes(encoded)

    def load(self, name: str) -> Plan:
        manifest = self.manifest(name)
        return Plan(manifest, {part.name: self._blobs.get(PARTS, part.sha256) for part in manifest.parts})

    def publish(self, plan: Plan) -> None:
        """Add a plan, or change the settings of one whose training has begun."""
        named = select(plans).where(plans.c.name == plan.name)
        with self._database.read() as connection:
            known = connection.execute(named).first()
        if known is None:
            for part in plan.manifest.parts:
                self._blobs.put(PARTS, plan.parts[part.name])
            stored = checkpoint_format.to_bytes(Checkpoint.first(plan), os.urandom(16))
            first = self._blobs.put(checkpoint_format.shelf(plan.name), stored)
        with self._database.write(alone=True) as connection:
            if row := connection.execute(named.with_for_update()).first():
                if row.manifest != plan.manifest.encoded:
                    _check_change(row, plan.manifest)
                    revise(connection, plan.name, manifest=plan.manifest.encoded)
                return
            if len(connection.scalars(select(plans.c.name)).all()) >= MAX_PLANS:
                raise StateError(f"a server holds at most {MAX_PLANS} plans")
            zeros = dict.fromkeys(("revision", "round", "devices", "most_participations", "fence", "lease_until"), 0)
            start = {"manifest": plan.manifest.encoded, "state": "running", "totals": {}, "activity": "starting"}
            connection.execute(insert(plans).values(name=plan.name, **start, **zeros))
            connection.execute(insert(tables.checkpoints).values(plan=plan.name, round=0, blob=first, kept=False))

    def set_state(self, name: str, state: State) -> None:
        with self._database.write() as connection:
            revise(connection, name, state=state)

    def acquire(self, name: str, owner: str, seconds: float, *, force: bool = False) -> Lease | None:
        """Become the plan's owner, unless another's lease still runs."""
        with self._database.write() as connection:
            row, now = lock(connection, name), self._database.now(connection)
            if row.lease_until > now and not force:
                return None
            change(connection, name, fence=row.fence + 1, owner=owner, lease_until=now + seconds, activity="starting")
        return Lease(name, row.fence + 1)

    def renew(self, lease: Lease, seconds: float) -> None:
        """Let the lease run for `seconds` from now; 0 gives it up."""
        with self._database.write() as connection:
            lock_owned(connection, lease)
            change(connection, lease.plan, lease_until=seconds and self._database.now(connection) + seconds)

    def note_activity(self, lease: Lease, activity: str) -> None:
        with self._database.write() as connection:
            lock_owned(connection, lease)
            change(connection, lease.plan, activity=activity)


def _check_change(row: Row[Any], new: Manifest) -> None:
    old, advice = Manifest.from_bytes(row.manifest), "give the plan another name, or use another state folder"
    if (old.model, old.parts) != (new.model, new.parts):
        raise StateError(f"this server is training another model under the name {new.name!r}: {advice}")
    if row.devices and (objection := Terms.of(old.settings).objection(new)):
        raise StateError(f"enrolled devices would refuse these settings, because {objection}: {advice}")
    if row.most_participations and old.encoding.cost != new.encoding.cost:
        raise StateError(f"privacy has been spent, so the noise cannot change any more: {advice}")
    before, after = (set(manifest.settings.rounds.members) for manifest in (old, new))
    if row.devices and (bool(before) != bool(after) or not before <= after):
        raise StateError(f"once devices have enrolled, members can only be added to those that a plan has: {advice}")
