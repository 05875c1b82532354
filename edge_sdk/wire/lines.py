"""Records as one line of text that people copy: invites, shufflers' addresses and notices."""

import base64
import zlib
from dataclasses import dataclass
from typing import TypeVar

from edge_sdk.errors import InviteError, WireError
from edge_sdk.wire.codec import decode, encode
from edge_sdk.wire.contact import Notice
from edge_sdk.wire.records import root

T = TypeVar("T")

_PREFIX = "edgefed:"
_MAX_BYTES = 1 << 14


@root(3)
@dataclass(frozen=True)
class ShufflerAddress:
    address: str
    pin: bytes
    sealing_key: bytes


_TITLES: dict[type, str] = {ShufflerAddress: "shuffler's line", Notice: "notice"}


def to_line(record: object) -> str:
    # zlib shortens the line, and its checksum catches typing errors.
    return _PREFIX + base64.urlsafe_b64encode(zlib.compress(encode(record), 9)).decode().rstrip("=")


def from_line(line: str, kind: type[T]) -> T:
    """Spaces and line breaks, which mail and terminals add, are ignored."""
    title = _TITLES.get(kind, "invite")
    text = "".join(line.split()).strip("\"'")
    if not text.lower().startswith(_PREFIX):
        raise InviteError(f"this is not an edgefed {title}: it must start with {_PREFIX!r}")
    try:
        inflater = zlib.decompressobj()
        data = inflater.decompress(base64.urlsafe_b64decode(text[len(_PREFIX) :] + "=="), _MAX_BYTES)
        if inflater.eof and not inflater.unused_data:
            return decode(data, kind)
    except WireError as error:
        raise InviteError(f"the {title} cannot be read: {error}") from None
    except (ValueError, zlib.error):
        pass
    raise InviteError(f"the {title} is cut short or mistyped: copy the whole line again")
