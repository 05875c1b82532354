"""Rounds, with no I/O: events and the time go in, and effects come out. Start with `base` and `coordinator`."""

from edge_server.rounds.checkpoint import Checkpoint
from edge_server.rounds.closing import Close
from edge_server.rounds.coordinator import Coordinator
from edge_server.rounds.report import Result, RoundReport

__all__ = ["Checkpoint", "Close", "Coordinator", "Result", "RoundReport"]
