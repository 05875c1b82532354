"""Devices that belong to the fleet, and plans that follow one another."""

from typing import Any

from alembic import op
from sqlalchemy import (
    JSON,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Integer,
    LargeBinary,
    MetaData,
    String,
    Table,
    false,
    select,
    true,
)

revision = "3"
down_revision = "2"


def upgrade() -> None:
    _add_erasure()
    _let_plans_follow_each_other()
    _enrol_devices_in_the_fleet()
    _add_metrics()
    _tell_copies_apart()


def _table(name: str) -> Table:
    return Table(name, MetaData(), autoload_with=op.get_bind())


def _rows(name: str) -> list[dict[str, Any]]:
    return [row._asdict() for row in op.get_bind().execute(select(_table(name)))]


def _add_metrics() -> None:
    op.add_column("releases", Column("evaluation_metrics", JSON(none_as_null=True)))


def _add_erasure() -> None:
    op.add_column("plans", Column("rewinds", Integer, nullable=False, server_default="0"))
    op.add_column("releases", Column("withdrawn", Boolean, nullable=False, server_default=false()))
    op.create_table(
        "contributions",
        Column("plan", String, ForeignKey("plans.name"), primary_key=True),
        Column("device", LargeBinary, primary_key=True),
        Column("first_round", Integer, nullable=False),
        Column("count", Integer, nullable=False),
    )
    op.create_index("contributions_by_device", "contributions", ["device"])
    # Nothing says who was in the rounds so far, so each device counts as having been in the first.
    op.execute(
        "INSERT INTO contributions (plan, device, first_round, count) "
        "SELECT plan, identity, 1, 0 FROM devices JOIN plans ON plans.name = devices.plan WHERE plans.round > 0"
    )


def _let_plans_follow_each_other() -> None:
    op.add_column("plans", Column("family", String, nullable=False, server_default=""))
    op.add_column("plans", Column("trains", Boolean, nullable=False, server_default=true()))
    op.add_column("plans", Column("successor", String))
    op.add_column("plans", Column("added", Double, nullable=False, server_default="0"))
    op.add_column("plans", Column("turn", Double, nullable=False, server_default="0"))
    plans = _table("plans")
    op.execute(plans.update().values(family=plans.c.name))


def _enrol_devices_in_the_fleet() -> None:
    """SQLite cannot drop a foreign key, so both tables are made anew.

    Where there are several plans, their devices were kept apart on purpose, and stay so.
    """
    invites, devices, several = _rows("invites"), _rows("devices"), len(_rows("plans")) > 1
    spent = [
        {"plan": row["plan"], "device": row["identity"], "uploads": uploads}
        for row in devices
        if (uploads := row.pop("participations"))
    ]
    for row in invites + devices:
        plan = row.pop("plan")
        row["family"] = plan if several else None
    op.drop_table("devices")
    op.drop_table("invites")
    new_invites = op.create_table(
        "invites",
        Column("token_hash", LargeBinary, primary_key=True),
        Column("family", String),
        Column("created", Double, nullable=False),
        Column("expires", Double, nullable=False),
        Column("uses", Integer, nullable=False),
        Column("used", Integer, nullable=False),
        Column("revoked", Boolean, nullable=False),
        Column("member", String),
        Column("terms", String, nullable=False, server_default=""),
    )
    new_devices = op.create_table(
        "devices",
        Column("identity", LargeBinary, primary_key=True),
        Column("access_hash", LargeBinary, nullable=False, unique=True),
        Column("family", String),
        Column("invite", LargeBinary, ForeignKey("invites.token_hash"), nullable=False),
        Column("enrolled", Double, nullable=False),
        Column("revoked", Boolean, nullable=False),
        Column("member", String),
        Column("arrived", Boolean, nullable=False),
        Column("name", String),
        Column("version", String),
        Column("seen", Double),
        Column("reason", String),
    )
    op.create_index("devices_by_family", "devices", ["revoked", "family"])
    op.create_index("devices_by_invite", "devices", ["invite", "arrived"])
    participations = op.create_table(
        "participations",
        Column("plan", String, ForeignKey("plans.name"), primary_key=True),
        Column("device", LargeBinary, primary_key=True),
        Column("uploads", Integer, nullable=False),
    )
    for table, rows in ((new_invites, invites), (new_devices, devices), (participations, spent)):
        op.bulk_insert(table, rows)


def _tell_copies_apart() -> None:
    op.add_column("devices", Column("revoked_at", Double))
    op.add_column("devices", Column("sessions", JSON(none_as_null=True)))
    op.add_column("devices", Column("copied", Double))
    op.add_column("devices", Column("lost_rho", Double))
    op.add_column("devices", Column("stated_rho", Double))
    op.add_column("devices", Column("former", LargeBinary))
