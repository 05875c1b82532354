"""The privacy that a device has spent. It is written down before an upload leaves, so it never undercounts."""

from dataclasses import dataclass
from pathlib import Path

from edge_sdk.files import read_record, write_record
from edge_sdk.wire.records import root


@root(4)
@dataclass(frozen=True)
class Spent:
    uploads: int = 0
    rho: float = 0.0


class Ledger:
    """With no path it lives in memory, as for an emulated device."""

    def __init__(self, path: Path | None = None, spent: Spent | None = None) -> None:
        self._path = path
        self.spent = (read_record(path, Spent) if path else spent) or Spent()

    def debit(self, rho: float) -> None:
        spent = Spent(self.spent.uploads + 1, self.spent.rho + rho)
        if self._path:
            write_record(self._path, spent)
        self.spent = spent
