"""Every failure that a user can cause or mend. Each message names its cause."""


class EdgefedError(Exception):
    """The base of all errors that edgefed raises on purpose."""


class PlanError(EdgefedError, ValueError):
    """A plan is damaged, or its settings cannot work."""


class ExportError(PlanError):
    """A model, loss or optimiser cannot become a plan."""


class DataError(EdgefedError, ValueError):
    """Examples do not fit the plan."""


class MissingColumn(DataError):
    """A source lacks a column that is asked for. Unlike other faults, this says nothing of its values."""


class MissingLibrary(DataError):
    """Reading this kind of data needs an extra that is not installed."""


class RowError(DataError):
    """One row is at fault. `position` counts the values within it, where one value is to blame."""

    def __init__(self, row: int, column: str, problem: str, position: int | None = None) -> None:
        super().__init__(row, column, problem, position)
        self.row, self.column, self.problem, self.position = row, column, problem, position

    def __str__(self) -> str:
        return f"row {self.row} of {self.column} {self.problem}"


class WireError(EdgefedError, ValueError):
    """Bytes are not the message that they should be."""


class ProtocolError(EdgefedError):
    """The other side asked for something that the protocol forbids."""


class InviteError(EdgefedError, ValueError):
    """An invite is mistyped, or the server does not accept it."""


class NetworkError(EdgefedError):
    """The server cannot be reached, or cannot answer now."""


class Refused(EdgefedError):
    """The server understood a request and turned it down; `status` is its HTTP status."""

    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


class StateError(EdgefedError):
    """A state folder is missing, in use, damaged or meant for something else."""
