"""Opening the database, and bringing it up to this version's tables."""

from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, create_engine, event, inspect, text
from sqlalchemy.exc import DatabaseError

from edge_sdk.errors import StateError
from edge_server.storage.tables import REVISION


def open_database(path: Path) -> Engine:
    if not path.exists():
        path.touch(mode=0o600)
    engine = create_engine(URL.create("sqlite", database=str(path)), connect_args={"timeout": 30})
    event.listen(engine, "connect", _configure)
    event.listen(engine, "begin", _begin)
    try:
        with engine.connect() as connection:
            current = _revision(connection) == REVISION
        if not current:
            with writing(engine).begin() as connection:
                _migrate(connection)
    except DatabaseError as error:
        raise StateError(f"cannot open {path}: {error.orig}") from None
    return engine


def writing(engine: Engine) -> Engine:
    """The engine for transactions that write. They queue for the lock at their start, so none fails halfway."""
    return engine.execution_options(writes=True)


def _configure(connection: Any, _: object) -> None:
    connection.isolation_level = None  # The driver's own transactions leave out reads and changes to tables.
    for pragma in ("journal_mode = WAL", "synchronous = FULL", "foreign_keys = ON"):
        connection.execute(f"PRAGMA {pragma}")


def _begin(connection: Connection) -> None:
    connection.exec_driver_sql("BEGIN IMMEDIATE" if connection.get_execution_options().get("writes") else "BEGIN")


def _revision(connection: Connection) -> str | None:
    if not inspect(connection).has_table("alembic_version"):
        return None
    return connection.scalar(text("SELECT version_num FROM alembic_version"))  # type: ignore[no-any-return]


def _migrate(connection: Connection) -> None:
    # Alembic takes longer to import than most commands take to run.
    from alembic import command, config, util

    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
    try:
        command.upgrade(settings, "head")
    except util.CommandError:
        raise StateError(f"the server's state has version {_revision(connection)}: upgrade edgefed") from None
