"""For experiments that look inside a round: devices that do not follow the rules, and what the server gets to see."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edge_sdk.arrays import Array, Weights
from edge_sdk.device import work
from edge_sdk.keystream import Keystream
from edge_sdk.secure_sum.ring import Vector
from edge_sdk.training import Trainer
from edge_sdk.update.path import Update, UpdatePath
from edge_sdk.wire import messages as m
from edge_server.rounds import Result
from edge_server.rounds.coordinator import Publication


class Conduct:
    """How one device behaves. This is the honest way; override any part. It runs in the caller's process."""

    def joins(self, round: int) -> bool | None:
        """True to be selected for this round whatever the conditions, False to stay away, None to take its chance."""
        return None

    def train(
        self,
        trainer: Trainer,
        examples: Sequence[Array],
        announcement: m.Announcement,
        weights: Weights,
        rng: np.random.Generator,
    ) -> Update:
        """`weights` are the round's. Other devices share them, so they must not be changed."""
        return work.train(trainer, examples, weights, announcement.learning_rate, rng)

    def encode(self, path: UpdatePath, update: Update, stream: Keystream) -> Vector:
        """The integers that are then masked. Clipping happens here."""
        return path.encode(update, stream)


@dataclass(frozen=True)
class Opened:
    devices: tuple[int, ...]
    total: Vector


@dataclass(frozen=True)
class Seen:
    """All that the server learned in one attempt. `publication.path` reads vectors and decodes sums."""

    publication: Publication
    uploads: dict[int, m.Upload]
    """By device, as they arrived: masked, unless masks are skipped or the plan's aggregation is plain."""
    sums: tuple[Opened, ...]
    result: Result
