"""The first tables."""

from alembic import op
from sqlalchemy import JSON, Boolean, Column, Double, ForeignKey, Index, Integer, LargeBinary, String

revision = "1"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "server",
        Column("key", String, primary_key=True),
        Column("value", String, nullable=False),
    )
    op.create_table(
        "plans",
        Column("name", String, primary_key=True),
        Column("manifest", LargeBinary, nullable=False),
        Column("round", Integer, nullable=False),
        Column("checkpoint", LargeBinary, nullable=False),
        Column("activity", String, nullable=False),
    )
    op.create_table(
        "attempts",
        Column("id", Integer, primary_key=True),
        Column("plan", String, ForeignKey("plans.name"), nullable=False),
        Column("round", Integer, nullable=False),
        Column("committed", Boolean, nullable=False),
        Column("report", JSON, nullable=False),
        Column("checkpoint", LargeBinary),
        Index("attempts_by_plan", "plan", "committed", "round"),
    )
    op.create_table(
        "invites",
        Column("token_hash", LargeBinary, primary_key=True),
        Column("plan", String, ForeignKey("plans.name"), nullable=False),
        Column("created", Double, nullable=False),
    )
    op.create_table(
        "devices",
        Column("identity", LargeBinary, primary_key=True),
        Column("access_hash", LargeBinary, nullable=False, unique=True),
        Column("plan", String, ForeignKey("plans.name"), nullable=False, index=True),
        Column("invite", LargeBinary, ForeignKey("invites.token_hash"), nullable=False),
        Column("enrolled", Double, nullable=False),
        Column("participations", Integer, nullable=False),
    )
