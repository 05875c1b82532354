"""The keyboard's sizes, and how each is trained."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Size:
    """The largest vocabulary, the embedding's width, the cell's units, and the schedule that suits them."""

    words: int
    width: int
    units: int
    rounds: int
    cohort: int
    server_rate: float


SIZES = {
    "demo": Size(words=4_000, width=48, units=128, rounds=80, cohort=10, server_rate=0.04),
    "gboard": Size(words=10_000, width=96, units=670, rounds=600, cohort=20, server_rate=0.02),
}
BATCH_SIZE = 16
LEARNING_RATE = 0.3
SETTINGS = {
    "max_examples": 64,
    "weight_cap": 64,
    "server_optimizer": "adam",
    "server_schedule": "cosine",
    "server_momentum": 0.6,
}
