"""Everything that one round hands to the next."""

from dataclasses import dataclass, field

from edge_sdk.arrays import Floats, Weights
from edge_sdk.plan import Plan
from edge_sdk.plan.file import FEDERATED_WEIGHTS
from edge_sdk.plan.model import Model
from edge_sdk.update.download import flatten, unflatten
from edge_server.rounds.bounds import clip_norm_for, weight_scale


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """Never changed in place, so a round that fails to commit leaves no trace."""

    round: int
    shared: Floats
    buffers: Weights
    """The statistics and counters, by name."""
    clip_norm: float
    weight_cap: float
    memory: Weights = field(default_factory=dict)
    """The state of the optimiser, of coordinate selection and of the clip norm."""

    @classmethod
    def first(cls, plan: Plan) -> "Checkpoint":
        weights, privacy = plan.weights(FEDERATED_WEIGHTS), plan.settings.privacy
        buffers = {tensor.name: weights[tensor.name] for tensor in plan.model.having("statistic", "counter")}
        shared = flatten(plan.model.having("shared"), weights)
        clip_norm = clip_norm_for(plan.manifest, 1, privacy.clip_norm, 0.0, weight_scale(shared))
        return cls(0, shared, buffers, clip_norm, privacy.weight_cap or 1)

    def weights(self, model: Model) -> Weights:
        return unflatten(model.having("shared"), self.shared) | self.buffers
