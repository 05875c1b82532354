"""What the server offers during one attempt, and no longer."""

from dataclasses import dataclass

from edge_sdk.arrays import Array
from edge_sdk.identity import Signer
from edge_sdk.keystream import derive
from edge_sdk.plan import Manifest
from edge_sdk.tasks import Announcement, task_of
from edge_sdk.tasks.announcement import version_hash
from edge_sdk.tasks.download import write_model
from edge_sdk.tasks.task import BaseTask
from edge_sdk.wire import messages as m
from edge_sdk.wire.part import Part
from edge_server.rounds.bounds import Bounds
from edge_server.rounds.checkpoint import Checkpoint
from edge_server.rounds.coordinates import select


@dataclass(frozen=True, eq=False)
class Publication:
    announcement: Announcement
    model: bytes
    selection: Array | None
    task: BaseTask
    secret: bytes
    """All that is random about the attempt follows from it."""
    bounds: Bounds

    @property
    def evaluates(self) -> bool:
        return self.announcement.context.task == "evaluation"


def publish(
    manifest: Manifest, checkpoint: Checkpoint, publisher: Signer, secret: bytes, *, evaluation: bool
) -> Publication:
    training, bounds = manifest.settings.training, checkpoint.bounds(manifest)
    seed = derive(secret, b"public seed")
    selection = select(manifest, checkpoint.memory, seed)
    model = write_model(manifest, checkpoint.weights(manifest.model), selection)
    rate = manifest.model.learning_rate if training.learning_rate is None else training.learning_rate
    rate *= training.learning_rate_decay**checkpoint.round
    version = m.ModelVersion(manifest.sha256, checkpoint.round + 1, Part.of("model", model), rate)
    context = m.SumContext(
        version_hash(version),
        derive(secret, b"attempt")[:16],
        "evaluation" if evaluation else "training",
        seed,
        bounds.clip_norm,
        bounds.weight_cap,
        bounds.weight_unit,
        bounds.device_limit * manifest.settings.group_size,
    )
    announcement = Announcement.sign(version, context, publisher)
    return Publication(announcement, model, selection, task_of(manifest, announcement, selection), secret, bounds)


def make_offer(manifest: Manifest, publisher: Signer) -> m.Offer:
    return m.Offer(manifest.encoded, publisher.sign("plan", manifest.sha256))
