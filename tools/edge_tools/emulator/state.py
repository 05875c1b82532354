"""All that a run carries from one attempt to the next. Everything else follows from it and the seed."""

from dataclasses import dataclass, field

import numpy as np

from edge_sdk.arrays import Array
from edge_sdk.plan import Plan
from edge_server.rounds import Checkpoint
from edge_server.rounds.selection import Turns

FATES = ("contributed", "late", "dropped", "abandoned")
"""What can become of a selected device: it is in the model, too slow, gone, or in a sum that was never used."""


@dataclass
class State:
    checkpoint: Checkpoint
    uploads: Array
    """For each device, as are the next two. It is the device's privacy ledger, and counts only under noise."""
    contributed: Array
    rested_at: Array
    fates: Array
    """How often each of `FATES` has met each kind of device."""
    local: dict[int, bytes] = field(default_factory=dict)
    turns: Turns = field(default_factory=Turns)
    now: float = 0.0
    attempts: int = 0
    uploaded_bytes: int = 0
    downloaded_bytes: int = 0
    commits: list[bool] = field(default_factory=list)
    """Of a buffered run: whether each attempt committed."""
    in_use: dict[int, Checkpoint] = field(default_factory=dict)
    """Of a buffered run that has a folder: by the number of attempts, the checkpoints that devices still work from."""

    @classmethod
    def first(cls, plan: Plan, devices: int, kinds: int) -> "State":
        each = np.zeros(devices, np.int32), np.zeros(devices, bool), np.zeros(devices)
        return cls(Checkpoint.first(plan), *each, np.zeros((kinds, len(FATES)), np.int64))
