"""One hash of a whole roster, which a device that holds only its neighbours' cards can compute: a Merkle tree.

Devices sign it with the survivors. So those who confirm to each other were all shown parts of the same roster.
"""

from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence

from edge_sdk.keystream import digest
from edge_sdk.wire.bits import split

_HASH_BYTES = 32

Span = tuple[int, int]


def _outside(start: int, stop: int, circle: Sequence[int]) -> Iterator[Span]:
    """The largest subtrees that hold none of the circle's places, from left to right."""
    inside = bisect_left(circle, stop) - bisect_left(circle, start)
    if inside == 0:
        yield start, stop
    elif inside < stop - start:
        middle = (start + stop) // 2
        yield from _outside(start, middle, circle)
        yield from _outside(middle, stop, circle)


def _subtree(start: int, stop: int, hashes: dict[Span, bytes]) -> bytes:
    """The hash of these places. It is added to `hashes`, which has at least those of the leaves below it."""
    if (start, stop) not in hashes:
        middle = (start + stop) // 2
        hashes[start, stop] = digest(_subtree(start, middle, hashes), _subtree(middle, stop, hashes))
    return hashes[start, stop]


class RosterTree:
    """The server has all cards by place. A device has those of its circle, and the `proof` that the server gave it."""

    def __init__(self, size: int, cards: Mapping[int, bytes], proof: bytes = b"") -> None:
        self._size = size
        spans = list(_outside(0, size, sorted(cards)))
        self._hashes = dict(zip(spans, split(proof, _HASH_BYTES, len(spans)), strict=True))
        self._hashes |= {(place, place + 1): digest(card) for place, card in cards.items()}
        self.root = _subtree(0, size, self._hashes)

    def proof(self, circle: Sequence[int]) -> bytes:
        return b"".join(self._hashes[span] for span in _outside(0, self._size, circle))
