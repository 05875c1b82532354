"""Invites' terms, what limits a change of settings, and the intervals of releases' accuracies."""

import json
from typing import Any

from alembic import op
from sqlalchemy import JSON, Boolean, Column, Connection, MetaData, Row, String, Table, false, func, select

from edge_sdk.plan import Manifest
from edge_sdk.privacy.terms import Terms

revision = "2"
down_revision = "1"

_TERMS = ("aggregation", "minimum", "collusion", "shufflers", "epsilon", "delta", "noise")


def upgrade() -> None:
    op.add_column("plans", Column("doing", String, nullable=False, server_default="starting"))
    op.add_column("plans", Column("begun", Boolean, nullable=False, server_default=false()))
    op.add_column("plans", Column("unaccounted", Boolean, nullable=False, server_default=false()))
    op.add_column("plans", Column("files", JSON, nullable=False, server_default="{}"))
    op.add_column("releases", Column("accuracy_interval", JSON(none_as_null=True)))
    op.add_column("invites", Column("terms", String, nullable=False, server_default=""))
    connection, metadata = op.get_bind(), MetaData()
    metadata.reflect(connection)
    for plan in connection.execute(select(metadata.tables["plans"])).all():
        _fill_in(connection, dict(metadata.tables), plan)


def _fill_in(connection: Connection, tables: dict[str, Table], plan: Row[Any]) -> None:
    def set_values(table: str, **values: object) -> None:
        key = tables[table].c["name" if table == "plans" else "plan"]
        connection.execute(tables[table].update().where(key == plan.name).values(**values))

    settings, attempts, releases = Manifest.from_bytes(plan.manifest).settings, tables["attempts"], tables["releases"]

    # With devices enrolled, settings could only get stricter, so none holds stricter terms than the present ones.
    terms = Terms.of(settings)
    set_values("invites", terms=json.dumps({name: getattr(terms, name) for name in _TERMS}))

    reports = connection.scalars(select(attempts.c.report).where(attempts.c.plan == plan.name))
    noised = [report["epsilon"] is not None for report in reports]
    begun = bool(noised or plan.most_participations or "is running" in plan.activity)
    set_values("plans", begun=begun, unaccounted=settings.privacy.epsilon is not None and not all(noised))
    if plan.activity.startswith(("finished", "held up")):  # The two that outlast their server.
        set_values("plans", doing=plan.activity.partition(":")[0].replace(" ", "_"))
    if any(noised):
        set_values("releases", accuracy_interval=[0, 1])  # All that is known of a noised figure without its interval.

    # Each release, revocation and change of state or settings raised the revision. If none is left over for settings,
    # the holdout is as it always was.
    devices = tables["devices"]
    released = connection.execute(select(func.count()).where(releases.c.plan == plan.name)).scalar_one()
    revoked = connection.execute(
        select(func.count()).where(devices.c.plan == plan.name, devices.c.revoked)
    ).scalar_one()
    if settings.training.holdout and plan.revision == released + (revoked > 0) + (plan.state != "running"):
        checkpoints = tables["checkpoints"]
        for row in connection.execute(select(checkpoints).where(checkpoints.c.plan == plan.name)).all():
            if row.evaluation:
                this = (checkpoints.c.plan == plan.name) & (checkpoints.c.round == row.round)
                connection.execute(
                    checkpoints.update().where(this).values(evaluation=row.evaluation | {"held_out": True})
                )
