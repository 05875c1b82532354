"""How often each device has uploaded under a plan with noise, and so what privacy it has spent.

A device reports its own count at each check-in, so an upload that a crash hid from the server is counted then.
"""

import copy
from collections.abc import Iterable, Mapping

from edge_sdk.privacy.mechanisms import Mechanism


class Participations:
    def __init__(self, mechanism: Mechanism, stored: Mapping[bytes, int]) -> None:
        self._mechanism = mechanism
        self._counts, self._unstored = dict(stored), set[bytes]()
        self._selected: dict[bytes, int] = {}
        self._revoked: set[bytes] = set()
        self.most = max(stored.values(), default=0)
        self._exhausted = {device for device, count in stored.items() if not mechanism.allows(count)}

    @property
    def exhausted(self) -> int:
        """How many devices that are still enrolled have no budget left."""
        return len(self._exhausted)

    def able_among(self, devices: Iterable[bytes]) -> int:
        return len(set(devices) - self._exhausted)

    def __deepcopy__(self, memo: object) -> "Participations":
        """Keys and counts never change, and a fleet has many."""
        clone = copy.copy(self)
        vars(clone).update({name: copy.copy(value) for name, value in vars(self).items()})
        return clone

    def report(self, device: bytes, count: int) -> bool:
        """Raise a device's count to at least `count`, and say whether it may upload again."""
        known, count = self._counts.get(device, 0), min(count, self._mechanism.participations)
        if self._mechanism.noised and count > known:
            self._counts[device] = known = count
            self._unstored.add(device)
            self.most = max(self.most, count)
            if not self._mechanism.allows(count):
                self.exhaust(device)
        return self._mechanism.allows(known)

    def exhaust(self, device: bytes) -> None:
        if self._mechanism.noised and device not in self._revoked:
            self._exhausted.add(device)

    def restore(self, device: bytes) -> None:
        """It is ready again, as after its owner has accepted a larger budget."""
        self._exhausted.discard(device)

    def select(self, device: bytes) -> None:
        """A device that restarts after its upload reports that upload itself, and it must not count twice."""
        self._selected[device] = self._counts.get(device, 0)

    def spend(self, uploaded: Iterable[bytes]) -> dict[bytes, int]:
        """Count an attempt's uploads, and return all counts that have risen since the last one."""
        for device in uploaded:
            self.report(device, self._selected[device] + 1)
        risen = {device: self._counts[device] for device in self._unstored}
        self._selected, self._unstored = {}, set()
        return risen

    def revoke(self, device: bytes) -> None:
        self._exhausted.discard(device)
        self._revoked.add(device)
