"""How often each device has uploaded under a plan with noise, and so what privacy it has spent.

A device reports its own count at each check-in, so an upload that a crash hid from the server is counted then.
"""

from collections.abc import Iterable, Mapping

from edge_sdk.plan import Manifest
from edge_sdk.privacy.accounting import epsilon_for


def epsilon_after(manifest: Manifest, participations: int) -> float | None:
    privacy = manifest.settings.privacy
    return None if privacy.epsilon is None else epsilon_for(participations * manifest.encoding.cost, privacy.delta)


class Participations:
    def __init__(self, manifest: Manifest, stored: Mapping[bytes, int]) -> None:
        self._noised, self._limit = manifest.settings.privacy.epsilon is not None, manifest.settings.participations
        self._counts, self._unstored = dict(stored), set[bytes]()
        self._selected: dict[bytes, int] = {}
        self._revoked: set[bytes] = set()
        self.most = max(stored.values(), default=0)
        self.exhausted = sum(count >= self._limit for count in stored.values())

    def report(self, device: bytes, count: int) -> bool:
        """Raise a device's count to at least `count`, and say whether it may upload again."""
        known, count = self._counts.get(device, 0), min(count, self._limit)
        if self._noised and count > known:
            self._counts[device] = known = count
            self._unstored.add(device)
            self.most = max(self.most, count)
            self.exhausted += count == self._limit and device not in self._revoked
        return not self._noised or known < self._limit

    def select(self, device: bytes) -> None:
        """A device that restarts after its upload reports that upload itself, and it must not count twice."""
        if self._noised:
            self._selected[device] = self._counts.get(device, 0)

    def after(self, uploaded: Iterable[bytes]) -> dict[bytes, int]:
        return {device: self._selected[device] + 1 for device in uploaded} if self._noised else {}

    def to_store(self, uploaded: Iterable[bytes]) -> dict[bytes, int]:
        reported, self._unstored = {device: self._counts[device] for device in self._unstored}, set()
        return reported | self.after(uploaded)

    def adopt(self, counts: Mapping[bytes, int]) -> None:
        for device, count in counts.items():
            self.report(device, count)
        self._unstored -= counts.keys()
        self._selected.clear()

    def revoke(self, device: bytes) -> None:
        """`exhausted` counts only devices that are still enrolled."""
        self.exhausted -= device not in self._revoked and self._counts.get(device, 0) >= self._limit
        self._revoked.add(device)
