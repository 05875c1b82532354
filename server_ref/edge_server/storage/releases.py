"""Each plan's sequence of releases. A rollback is a new entry that restores an earlier one."""

import time
from collections.abc import Callable
from typing import Any

from sqlalchemy import Connection, Row, insert, select, update

from edge_sdk.errors import StateError
from edge_sdk.identity import Signer
from edge_sdk.metrics.figures import MetricFigures
from edge_sdk.release import Release, describe, reissue
from edge_sdk.wire.codec import decode, encode
from edge_sdk.wire.messages import SignedRelease
from edge_server.storage.blobs import PARTS, Blobs
from edge_server.storage.database import Database
from edge_server.storage.plans import lock, revise
from edge_server.storage.tables import checkpoints, releases

_LISTED = ("sequence", "round", "int8", "accuracy", "accuracy_interval", "evaluation_metrics", "created", "restores")
_RESTORED = ("round", "int8", "accuracy", "accuracy_interval", "evaluation_metrics", "previous")


class Releases:
    def __init__(
        self, database: Database, blobs: Blobs, publisher: Signer, note_progress: Callable[[str], None]
    ) -> None:
        self._database, self._blobs, self._publisher, self._note_progress = database, blobs, publisher, note_progress

    def add(
        self,
        release: Release,
        accuracy: float | None,
        interval: list[float] | None = None,
        metrics: MetricFigures | None = None,
    ) -> dict[str, Any]:
        """Make it the plan's newest, under the next sequence number. Its checkpoint is kept from now on."""
        plan, known = release.description.manifest.name, set(self._blobs.names(PARTS))
        for sha256, content in release.by_hash().items():
            if sha256.hex() not in known:
                self._blobs.put(PARTS, content)
        with self._database.write() as connection:
            lock(connection, plan)
            source = (checkpoints.c.plan == plan) & (checkpoints.c.round == release.round)
            connection.execute(update(checkpoints).where(source).values(kept=True))
            last = _entry(connection, plan)
            facts = {"round": release.round, "int8": release.description.int8, "restores": None}
            figures = {"accuracy": accuracy, "accuracy_interval": interval, "evaluation_metrics": metrics}
            made = self._append(connection, plan, release.signed, previous=last and last.sequence, **facts, **figures)
        self._note_progress(plan)
        return made

    def adopt(self, connection: Connection, plan: str, signed: SignedRelease) -> None:
        """List a release that the database has lost, as it was signed."""
        last, description = _entry(connection, plan), describe(signed, self._publisher.public)
        if last is None or last.sequence < signed.sequence:
            facts = {"round": description.round, "int8": description.int8, "created": description.issued / 1000}
            place = {"sequence": signed.sequence, "previous": last and last.sequence}
            connection.execute(insert(releases).values(plan=plan, signed=encode(signed), **facts, **place))

    def roll_back(self, plan: str, to: int | None = None) -> dict[str, Any]:
        """Restore release `to`, or the one that the newest replaced. Each rollback goes one step further back."""
        with self._database.write() as connection:
            lock(connection, plan)
            last = _entry(connection, plan)
            if last is None or (to is None and last.previous is None):
                raise StateError(f"{plan!r} has no earlier release to go back to")
            if to is not None and not 1 <= to <= last.sequence:
                raise StateError(f"there is no release {to}: {plan!r} has releases 1 to {last.sequence}")
            earlier = _entry(connection, plan, to or last.previous)
            if earlier is None:
                raise StateError(f"release {to} was lost with a database: `edgefed releases` lists the others")
            facts = {name: getattr(earlier, name) for name in _RESTORED}
            signed = decode(earlier.signed, SignedRelease)
            made = self._append(connection, plan, signed, restores=earlier.restores or earlier.sequence, **facts)
        self._note_progress(plan)
        return made

    def _append(self, connection: Connection, plan: str, signed: SignedRelease, **facts: Any) -> dict[str, Any]:
        last = _entry(connection, plan)
        facts |= {"sequence": last.sequence + 1 if last else 1, "created": time.time()}
        issued = int(facts["created"] * 1000)
        if last:  # A clock that is set back must not make this the older one.
            issued = max(issued, describe(decode(last.signed, SignedRelease), self._publisher.public).issued + 1)
        encoded = encode(reissue(signed, self._publisher, facts["sequence"], issued))
        connection.execute(insert(releases).values(plan=plan, signed=encoded, **facts))
        revise(connection, plan)
        return _listed(facts)

    def newest(self, plan: str) -> SignedRelease | None:
        with self._database.read() as connection:
            row = _entry(connection, plan)
        return decode(row.signed, SignedRelease) if row else None

    def load(self, plan: str) -> Release:
        """The newest, with its parts."""
        if (signed := self.newest(plan)) is None:
            raise StateError(f"{plan!r} has no release yet: `edgefed release` makes one")
        description = describe(signed, self._publisher.public)
        parts = {part.name: self._blobs.get(PARTS, part.sha256) for part in description.manifest.parts}
        return Release(signed, description, parts)

    def listed(self, plan: str, limit: int | None = None) -> list[dict[str, Any]]:
        """Newest first."""
        entries = select(*(releases.c[name] for name in _LISTED)).where(releases.c.plan == plan).limit(limit)
        return [_listed(row._asdict()) for row in self._database.rows(entries.order_by(releases.c.sequence.desc()))]


def hand_over_newest(connection: Connection, old: str, new: str) -> None:
    """Devices predict with a replaced plan's release until its successor has one, which can be rolled back to it."""
    if (last := _entry(connection, old)) and not _entry(connection, new):
        inherited = {"plan": new, "round": 0, "previous": None, "restores": None}
        connection.execute(insert(releases).values(last._asdict() | inherited))


def _listed(facts: dict[str, Any]) -> dict[str, Any]:
    entry = {name: facts[name] for name in _LISTED}
    entry["metrics"] = entry["evaluation_metrics"]["metrics"] if entry["evaluation_metrics"] else {}
    return entry | {"accuracy": None} if entry["accuracy_interval"] == [0, 1] else entry


def _entry(connection: Connection, plan: str, sequence: int | None = None) -> Row[Any] | None:
    entries = select(releases).where(releases.c.plan == plan).order_by(releases.c.sequence.desc()).limit(1)
    return connection.execute(entries.where(releases.c.sequence == sequence) if sequence else entries).first()
