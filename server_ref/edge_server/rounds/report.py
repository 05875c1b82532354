"""What an operator learns of one attempt at a round. Nothing in it describes a single device's data."""

from collections import Counter
from dataclasses import dataclass, field


@dataclass(frozen=True)
class RoundReport:
    round: int
    abandoned: str | None
    """Why the attempt changed nothing; None for a committed round."""
    started: float
    seconds: float
    checked_in: int
    selected: int
    contributors: int
    dropped: dict[str, int] = field(default_factory=dict)
    """How many selected devices are missing from the sum, by reason."""
    upload_bytes: int = 0
    """All that one contributor's messages took, on average."""
    download_bytes: int = 0
    """The size of the round's model."""
    clip_norm: float = 0.0
    epsilon: float | None = None
    """What the device that has uploaded most often has spent so far."""
    loss: float | None = None
    evaluation_loss: float | None = None
    """This and the accuracy are those of the model that the round started from, on the devices' own examples."""
    accuracy: float | None = None
    accuracy_histogram: tuple[int, ...] = ()
    evaluation_only: bool = False
    """It followed the last round, to evaluate that round's checkpoint, and took no step."""

    @property
    def committed(self) -> bool:
        return self.abandoned is None and not self.evaluation_only

    def totals(self) -> Counter[str]:
        """What this attempt adds to a run's running totals."""
        outcome = "abandoned" if self.abandoned else "committed" if self.committed else "evaluated"
        traffic = {"uploaded": self.upload_bytes * self.contributors, "downloaded": self.download_bytes * self.selected}
        return Counter({outcome: 1, **traffic, **{f"dropped: {why}": count for why, count in self.dropped.items()}})
