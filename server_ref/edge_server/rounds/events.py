"""What can happen to a coordinator, and the answers that it gives. Devices are known by their public keys."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from edge_sdk.wire import messages as m
from edge_server.rounds.deadline import Direction
from edge_server.rounds.report import Result


@dataclass(frozen=True, slots=True)
class Requested:
    """A request of `size` bytes. It gets one `Response` with its `ticket`: `Wait`, if there is no other by `until`."""

    device: bytes
    request: m.Request
    ticket: int
    size: int = 0
    until: float = math.inf


@dataclass(frozen=True, slots=True)
class Transferred:
    """A device's download of the model, or its next message, has reached byte `position`."""

    device: bytes
    direction: Direction
    position: int


@dataclass(frozen=True, slots=True)
class HungUp:
    """Nobody is listening for the answer with this ticket any more."""

    device: bytes
    ticket: int


@dataclass(frozen=True, slots=True)
class Diverted:
    """A device that may have been waiting here has been sent to another plan."""

    device: bytes
    participations: int


@dataclass(frozen=True, slots=True)
class Revoked:
    """What the device has already uploaded stays in the sum."""

    device: bytes


@dataclass(frozen=True, slots=True)
class Orders:
    """The fleet, and what its operator wants. Each flag lets the running attempt end, and starts no other."""

    enrolled: int = 0
    members: Mapping[bytes, str] = field(default_factory=dict)
    paused: bool = False
    """Devices are told to return."""
    stopped: bool = False
    """Devices are told that training is finished."""
    draining: bool = False
    """Devices are left to wait."""


@dataclass(frozen=True, slots=True)
class Stored:
    """The result of a `Close` is safely stored."""

    result: Result


Event = Requested | Transferred | HungUp | Diverted | Revoked | Orders | Stored


@dataclass(frozen=True, slots=True)
class Response:
    ticket: int
    reply: m.Reply
