"""A device's examples in SQLite. Any thread or process may append while another trains."""

import itertools
import json
import logging
import math
import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from edge_sdk.arrays import Array
from edge_sdk.device.data.source import Source, pick_columns
from edge_sdk.device.state import clock
from edge_sdk.device.state.files import EXAMPLES, has_opted_out, shred
from edge_sdk.errors import DataError, RowError, StateError
from edge_sdk.features.base import Raw
from edge_sdk.plan import Plan
from edge_sdk.plan.model import Model
from edge_sdk.tasks.examples import ArrayExamples, Examples
from edge_sdk.training.examples import check_examples, join_examples
from edge_sdk.training.scale import ScaleError

T = TypeVar("T")

DEFAULT_MAX_AGE_DAYS = 90.0
DEFAULT_MAX_BYTES = 64_000_000

_VERSION = 1
_ROW_OVERHEAD = 48  # What SQLite spends on a row and its index entry.
_BUSY_SECONDS = 30.0
# An example's time is its boot's `start` plus its `uptime`, so that a corrected calendar moves one number.
# `total` is the size of all examples up to and including this one, so that the cap needs no sum.
_SCHEMA = (
    f"CREATE TABLE limits AS SELECT {DEFAULT_MAX_AGE_DAYS} AS max_age_days, {DEFAULT_MAX_BYTES} AS max_bytes",
    "CREATE TABLE boots (id INTEGER PRIMARY KEY, name TEXT UNIQUE, earliest REAL, start REAL)",
    "CREATE TABLE layouts (id INTEGER PRIMARY KEY, fields TEXT UNIQUE)",
    "CREATE TABLE examples (total INTEGER PRIMARY KEY, boot INTEGER, uptime REAL, layout INTEGER, content BLOB)",
    "CREATE INDEX by_age ON examples (boot, uptime)",
    f"PRAGMA user_version = {_VERSION}",
)

log = logging.getLogger("edgefed.device")


