"""Devices that belong to the fleet, and plans that follow one another."""

from alembic import op
from sqlalchemy import Boolean, Column, ForeignKey, Integer, LargeBinary, String, false

revision = "3"
down_revision = "2"


def upgrade() -> None:
    _add_erasure()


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
