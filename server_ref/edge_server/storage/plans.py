"""The plans on a server: adding them, their states, and which replica owns each."""

import os
from collections.abc import Callable
from dataclasses import asdict, dataclass, fields
from typing import Any, Literal

from sqlalchemy import Connection, Row, insert, select, update

from edge_sdk.errors import StateError
from edge_sdk.plan import Manifest, Plan, Settings
from edge_sdk.wire.lines import ShufflerAddress, from_line
from edge_server.errors import Fenced
from edge_server.limits import MAX_PLANS
from edge_server.rounds import Checkpoint
from edge_server.rounds.activity import STARTING, Activity
from edge_server.storage import checkpoint_format, terms
from edge_server.storage.blobs import PARTS, Blobs
from edge_server.storage.database import Database
from edge_server.storage.settings_change import PlanFiles, Values, check_change, check_model, values
from edge_server.storage.tables import checkpoints, plans

State = Literal["running", "paused", "finished"]
STARTING_COLUMNS = {"doing": STARTING.doing.value, "activity": STARTING.text}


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
    doing: str
    """A `Doing`, which `activity` puts in words."""
    activity: str
    fence: int
    """Rises with each new owner. Only the holder of the highest can commit."""
    owner: str | None
    """The address of the replica whose lease still runs."""
    begun: bool
    """Whether a round has ever been announced, so that devices may have uploaded."""
    unaccounted: bool
    """The plan has noise, but is not known to have had it from the start, so no epsilon can be stated."""


@dataclass(frozen=True)
class Lease:
    plan: str
    fence: int
    rewinds: int = 0
    """How often the plan had been rewound when the lease began. A rewind ends every lease."""


def lock(connection: Connection, plan: str) -> Row[Any]:
    """Every change to a plan or what belongs to it starts here, so they happen one after another."""
    return connection.execute(select(plans).where(plans.c.name == plan).with_for_update()).one()


def lock_owned(connection: Connection, lease: Lease) -> Row[Any]:
    if (row := lock(connection, lease.plan)).fence != lease.fence:
        raise Fenced(f"another replica has taken over {lease.plan!r}, or it starts again with new settings")
    return row


def change(connection: Connection, plan: str, **values: Any) -> None:
    connection.execute(update(plans).where(plans.c.name == plan).values(**values))


def revise(connection: Connection, plan: str, **values: Any) -> None:
    change(connection, plan, revision=plans.c.revision + 1, **values)


def insert_plan(connection: Connection, manifest: Manifest, files: PlanFiles) -> None:
    zeros = dict.fromkeys(("revision", "round", "devices", "most_participations", "fence", "lease_until"), 0)
    start = {"manifest": manifest.encoded, "state": "running", "totals": {}, **STARTING_COLUMNS}
    connection.execute(insert(plans).values(name=manifest.name, files=asdict(files), **start, **zeros))