class ExampleStore(Source):
    """The examples in a state folder. Nothing is created until the first one arrives.

    Examples older than `max_age_days` are erased, and so are the oldest beyond `max_bytes`. A limit that is given is
    kept in the store, for every program that opens it.
    """

    def __init__(
        self, state_dir: str | os.PathLike[str], *, max_age_days: float | None = None, max_bytes: int | None = None
    ) -> None:
        self.folder = Path(state_dir).absolute()
        self.path = self.folder / EXAMPLES
        self.problem: str | None = None
        """Why the last `read` left examples out, if it did."""
        self._limits = {"max_age_days": max_age_days, "max_bytes": max_bytes}
        for name, limit in self._limits.items():
            if limit is not None and not (isinstance(limit, int | float) and limit > 0):
                raise DataError(f"{name} must be a number above 0, not {limit!r}")
        if (max_age_days or max_bytes) and self.path.exists():
            self.expire()

    def append(self, *arrays: Any, **named: Any) -> int:
        """Add rows, all or none: one array for each of the model's inputs and targets, in order or by name.

        Returns how many were kept, which is 0 once the owner has opted out.
        """
        if bool(arrays) == bool(named):
            raise DataError("give the arrays either in the model's order or by name, as in append(x=x, y=y)")
        packed = list(_pack(named or {str(index): array for index, array in enumerate(arrays)}))
        if not packed or has_opted_out(self.folder):
            return 0
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with self._writing() as db:
            if has_opted_out(self.folder):
                return 0
            size = sum(len(rows) * (rows.itemsize + _ROW_OVERHEAD) for _, rows in packed)
            if size > (cap := _one(db, "SELECT max_bytes FROM limits")):
                raise DataError(f"these examples take {size:,} bytes and the store holds {cap:,}: raise max_bytes")
            moment = clock.now()
            boot, total = _note_boot(db, moment), _one(db, "SELECT coalesce(max(total), 0) FROM examples")
            for fields, rows in packed:
                db.execute("INSERT OR IGNORE INTO layouts (fields) VALUES (?)", (fields,))
                layout = _one(db, "SELECT id FROM layouts WHERE fields = ?", fields)
                step = rows.itemsize + _ROW_OVERHEAD
                db.executemany(
                    "INSERT INTO examples VALUES (?, ?, ?, ?, ?)",
                    ((total + step * n, boot, moment.uptime, layout, row.tobytes()) for n, row in enumerate(rows, 1)),
                )
                total += step * len(rows)
            _trim(db, moment)
        return sum(len(rows) for _, rows in packed)

    def append_rows(self, rows: Iterable[Mapping[str, Any] | Sequence[Any]]) -> int:
        """As `append`, from rows such as `{"x": [0.1, 0.4], "y": 1}` or `([0.1, 0.4], 1)`."""
        named = [row if isinstance(row, Mapping) else {str(i): value for i, value in enumerate(row)} for row in rows]
        for index, row in enumerate(named):
            if row.keys() != named[0].keys():
                raise DataError(f"row {index} has the columns {list(row)}, but row 0 has {list(named[0])}")
        return self.append(**{name: [row[name] for row in named] for name in named[0]}) if named else 0

    def read(self, plan: Plan | Model) -> tuple[Array, ...]:
        """A copy of the examples, oldest first, as the model takes them.

        Rows that do not fit are left out and named in `problem`. If none fits, that is a `DataError`.
        """
        model = plan.model if isinstance(plan, Plan) else plan
        pieces, faults, start = [], [], 0
        for fields, content in self._runs():
            rows = np.frombuffer(content, _row_type(fields))
            for first, count, result in _sift(model, rows, start):
                if isinstance(result, DataError):
                    faults.append((first, count, result))
                else:
                    pieces.append(result)
            start += len(rows)
        problem = None
        if faults:
            first, _, error = faults[0]
            cause = RowError(first, error.column, error.problem) if isinstance(error, RowError) else error
            problem = f"{sum(count for _, count, _ in faults)} of {start} stored examples do not fit: {cause}"
            if not pieces:
                raise DataError(problem)
            if self.problem is None:
                log.warning("%s", problem)
        self.problem = problem
        return join_examples(model, pieces)

    def examples(self, plan: Plan) -> Examples:
        return ArrayExamples(plan.model, self.read(plan))

    def chunks(self, names: Sequence[str]) -> Iterator[Raw]:
        for fields, content in self._runs():
            rows = np.frombuffer(content, _row_type(fields))
            yield pick_columns({name: rows[name] for name in rows.dtype.names or ()}, names)

    def __len__(self) -> int:
        return self._select("count(*)", lambda cursor: cursor.fetchone()[0]) or 0

    def expire(self) -> None:
        """Erase what is past the limits. `append` does so too, and a running `Client` every ten minutes."""
        if self.path.exists():
            with self._writing() as db:
                moment = clock.now()
                _note_boot(db, moment)
                _trim(db, moment)

    def erase(self) -> None:
        """Overwrite and remove every example. It works on a full disk, and on a damaged store."""
        if not self.path.exists():
            return
        try:
            with self._open() as db:
                db.execute("PRAGMA journal_mode = MEMORY")  # A journal on disk would be one more copy.
                if _is_laid_out(db, self.path):
                    db.executescript(
                        "BEGIN; DELETE FROM examples; DELETE FROM layouts; DELETE FROM boots; COMMIT;"
                        "PRAGMA incremental_vacuum;"
                    )
        except StateError:
            shred(self.path)
            shred(self.path.with_name(f"{EXAMPLES}-journal"))

    def _runs(self) -> list[tuple[str, bytearray]]:
        """The layout and content of each run of examples that share a layout."""

        def gather(cursor: sqlite3.Cursor) -> list[tuple[str, bytearray]]:
            layouts, runs = dict(cursor.connection.execute("SELECT id, fields FROM layouts")), []
            for layout, rows in itertools.groupby(cursor, lambda row: row[0]):
                runs.append((layouts[layout], content := bytearray()))
                for row in rows:
                    content += row[1]
            return runs

        return self._select("layout, content", gather) or []

    def _select(self, what: str, collect: Callable[[sqlite3.Cursor], T]) -> T | None:
        """Reading writes nothing, so it works on a full disk; what has expired is passed over."""
        if not self.path.exists():
            return None
        with self._open() as db:
            db.execute("BEGIN")
            if not _is_laid_out(db, self.path):
                return None
            moment = clock.now()
            query = f"""
                SELECT {what} FROM examples CROSS JOIN boots ON boot = id
                WHERE uptime + CASE name WHEN :boot THEN :start ELSE start END >= :cutoff ORDER BY total"""
            start = _boot_start(db, moment)[1]
            return collect(db.execute(query, {"boot": moment.boot, "start": start, "cutoff": _cutoff(db, moment)}))

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self.path, _BUSY_SECONDS, isolation_level=None)) as db:
                db.execute("PRAGMA secure_delete = ON")
                yield db
        except sqlite3.Error as error:
            raise StateError(f"cannot use the examples in {self.path}: {error}") from None

    @contextmanager
    def _writing(self) -> Iterator[sqlite3.Connection]:
        with suppress(FileExistsError):
            self.path.touch(0o600, exist_ok=False)  # SQLite gives its journal the same permissions.
        with self._open() as db:
            if not self.path.stat().st_size:
                db.execute("PRAGMA auto_vacuum = INCREMENTAL")
            db.executescript("PRAGMA journal_mode = TRUNCATE; PRAGMA synchronous = FULL; BEGIN IMMEDIATE")
            if not _is_laid_out(db, self.path):
                for statement in _SCHEMA:
                    db.execute(statement)
            for name, limit in self._limits.items():
                if limit is not None:
                    db.execute(f"UPDATE limits SET {name} = ?1 WHERE {name} != ?1", (limit,))
            yield db
            db.execute("COMMIT")


