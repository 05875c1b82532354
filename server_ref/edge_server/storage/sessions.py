"""Telling a copy of a device's folder from a restart or a restore. There is no I/O here.

Each start and each buffered upload adds a random mark to a folder. The server serves one mark at a time.

| A device says hello with                     | It is                    | Then                                     |
|----------------------------------------------|--------------------------|------------------------------------------|
| the present mark among its earlier ones      | restarted                | its new mark is the present one          |
| no mark that is still open                   | restored, or a copy      | the same, and the former mark stays open |
| an open mark that is no longer the present   | there after all          | those that came since are copies         |

So nothing is called a copy until two folders have been at work in turn, and the one that was there first goes on.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from edge_sdk.wire.contact import FIRST_MARK

_MOST_KEPT = 32


@dataclass(frozen=True)
class Sessions:
    """Marks are in hexadecimal, and the oldest come first."""

    starts: tuple[str, ...] = (FIRST_MARK.hex(),)
    continued: tuple[str, ...] = ()
    """Those of the `starts` that a later one has followed from. The others are open."""
    copies: tuple[str, ...] = ()
    restored: bool = False
    """Whether the server has lost what came after these."""

    @property
    def present(self) -> str:
        return self.starts[-1]

    def is_copy(self, marks: Sequence[str]) -> bool:
        return any(mark in self.copies for mark in marks)

    def may_be_ahead_of(self, marks: Sequence[str]) -> bool:
        """Whether the key may have been at work in a state that the folder with these marks has not come through."""
        return self.restored or self.present not in marks

    def after(self, marks: Sequence[str], *, running: bool = False) -> "Sessions":
        """Once a device that is no known copy has said hello. If it is `running`, the last two are one process's."""
        *earlier, own = marks
        if running and earlier and own not in self.starts:
            return self.after(earlier).after(marks)
        if own in self.starts:  # It is still running, so whatever followed from its mark was copied from it.
            return self._back_to(own, marks)
        known = [mark for mark in self.starts if mark in earlier]
        before = self._back_to(known[-1], marks) if known and known[-1] not in self.continued else self
        starts = (*before.starts, own)[-_MOST_KEPT:]
        continued = tuple(mark for mark in starts if mark in before.continued or mark in known)
        return Sessions(starts, continued, before.copies)

    def _back_to(self, mark: str, own: Sequence[str]) -> "Sessions":
        place = self.starts.index(mark) + 1
        starts, since = self.starts[:place], self.starts[place:]
        copies = (*self.copies, *(other for other in since if other not in own))[-_MOST_KEPT:]
        return Sessions(starts, tuple(other for other in self.continued if other in starts[:-1]), copies)
