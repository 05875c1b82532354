"""The tables of release 0.1.0. Nothing leads to them: a new database is made straight from `storage.tables`."""

revision = "1"
down_revision = None
