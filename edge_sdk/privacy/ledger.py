"""The privacy that a device has spent. It is written down before an upload leaves, so it never undercounts."""

from dataclasses import dataclass

from edge_sdk.wire.records import root


@root(4)
@dataclass(frozen=True)
class Ledger:
    uploads: int = 0
    rho: float = 0.0

    def debited(self, rho: float) -> "Ledger":
        return Ledger(self.uploads + 1, self.rho + rho)
