"""A server's state folder. Commands may open it while the server runs."""

import dataclasses
import hashlib
import os
import time
from pathlib import Path
from typing import Any

from sqlalchemy import Row, bindparam, delete, func, insert, select, update

from edge_sdk.errors import InviteError, StateError
from edge_sdk.plan import Manifest, Plan
from edge_sdk.privacy.terms import Terms
from edge_sdk.wire.codec import decode
from edge_sdk.wire.lines import Invite, to_line
from edge_server.keys import Keys
from edge_server.rounds import Checkpoint, Result
from edge_server.storage import checkpoints
from edge_server.storage.blobs import Blobs
from edge_server.storage.database import open_database, writing
from edge_server.storage.tables import attempts, devices, invites, plans, server

DATABASE = "server.db"
KEPT_CHECKPOINTS = 5


class Store:
    def __init__(self, folder: Path, *, create: bool = False) -> None:
        if create:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        elif not (folder / DATABASE).exists():
            raise StateError(f"{folder} holds no server: start one with `edgefed serve PLAN --state {folder}`")
        self.folder = folder
        self.keys = Keys(folder, create=create and not (folder / DATABASE).exists())
        self._engine = open_database(folder / DATABASE)
        self._writer = writing(self._engine)
        self.blobs = Blobs(folder / "blobs")

    def close(self) -> None:
        self._engine.dispose()

    def setting(self, key: str) -> str | None:
        with self._engine.connect() as connection:
            value: str | None = connection.scalar(select(server.c.value).where(server.c.key == key))
        return value

    def remember(self, **values: str) -> None:
        with self._writer.begin() as connection:
            connection.execute(delete(server).where(server.c.key.in_(values)))
            connection.execute(insert(server), [{"key": key, "value": value} for key, value in values.items()])

    def _plan(self, name: str | None) -> Row[Any]:
        """The named plan, or the only one."""
        with self._engine.connect() as connection:
            rows = connection.execute(select(plans)).all()
        matches = [row for row in rows if name in (None, row.name)]
        if len(matches) != 1:
            raise StateError(f"name one of this server's plans: {', '.join(row.name for row in rows) or 'it has none'}")
        return matches[0]

    def manifest(self, name: str | None = None) -> Manifest:
        return decode(self._plan(name).manifest, Manifest)

    def checkpoint(self, name: str | None = None) -> Checkpoint:
        return checkpoints.from_bytes(self.blobs.get(self._plan(name).checkpoint))

    def publish(self, plan: Plan) -> None:
        """Add a plan, or change the settings of one whose training has begun."""
        with self._engine.connect() as connection:
            stored = connection.scalar(select(plans.c.manifest).where(plans.c.name == plan.name))
        if stored is None:
            for part in plan.manifest.parts:
                self.blobs.put(plan.parts[part.name])
            first = self.blobs.put(checkpoints.to_bytes(Checkpoint.first(plan)))
            change: Any = insert(plans).values(name=plan.name, round=0, checkpoint=first, activity="starting")
        else:
            self._check_change(decode(stored, Manifest), plan.manifest)
            for part in set(plan.manifest.parts) - set(decode(stored, Manifest).parts):
                self.blobs.put(plan.parts[part.name])
            change = update(plans).where(plans.c.name == plan.name)
        with self._writer.begin() as connection:
            connection.execute(change.values(manifest=plan.manifest.encoded))

    def _check_change(self, old: Manifest, new: Manifest) -> None:
        advice = "give the plan another name, or use another state folder"
        if (old.model, old.parts) != (new.model, new.parts):
            raise StateError(f"{self.folder} is training another model under the name {new.name!r}: {advice}")
        if self.enrolled(new.name) and (objection := Terms.of(old.settings).objection(new)):
            raise StateError(f"enrolled devices would refuse these settings, because {objection}: {advice}")
        if self.participations(new.name) and old.encoding.cost != new.encoding.cost:
            raise StateError(f"privacy has been spent, so the noise cannot change any more: {advice}")

    def commit(self, plan: str, result: Result) -> None:
        """Record an attempt, all or nothing. A round can only follow the one before it, so none is applied twice."""
        report = result.report
        stored = self.blobs.put(checkpoints.to_bytes(result.checkpoint)) if result.checkpoint else None
        expired = (
            (attempts.c.plan == plan) & attempts.c.committed & (attempts.c.round == report.round - KEPT_CHECKPOINTS)
        )
        with self._writer.begin() as connection:
            stale = None
            if stored:
                latest = (plans.c.name == plan) & (plans.c.round == report.round - 1)
                if not connection.execute(
                    update(plans).where(latest).values(round=report.round, checkpoint=stored)
                ).rowcount:
                    raise StateError(f"round {report.round} does not follow the last committed round")
                stale = connection.scalar(select(attempts.c.checkpoint).where(expired))
                connection.execute(update(attempts).where(expired).values(checkpoint=None))
            record = {"round": report.round, "committed": report.committed, "report": dataclasses.asdict(report)}
            connection.execute(insert(attempts).values(plan=plan, checkpoint=stored, **record))
            if result.participations:
                connection.execute(
                    update(devices).where(devices.c.identity == bindparam("device")),
                    [{"device": device, "participations": count} for device, count in result.participations.items()],
                )
        if stale:
            self.blobs.delete(stale)

    def note_activity(self, plan: str, activity: str) -> None:
        with self._writer.begin() as connection:
            connection.execute(update(plans).where(plans.c.name == plan).values(activity=activity))

    def status(self, name: str | None = None) -> dict[str, Any]:
        plan = self._plan(name)
        of_plan = select(attempts.c.report).where(attempts.c.plan == plan.name).order_by(attempts.c.id.desc()).limit(1)
        with self._engine.connect() as connection:
            last_attempt = connection.scalar(of_plan)
            last_round = connection.scalar(of_plan.where(attempts.c.committed, attempts.c.round == plan.round))
        return {
            "plan": plan.name,
            "round": plan.round,
            "rounds": decode(plan.manifest, Manifest).settings.rounds.rounds,
            "activity": plan.activity,
            "address": self.setting("address"),
            "devices": self.enrolled(plan.name),
            "epsilon": last_attempt["epsilon"] if last_attempt else None,
            "abandoned": last_attempt["abandoned"] if last_attempt else None,
            "last_round": last_round,
        }

    def invite(self, name: str | None = None) -> str:
        """A new invite. Only its hash is kept."""
        manifest, address, token = self.manifest(name), self.setting("address"), os.urandom(16)
        if address is None:
            raise StateError("the server has no address yet: wait until `edgefed serve` says that it is listening")
        with self._writer.begin() as connection:
            token_hash = hashlib.sha256(token).digest()
            connection.execute(insert(invites).values(token_hash=token_hash, plan=manifest.name, created=time.time()))
        terms = Terms.of(manifest.settings)
        return to_line(Invite(address, self.keys.pin, self.keys.publisher.public, manifest.name, terms, token))

    def enrol(self, token: bytes, identity: bytes, access_hash: bytes) -> tuple[str, bool]:
        """The plan that the invite is for, and whether the device is new."""
        token_hash = hashlib.sha256(token).digest()
        with self._writer.begin() as connection:
            plan = connection.scalar(select(invites.c.plan).where(invites.c.token_hash == token_hash))
            if plan is None:
                raise InviteError("this invite was not made by this server")
            same = (devices.c.identity == identity) | (devices.c.access_hash == access_hash)
            if known := connection.execute(select(devices).where(same)).first():
                if (known.identity, known.access_hash, known.plan) != (identity, access_hash, plan):
                    raise InviteError("this key is already enrolled in another way")
                return plan, False
            row = {"identity": identity, "access_hash": access_hash, "plan": plan, "invite": token_hash}
            connection.execute(insert(devices).values(enrolled=time.time(), participations=0, **row))
        return plan, True

    def device(self, access_hash: bytes) -> tuple[bytes, str] | None:
        """The identity and plan of the device that calls with this secret."""
        with self._engine.connect() as connection:
            row = connection.execute(select(devices).where(devices.c.access_hash == access_hash)).first()
        return (row.identity, row.plan) if row else None

    def enrolled(self, plan: str) -> int:
        with self._engine.connect() as connection:
            return connection.scalar(select(func.count()).where(devices.c.plan == plan)) or 0

    def participations(self, plan: str) -> dict[bytes, int]:
        counted = (devices.c.plan == plan) & (devices.c.participations > 0)
        with self._engine.connect() as connection:
            return {row.identity: row.participations for row in connection.execute(select(devices).where(counted))}
