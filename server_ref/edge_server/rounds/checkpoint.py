"""Everything that one round hands to the next."""

import dataclasses
from dataclasses import dataclass, field

from edge_sdk.arrays import Floats, Weights
from edge_sdk.plan import Manifest, Plan
from edge_sdk.plan.file import FEDERATED_WEIGHTS
from edge_sdk.plan.model import Model
from edge_sdk.update.download import flatten, unflatten
from edge_server.rounds.bounds import Bounds, noised_clip_norm, weight_scale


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
    """The state of the optimiser, of coordinate selection and of the bounds."""

    @classmethod
    def first(cls, plan: Plan) -> "Checkpoint":
        weights, privacy = plan.weights(FEDERATED_WEIGHTS), plan.settings.privacy
        buffers = {tensor.name: weights[tensor.name] for tensor in plan.model.having("statistic", "counter")}
        shared = flatten(plan.model.having("shared"), weights)
        clip_norm = privacy.clip_norm
        if privacy.epsilon is not None:
            clip_norm = noised_clip_norm(plan.manifest, 1, clip_norm, 0.0, weight_scale(shared))
        return cls(0, shared, buffers, clip_norm, privacy.weight_cap or 1)

    def weights(self, model: Model) -> Weights:
        return unflatten(model.having("shared"), self.shared) | self.buffers

    def bounds(self, manifest: Manifest) -> Bounds:
        """Those of the next round."""
        return Bounds.of(manifest, self.clip_norm, self.weight_cap, self.memory)

    def with_bounds(self, bounds: Bounds) -> "Checkpoint":
        memory = self.memory | bounds.memory
        return dataclasses.replace(self, clip_norm=bounds.clip_norm, weight_cap=bounds.weight_cap, memory=memory)
