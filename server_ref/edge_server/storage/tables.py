"""The database as the code sees it. A change here needs a new file in `migrations/versions`; a test compares them."""

from sqlalchemy import JSON, Boolean, Column, Double, ForeignKey, Index, Integer, LargeBinary, MetaData, String, Table

REVISION = "1"

metadata = MetaData()

server = Table(
    "server",
    metadata,
    Column("key", String, primary_key=True),
    Column("value", String, nullable=False),
)

plans = Table(
    "plans",
    metadata,
    Column("name", String, primary_key=True),
    Column("manifest", LargeBinary, nullable=False),
    Column("round", Integer, nullable=False),
    Column("checkpoint", LargeBinary, nullable=False),
    Column("activity", String, nullable=False),
)

attempts = Table(
    "attempts",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("plan", String, ForeignKey("plans.name"), nullable=False),
    Column("round", Integer, nullable=False),
    Column("committed", Boolean, nullable=False),
    Column("report", JSON, nullable=False),
    Column("checkpoint", LargeBinary),
    Index("attempts_by_plan", "plan", "committed", "round"),
)

invites = Table(
    "invites",
    metadata,
    Column("token_hash", LargeBinary, primary_key=True),
    Column("plan", String, ForeignKey("plans.name"), nullable=False),
    Column("created", Double, nullable=False),
)

devices = Table(
    "devices",
    metadata,
    Column("identity", LargeBinary, primary_key=True),
    Column("access_hash", LargeBinary, nullable=False, unique=True),
    Column("plan", String, ForeignKey("plans.name"), nullable=False, index=True),
    Column("invite", LargeBinary, ForeignKey("invites.token_hash"), nullable=False),
    Column("enrolled", Double, nullable=False),
    Column("participations", Integer, nullable=False),
)