def _one(db: sqlite3.Connection, query: str, *values: object) -> Any:
    return db.execute(query, values).fetchone()[0]


def _is_laid_out(db: sqlite3.Connection, path: Path) -> bool:
    version = _one(db, "PRAGMA user_version")
    if version not in (0, _VERSION):
        raise StateError(f"{path} has format version {version}, and this edgefed reads {_VERSION}: upgrade edgefed")
    return bool(version)


def _boot_start(db: sqlite3.Connection, moment: clock.Moment) -> tuple[float, float]:
    """The earliest that this boot can have begun, which is at the last example before it, and when it did begin."""
    known = db.execute("SELECT earliest FROM boots WHERE name = ?", (moment.boot,)).fetchone()
    latest = "SELECT max(start + (SELECT max(uptime) FROM examples WHERE boot = id)) FROM boots"
    earliest = known[0] if known else (moment.boot and _one(db, latest)) or 0.0
    return earliest, max(earliest, moment.calendar - moment.uptime)


def _note_boot(db: sqlite3.Connection, moment: clock.Moment) -> int:
    db.execute(
        """INSERT INTO boots (name, earliest, start) VALUES (?1, ?2, ?3)
           ON CONFLICT (name) DO UPDATE SET start = ?3 WHERE abs(start - ?3) > 1""",
        (moment.boot, *_boot_start(db, moment)),
    )
    return int(_one(db, "SELECT id FROM boots WHERE name = ?", moment.boot))


def _cutoff(db: sqlite3.Connection, moment: clock.Moment) -> float:
    return float(_boot_start(db, moment)[1] + moment.uptime - _one(db, "SELECT max_age_days FROM limits") * clock.DAY)


