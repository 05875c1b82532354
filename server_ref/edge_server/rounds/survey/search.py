"""Frequent strings by growing prefixes, as in TrieHH (Zhu et al., 2020): one byte of UTF-8 in each sum.

Only a prefix that enough devices hold is asked about. So of any other string, the sums show at most the one byte that
follows such a prefix.
"""

import dataclasses
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from edge_sdk.arrays import Array
from edge_sdk.plan.survey import BRANCHES, MAX_STRING_BYTES
from edge_sdk.tasks.statistics.counting import END
from edge_sdk.tasks.statistics.question import SEPARATOR, pack_prefixes, unpack_prefixes

LEAST_THRESHOLD = 2


def default_threshold(devices: int) -> int:
    """The cube root, rounded up."""
    return max(LEAST_THRESHOLD, next(root for root in range(devices + 1) if root**3 >= devices))


@dataclass(frozen=True)
class Search:
    packed_queue: bytes = b""
    """The prefixes that are over the threshold and have not been answered, in the order in which to ask."""
    found: tuple[str, ...] = ()
    cut: bool = False
    """Whether a limit has kept it from following a prefix that is over the threshold."""

    @classmethod
    def start(cls) -> "Search":
        return cls(pack_prefixes([b""]))

    @property
    def queue(self) -> list[bytes]:
        return unpack_prefixes(self.packed_queue)

    def after(self, branches: Array, level: float, most: int) -> "Search":
        """`branches` answer the head of the queue, and those above `level` are followed, up to `most` strings."""
        queue, found, cut = self.queue, list(self.found), self.cut
        asked, waiting = queue[: len(branches) // BRANCHES], queue[len(branches) // BRANCHES :]
        passed = np.flatnonzero(branches > level)
        for slot in passed[np.argsort(-branches[passed], kind="stable")].tolist():
            prefix, branch = asked[slot // BRANCHES], slot % BRANCHES
            if len(found) + len(waiting) >= most or (branch != END and len(prefix) == MAX_STRING_BYTES):
                cut = True
            elif branch == END and prefix:
                with suppress(UnicodeDecodeError):  # Noise or a dishonest device made it up.
                    found.append(prefix.decode())
            elif branch < SEPARATOR[0]:
                waiting.append(prefix + bytes([branch]))
        return Search(pack_prefixes(waiting), tuple(found), cut)

    def ended(self) -> "Search":
        return dataclasses.replace(self, packed_queue=b"", cut=self.cut or bool(self.packed_queue))
