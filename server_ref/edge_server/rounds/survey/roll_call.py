"""Whom a survey asks next.

A survey's sums overlap in what they count, so the difference between two of them is itself an opened sum: that of the
devices which are in one and not in the other. Unless devices add noise, these invariants keep it from being small:

- The first question gathers devices into panels, and no device joins one later.
- A panel's later sum has either all of the panel, or lacks at least the fewest devices that a sum may have.
- Those that it lacks never answer again.

A sum of a whole panel states the panel's size as its minimum, so that devices themselves refuse to open a smaller one.
"""

import math
import random
from dataclasses import dataclass

from edge_sdk.plan import Manifest
from edge_sdk.plan.settings import threshold
from edge_sdk.wire.messages import Dismissed
from edge_server.rounds.selection import Lobby, Turns
from edge_server.rounds.survey.state import SurveyState

_SETTLING = 2.0  # Devices that come back together are given this long to arrive.
_WHOLE_TRIES = 3
_OUTSIDERS_REST = 10.0


def usual_minimum(size: int) -> int:
    return min(threshold(size), size)


@dataclass(frozen=True)
class NextSum:
    """How many of those who wait to ask. With none, the survey goes on without those that it has waited for."""

    size: int
    minimum: int
    ends_gathering: bool = False


class RollCall(Lobby):
    def __init__(self, manifest: Manifest, state: SurveyState) -> None:
        super().__init__(manifest.settings.rounds, Turns())
        self._fewest, self._largest = manifest.fewest, manifest.settings.group_size
        self._hides_absence = manifest.settings.noised and manifest.settings.privacy.noise != "central"
        self._declined: set[bytes] = set()
        self.call = NextSum(0, 0)
        """That of the attempt which is running, or about to."""
        self._called: set[bytes] = set()
        self._last_arrival = self._last_heard = -math.inf
        self.follow(state, failures=0)

    def follow(self, state: SurveyState, failures: int) -> None:
        """An attempt has ended, the last of `failures` in a row that were abandoned."""
        self._state, self._failures, self._waits_since = state, failures, math.inf
        panels = enumerate(state.record.panels)
        self._panel_of = {device: number for number, panel in panels for device in panel.devices}
        self._called = set()

    @property
    def present(self) -> list[bytes]:
        """Those who wait, of all that the next sum may have."""
        if panel := self._state.due:
            return [device for device in self._seen if device in panel.devices]
        return [device for device in self._seen if device not in self._panel_of]

    def enter(self, device: bytes, now: float, *, round_running: bool) -> Dismissed | None:
        self._declined.discard(device)
        if now - self._last_heard > self._rounds.silence:  # Devices may have been busy with another plan.
            self._waits_since = math.inf
        self._last_heard, self._waits_since = now, min(self._waits_since, now)
        if rest := self._rest_of(device):
            self.leave(device)
            detail = (
                "others answer first"
                if device in self._panel_of
                else "these statistics are of the devices that were there before"
            )
            return Dismissed("late", rest, detail)
        if device not in self._seen:
            self._last_arrival = now
        self._seen[device] = now
        return None

    def decline(self, device: bytes) -> None:
        """The first question need not wait for a device that has said that it cannot answer."""
        if device not in self._panel_of:
            self._declined.add(device)

    def is_out_of_patience(self, now: float) -> bool:
        patience = self._rounds.selection_window
        return self._last_heard - self._waits_since >= patience and now - self._last_arrival >= min(_SETTLING, patience)

    def ready(self, now: float, enrolled: int) -> bool:
        gives_up = self.is_out_of_patience(now)
        if panel := self._state.due:
            call = self._call_panel(len(panel.devices), gives_up)
        else:
            call = self._call_newcomers(enrolled, gives_up)
        self.call = call or self.call
        return call is not None

    def select(self, seed: bytes) -> list[bytes]:
        self.turns.recent, self.checked_in = [set()], len(self)
        called = random.Random(seed).sample(self.present, self.call.size)
        self._called = set(called)
        return called

    def has_turn(self, device: bytes) -> bool:
        return device in self._called

    def comeback(self, now: float) -> float:
        return 0.0

    def _rest_of(self, device: bytes) -> float:
        """A panel waits from the turn before its own, and stays away until then."""
        record = self._state.record
        if device not in self._panel_of:
            return _OUTSIDERS_REST if self._state.due else 0.0
        ahead = (self._panel_of[device] - record.turn) % (len(record.panels) + (not self._state.due))
        return min(max(ahead - 1, 0) * self.turns.round_seconds / 2, self._rounds.silence / 2)

    def _call_newcomers(self, enrolled: int, gives_up: bool) -> NextSum | None:
        unheard = enrolled - len(self._panel_of) - len(self._declined)
        if not gives_up and len(self) < min(unheard, self._largest + self._fewest):
            return None  # Counting those who are present takes a pass over the lobby.
        present = len(self.present)
        if present >= self._largest + self._fewest:
            return self._usual(self._largest)
        if present < unheard and not gives_up:
            return None
        if present < self._fewest:
            return NextSum(0, 0, ends_gathering=True) if self._panel_of else None
        size = present if present <= self._largest else max(math.ceil(present / 2), self._fewest)
        return self._usual(size, ends_gathering=present - size < self._fewest)

    def _call_panel(self, members: int, gives_up: bool) -> NextSum | None:
        if not gives_up and len(self) < members:
            return None
        present = len(self.present)
        if present < members and not gives_up:
            return None
        size = present if self._hides_absence else min(present, members - self._fewest)
        can_spare_some = size >= self._fewest
        if can_spare_some and (present < members or self._hides_absence or self._failures >= _WHOLE_TRIES):
            return self._usual(size)
        if present == members:
            return NextSum(members, members)
        return NextSum(0, 0) if len(self._state.record.panels) > 1 else None

    def _usual(self, size: int, *, ends_gathering: bool = False) -> NextSum:
        return NextSum(size, max(self._fewest, usual_minimum(size)), ends_gathering)