def _trim(db: sqlite3.Connection, moment: clock.Moment) -> None:
    cutoff = _cutoff(db, moment)
    expired = db.execute("SELECT id, ? - start FROM boots", (cutoff,)).fetchall()
    db.executemany("DELETE FROM examples WHERE boot = ? AND uptime < ?", expired)
    db.execute(
        "DELETE FROM boots WHERE name != ? AND NOT EXISTS (SELECT 1 FROM examples WHERE boot = id)", [moment.boot]
    )
    edge = _one(db, "SELECT coalesce((SELECT max(total) FROM examples), 0) - max_bytes FROM limits")
    db.execute("DELETE FROM examples WHERE total <= ?", (edge,))
    db.execute(
        f"""DELETE FROM examples WHERE total = (SELECT min(total) FROM examples)
            AND total - length(content) - {_ROW_OVERHEAD} < ?""",
        (edge,),
    )


def _row_type(fields: str) -> np.dtype[Any]:
    return np.dtype([(name, kind, tuple(shape)) for name, kind, shape in json.loads(fields)])


def _pack(columns: Mapping[str, Any]) -> Iterator[tuple[str, Array]]:
    """Runs of rows that share a layout: its description, and the rows as one structured array."""
    for name, column in columns.items():
        if isinstance(column, str | bytes) or not hasattr(column, "__len__") or getattr(column, "ndim", 1) == 0:
            raise DataError(f"{_title(name)} must be an array of rows, not {column!r:.60}; for one row, use [row]")
    if len(counts := {len(column) for column in columns.values()}) > 1:
        raise DataError(f"the arrays differ in their numbers of rows: {sorted(counts)}")
    try:
        runs = [(0, {name: np.asarray(column) for name, column in columns.items()})]
        if any(array.dtype == object for array in runs[0][1].values()):
            raise ValueError
    except ValueError:
        runs = [
            (row, {name: _row(name, column, row) for name, column in columns.items()}) for row in range(min(counts))
        ]
    for first, arrays in runs if min(counts) else ():
        arrays = {name: _numbers(name, array, first) for name, array in arrays.items()}
        fields = json.dumps([(name, array.dtype.str, array.shape[1:]) for name, array in arrays.items()])
        rows = np.empty(min(map(len, arrays.values())), _row_type(fields))
        if not rows.itemsize:
            raise DataError(f"row {first} holds no values")
        for name, array in arrays.items():
            rows[name] = array
        yield fields, rows


def _title(name: str) -> str:
    return f"array {name}" if name.isdecimal() else name


def _row(name: str, column: Any, row: int) -> Array:
    try:
        return np.asarray([column[row]])
    except ValueError:
        raise RowError(row, _title(name), "is not a rectangular array") from None


def _numbers(name: str, array: Array, first: int) -> Array:
    if array.dtype.kind not in "biuf":
        raise RowError(first, _title(name), f"must hold numbers, not {array.tolist()[0]!r:.60}")
    if array.dtype.kind == "f" and not (finite := np.abs(array) <= np.finfo(np.float32).max).all():
        row, position = divmod(int(finite.argmin()), math.prod(array.shape[1:]))
        value = array[row].flat[position]
        raise RowError(first + row, _title(name), f"holds {value}, which is not a finite 32-bit number")
    return array


def _sift(model: Model, rows: Array, start: int) -> Iterator[tuple[int, int, tuple[Array, ...] | DataError]]:
    """Each stretch of rows, with its checked arrays or its fault. Halving keeps the cost near that of one check."""
    names = list(rows.dtype.names or ())
    if not names[0].isdecimal():
        wanted = [column.name for column in model.columns]
        if not set(wanted) <= set(names):
            yield start, len(rows), DataError(f"they have the columns {names}, and the model takes {wanted}")
            return
        names = wanted
    try:
        yield start, len(rows), check_examples(model, [rows[name].copy() for name in names])
    except ScaleError as error:
        yield start + error.row, int(error.rows.sum()), error
        if not error.rows.all():
            yield from _sift(model, rows[~error.rows], start)
    except DataError as error:
        if len(rows) == 1 or not isinstance(error, RowError) or error.position is None:
            yield start, len(rows), error
        else:
            yield from _sift(model, rows[: len(rows) // 2], start)
            yield from _sift(model, rows[len(rows) // 2 :], start + len(rows) // 2)
