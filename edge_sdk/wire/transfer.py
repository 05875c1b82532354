"""What devices and servers agree on so that a round survives slow and broken links."""

import re
from dataclasses import dataclass

from edge_sdk.errors import WireError

SLOWEST_RATE = 4000
"""In bytes a second. The time that a transfer spends at this rate or above does not count towards a deadline."""
PIECE_HEADER = "Edgefed-Piece"

_PIECE = re.compile(r"((?:[0-9a-f]{2}){1,64}) ([0-9a-f]{64}) ([0-9]{1,18})/([0-9]{1,18})")


@dataclass(frozen=True)
class Piece:
    """Says that a request's body is the bytes from `start` of a message with this hash and size."""

    attempt: bytes
    sha256: bytes
    start: int
    size: int

    def header(self) -> str:
        return f"{self.attempt.hex()} {self.sha256.hex()} {self.start}/{self.size}"

    @classmethod
    def parse(cls, header: str) -> "Piece":
        if not (found := _PIECE.fullmatch(header)):
            raise WireError(f"{PIECE_HEADER} must have the form 'ATTEMPT SHA256 START/SIZE'")
        return cls(bytes.fromhex(found[1]), bytes.fromhex(found[2]), int(found[3]), int(found[4]))
