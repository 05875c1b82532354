"""Rounds, with no I/O: messages and the time go in, and messages and checkpoints come out."""

from edge_server.rounds.checkpoint import Checkpoint
from edge_server.rounds.coordinator import Coordinator, Result
from edge_server.rounds.report import RoundReport

__all__ = ["Checkpoint", "Coordinator", "Result", "RoundReport"]
