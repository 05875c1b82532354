"""What one sum of a survey asks. It is published and signed in place of a model."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from edge_sdk.arrays import Array
from edge_sdk.errors import ProtocolError
from edge_sdk.plan import Manifest
from edge_sdk.plan.survey import MAX_EDGES, MAX_PREFIXES, MAX_STRING_BYTES, MAX_STRINGS
from edge_sdk.wire.codec import decode
from edge_sdk.wire.part import Part
from edge_sdk.wire.records import root

MAX_CAP = 2**40
SEPARATOR = b"\xff"  # It is in no UTF-8 text.


def pack_prefixes(prefixes: Iterable[bytes]) -> bytes:
    return b"".join(prefix + SEPARATOR for prefix in prefixes)


def unpack_prefixes(packed: bytes) -> list[bytes]:
    return packed.split(SEPARATOR)[:-1]


@dataclass(frozen=True)
class ColumnQuestion:
    packed_edges: bytes = b""
    """Rising float64 values, between which numbers are counted."""
    counted: tuple[str, ...] = ()
    packed_prefixes: bytes = b""
    """For each prefix: which bytes follow it in the device's strings, and whether one ends there."""
    measures: bool = True
    """Whether to send the sums of the numbers and their squares, or how often each of `counted` occurs."""
    cap: int = 1
    """Under noise, a device with more values than this counts as if it had this many."""

    @property
    def edges(self) -> Array:
        return np.frombuffer(self.packed_edges, "<f8")

    @cached_property
    def prefixes(self) -> list[bytes]:
        return unpack_prefixes(self.packed_prefixes)


@dataclass(frozen=True)
class Question:
    columns: tuple[ColumnQuestion, ...]
    asks_sizes: bool = False
    """Under noise: in which power of two the device's numbers of rows and words lie, from which the caps follow."""
    row_cap: int | None = 1
    """As a column's `cap`, or None if rows are not counted."""


@root(90)
@dataclass(frozen=True)
class Inquiry:
    """A question to one group of at most `size` devices, whose sum may be opened only if `minimum` are in it."""

    question: Question
    size: int
    minimum: int

    @classmethod
    def read(cls, manifest: Manifest, signed: Part, data: bytes) -> "Inquiry":
        """Raises `ProtocolError` for one that goes beyond the survey which the device has accepted."""
        if not signed.matches(data):
            raise ProtocolError("the question is not the one that was signed")
        inquiry, survey = decode(data, cls), manifest.survey
        assert survey
        size, minimum, columns = inquiry.size, inquiry.minimum, inquiry.question.columns
        if not (survey.fewest <= minimum <= size <= manifest.settings.group_size and 3 * minimum > 2 * size):
            raise ProtocolError(f"a sum of {minimum} among {size} devices is not one that the survey allows")
        row_cap = inquiry.question.row_cap
        if not (
            len(columns) == len(survey.columns)
            and sum(len(column.counted) for column in columns) <= MAX_STRINGS
            and sum(column.packed_prefixes.count(SEPARATOR) for column in columns) <= MAX_PREFIXES
            and all(map(_is_within_limits, columns))
            and (row_cap is None or 1 <= row_cap <= MAX_CAP)
        ):
            raise ProtocolError("the question is beyond the limits of a survey")
        for declared, asked in zip(survey.columns, columns, strict=True):
            if declared.kind == "numbers":
                fits = not (asked.counted or asked.prefixes) and (len(asked.edges) > 1 or not asked.measures)
            else:
                fits = not asked.packed_edges
            if not fits:
                raise ProtocolError(f"the question does not treat {declared.name!r} as {declared.kind}")
        return inquiry


def _is_within_limits(column: ColumnQuestion) -> bool:
    if len(column.packed_edges) % 8 or len(edges := column.edges) > MAX_EDGES:
        return False
    return (
        bool(np.isfinite(edges).all() and (edges[1:] > edges[:-1]).all())
        and all(len(prefix) <= MAX_STRING_BYTES for prefix in column.prefixes)
        and 1 <= column.cap <= MAX_CAP
    )
