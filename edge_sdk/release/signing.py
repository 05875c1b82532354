"""What a publisher signs when it releases a model, and how a device checks it."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from edge_sdk.errors import PlanError, ProtocolError
from edge_sdk.identity import Signer, verify
from edge_sdk.plan import Manifest
from edge_sdk.wire import messages as m
from edge_sdk.wire.codec import decode, encode
from edge_sdk.wire.records import root

_PURPOSE = "release"


@root(73)
@dataclass(frozen=True)
class Description:
    """The plan's manifest, with the weights after `round` in place of the starting ones."""

    manifest: Manifest
    round: int
    int8: bool
    issued: int = 0
    """When a server signed it, in milliseconds of Unix time. 0 is before any that has a time."""
    withdrawn: bool | None = None
    """It has no parts, and only ends the use of all earlier releases."""


class Order(NamedTuple):
    """Which of two releases is the newer. Time comes first, since a server restored from a backup reuses numbers."""

    issued: int = 0
    sequence: int = 0

    @classmethod
    def of(cls, signed: m.SignedRelease, description: Description) -> "Order":
        return cls(description.issued, signed.sequence)


def sign(description: Description, publisher: Signer, sequence: int) -> m.SignedRelease:
    if not 1 <= sequence < 2**63:
        raise PlanError(f"a release's sequence number starts at 1, and cannot be {sequence}")
    encoded = encode(description)
    return m.SignedRelease(encoded, sequence, publisher.public, publisher.sign(_PURPOSE, encoded, b"%d" % sequence))


def describe(signed: m.SignedRelease, publisher: bytes) -> Description:
    """What `publisher` released. It raises `ProtocolError` if anyone else did, or if anything was changed."""
    if signed.publisher != publisher:
        raise ProtocolError("the release is signed by another publisher")
    verify(publisher, signed.signature, _PURPOSE, signed.description, b"%d" % signed.sequence)
    return decode(signed.description, Description)


def reissue(earlier: m.SignedRelease, publisher: Signer, sequence: int, issued: int = 0) -> m.SignedRelease:
    """An earlier release as the newest. Only the publisher can do this, which tells a rollback from a replay."""
    return sign(replace(describe(earlier, publisher.public), issued=issued), publisher, sequence)


def answer(query: m.ReleaseQuery, newest: m.SignedRelease | None, order: Order) -> m.ReleaseReply:
    """`order` is that of `newest`, or `Order()` if there is none."""
    if query.issued is None:
        # This device knows only numbers. If it is ahead, it is sent the release so that it can say why it refuses.
        return newest if newest and newest.sequence != query.sequence else m.NoNewRelease()
    held = Order(query.issued, query.sequence)
    return newest if newest and order > held else m.NoNewRelease(ahead=order < held)