class Plans:
    def __init__(self, database: Database, blobs: Blobs, note_progress: Callable[[str], None]) -> None:
        self._database, self._blobs, self._note_progress = database, blobs, note_progress
        columns = (plans.c[field.name] for field in fields(Head))
        self._heads = select(*columns, plans.c.lease_until).order_by(plans.c.name)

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
        [encoded] = self._database.column(select(plans.c.manifest).where(plans.c.name == name))
        return Manifest.from_bytes(encoded)

    def load(self, name: str) -> Plan:
        manifest = self.manifest(name)
        return Plan(manifest, {part.name: self._blobs.get(PARTS, part.sha256) for part in manifest.parts})

    def publish(self, plan: Plan, named: Values | None = None, *, serving: bool = False) -> Settings | None:
        """Add a plan, or amend the one of that name. Returns the settings that it had, if any.

        Earlier settings stay, except for those that are `named` and those that were edited in the plan's file.
        """
        while True:  # Blobs are written before the plan is locked, so another command may get in between.
            with self._database.read() as connection:
                row = connection.execute(select(plans).where(plans.c.name == plan.name)).first()
            done = self._amend(row, plan, named or {}, serving) if row else self._add(plan, named or {})
            if done:
                self._note_progress(plan.name)
                return Manifest.from_bytes(row.manifest).settings if row else None

    def _add(self, file: Plan, named: Values) -> bool:
        plan, in_file = file.with_settings(**named), values(file.settings)
        _check_shufflers(plan.manifest)
        for part in plan.manifest.parts:
            self._blobs.put(PARTS, plan.parts[part.name])
        first = self._put_first_checkpoint(plan)
        with self._database.write(alone=True) as connection:
            names = connection.scalars(select(plans.c.name)).all()
            if plan.name in names:
                return False
            if len(names) >= MAX_PLANS:
                raise StateError(f"a server holds at most {MAX_PLANS} plans")
            insert_plan(connection, plan.manifest, PlanFiles(in_file, in_file))
            connection.execute(insert(checkpoints).values(plan=plan.name, round=0, blob=first, kept=False))
        return True

    def _amend(self, seen: Row[Any], file: Plan, named: Values, serving: bool) -> bool:
        old, files, in_file = Manifest.from_bytes(seen.manifest), PlanFiles(**seen.files), values(file.settings)
        check_model(old, file.manifest)
        plan = Plan(old, file.parts).with_settings(**files.edits(in_file, serving=serving) | named)
        new, first = plan.manifest, None
        _check_shufflers(new)
        if new != old and not seen.begun:
            first = self._put_first_checkpoint(plan)  # It holds the first clip norm and weight cap.
        with self._database.write() as connection:
            row = lock(connection, plan.name)
            if (row.manifest, row.files, row.begun) != (seen.manifest, seen.files, seen.begun):
                return False
            change(connection, plan.name, files=asdict(files.after(in_file, serving=serving)))
            if new != old:
                enrolled = terms.of_enrolled_devices(connection, plan.name)
                check_change(old, new, enrolled, terms.of_open_invites(connection, plan.name), begun=row.begun)
                revise(connection, plan.name, manifest=new.encoded)
            if first:
                connection.execute(update(checkpoints).where(checkpoints.c.plan == plan.name).values(blob=first))
                # An owner that is just beginning the first round under the old settings must not commit it.
                change(connection, plan.name, fence=row.fence + 1, lease_until=0)
        return True

    def _put_first_checkpoint(self, plan: Plan) -> bytes:
        stored = checkpoint_format.to_bytes(Checkpoint.first(plan), os.urandom(16))
        return self._blobs.put(checkpoint_format.shelf(plan.name), stored)

    def note_begun(self, lease: Lease) -> None:
        with self._database.write() as connection:
            lock_owned(connection, lease)
            change(connection, lease.plan, begun=True)
        self._note_progress(lease.plan)

    def set_state(self, name: str, state: State) -> None:
        with self._database.write() as connection:
            revise(connection, name, state=state)
        self._note_progress(name)

    def acquire(self, name: str, owner: str, seconds: float, *, force: bool = False) -> Lease | None:
        """Become the plan's owner, unless another's lease still runs."""
        with self._database.write() as connection:
            row, now = lock(connection, name), self._database.now(connection)
            if row.lease_until > now and not force:
                return None
            change(connection, name, fence=row.fence + 1, owner=owner, lease_until=now + seconds, **STARTING_COLUMNS)
        return Lease(name, row.fence + 1, row.rewinds)

    def renew(self, lease: Lease, seconds: float) -> None:
        """Let the lease run for `seconds` from now; 0 gives it up."""
        with self._database.write() as connection:
            lock_owned(connection, lease)
            change(connection, lease.plan, lease_until=seconds and self._database.now(connection) + seconds)

    def note_activity(self, lease: Lease, activity: Activity) -> None:
        with self._database.write() as connection:
            lock_owned(connection, lease)
            change(connection, lease.plan, doing=activity.doing.value, activity=activity.text)


def _check_shufflers(manifest: Manifest) -> None:
    for line in manifest.settings.aggregation.shufflers:
        from_line(line, ShufflerAddress)
