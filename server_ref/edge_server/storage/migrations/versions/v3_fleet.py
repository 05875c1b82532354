"""Devices that belong to the fleet, and plans that follow one another."""

revision = "3"
down_revision = "2"


def upgrade() -> None:
    pass
