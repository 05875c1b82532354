"""Servers' folders with a history, made without running any round."""

import dataclasses
import os
import shutil
from contextlib import closing
from pathlib import Path

import numpy as np
from alembic import command, config
from sqlalchemy import MetaData, select

from edge_sdk.privacy.invite import Invite
from edge_sdk.wire.lines import from_line
from edge_server.admin.operator import Operator
from edge_server.rounds import Checkpoint, Result, RoundReport
from edge_server.storage import Store, database


def start(folder, plan, services=None, **named):
    with closing(Store(folder, create=True, services=services)) as store:
        Operator(store).add(plan, named, serving=True)
        store.remember(address="https://127.0.0.1:1")


def enrol(folder):
    """Returns the new device's key."""
    with closing(Store(folder)) as store:
        token, key = from_line(Operator(store).invite()["invite"], Invite).token, os.urandom(32)
        store.fleet.enrol(token, key, key)
    return key


def train(folder, rounds=1, memory=None, **figures):
    """Commit rounds of a bare plan. After round N, every weight is N."""
    with closing(Store(folder)) as store:
        lease = store.plans.acquire(store.plans.head().name, "here", 0, force=True)
        store.history.sweep(lease)
        for _ in range(rounds):
            number = store.plans.head().round + 1
            report = dataclasses.replace(RoundReport(number, None, 0.0, 1.0, 3, 3, 3), **figures)
            checkpoint = Checkpoint(number, np.full(100, number, np.float32), {}, 1.0, 1.0, memory or {})
            result = Result(report, checkpoint if report.committed else None, frozenset())
            store.history.commit(lease, os.urandom(16), result, 100)


def to_first_revision(folder):
    """Leave what release 0.1.0 would have stored: its tables, its reports' fields, and no notes."""

    def old(value):
        added = ("held_out", "accuracy_interval", "loss_interval")
        return {name: one for name, one in value.items() if name not in added} if isinstance(value, dict) else value

    with closing(Store(folder)) as store, store.database.write() as connection:
        tables = MetaData()
        tables.reflect(connection)
        rows = {name: connection.execute(select(table)).mappings().all() for name, table in tables.tables.items()}
        for name in store.blobs.names("progress"):
            store.blobs.delete("progress", name)
        tables.drop_all(connection)
        settings = config.Config(attributes={"connection": connection})
        settings.set_main_option("script_location", str(Path(database.__file__).with_name("migrations")))
        command.upgrade(settings, "1")
        tables = MetaData()
        tables.reflect(connection)
        for table in tables.sorted_tables:
            for row in rows[table.name] if table.name != "alembic_version" else ():
                given = {name: old(row[name]) for name in table.c.keys() if row[name] is not None}  # noqa: SIM118
                connection.execute(table.insert().values(given))


def copy(source, target):
    shutil.rmtree(target, ignore_errors=True)
    return shutil.copytree(source, target)
