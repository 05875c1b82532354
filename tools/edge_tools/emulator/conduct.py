"""For experiments that look inside a round: devices that do not follow the rules, and what the server gets to see."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edge_sdk.aggregate.path import UpdatePath
from edge_sdk.aggregate.tally import Update
from edge_sdk.arrays import Array, Weights
from edge_sdk.device.outcome import Outcome
from edge_sdk.keystream import Keystream
from edge_sdk.secure_sum.ring import Vector
from edge_sdk.tasks.examples import ArrayExamples
from edge_sdk.tasks.task import Inputs
from edge_sdk.tasks.training import TrainingTask, train
from edge_sdk.training import Trainer
from edge_sdk.wire import messages as m
from edge_server.rounds import Result
from edge_server.rounds.publication import Publication


class Conduct:
    """How one device behaves. This is the honest way; override any part. It runs in the caller's process."""

    def joins(self, round: int) -> bool | None:
        """True to be selected for this round whatever the conditions, False to stay away, None to take its chance."""
        return None

    def delay(self, round: int) -> float:
        """How many seconds longer its training takes."""
        return 0.0

    def messages(self, round: int) -> float:
        """How many of the sum's messages it sends before it vanishes."""
        return math.inf

    def train(
        self,
        trainer: Trainer,
        examples: Sequence[Array],
        announcement: m.ModelVersion,
        weights: Weights,
        rng: np.random.Generator,
    ) -> Update:
        """`weights` are the round's. Other devices share them, so they must not be changed."""
        return train(
            Inputs(trainer, ArrayExamples(trainer.plan.model, examples), weights), announcement.learning_rate, rng
        )

    def encode(self, path: UpdatePath, update: Update, stream: Keystream) -> Vector:
        """The integers that are then masked. Clipping happens here."""
        return path.encode(update, stream)


@dataclass(frozen=True)
class Opened:
    devices: tuple[int, ...]
    total: Vector


@dataclass(frozen=True)
class Seen:
    """All that the server learned in one attempt at training."""

    publication: Publication
    uploads: dict[int, m.Upload]
    """By device, as they arrived: masked, unless masks are skipped or the plan's aggregation is plain."""
    sums: tuple[Opened, ...]
    result: Result
    outcomes: dict[int, Outcome]
    """How the visit of each selected device ended. One that vanished found the server "unreachable"."""

    @property
    def path(self) -> UpdatePath:
        """Reads vectors and decodes sums."""
        assert isinstance(self.publication.task, TrainingTask)
        return self.publication.task.path
