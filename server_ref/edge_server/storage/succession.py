"""What a plan takes over from the one that it replaces."""

import dataclasses
from typing import NamedTuple

from edge_sdk.arrays import Weights
from edge_sdk.plan import Manifest, Plan
from edge_sdk.plan.manifest import Lineage
from edge_sdk.plan.model import FEDERATED, Model
from edge_server.rounds import Checkpoint


class Predecessor(NamedTuple):
    manifest: Manifest
    checkpoint: Checkpoint
    most_participations: int
    unaccounted: bool


class Successor(NamedTuple):
    plan: Plan
    inherited: Weights
    unaccounted: bool
    """It has noise, but starts from weights that no epsilon covers."""


def carried(old: Model, trained: Weights, new: Model) -> Weights:
    """The weights that the fleet has trained, where the new model has a tensor of the same name, shape and type."""
    by_name = {name: tensor for tensor in old.having(*FEDERATED) for name in (tensor.name, *tensor.aliases)}
    weights = {}
    for tensor in new.tensors:
        source = next((by_name[name] for name in (tensor.name, *tensor.aliases) if name in by_name), None)
        if source and (source.shape, source.dtype) == (tensor.shape, tensor.dtype):
            weights[tensor.name] = trained[source.name]
    return weights


def with_fixed(plan: Plan, inherited: Weights) -> Plan:
    """The plan with those of these weights in its parts that it freezes or keeps local."""
    fixed = {t.name: inherited[t.name] for t in plan.model.having("frozen", "local") if t.name in inherited}
    return plan.with_weights(fixed) if fixed else plan


def succeed(old: Predecessor, file: Plan) -> Successor:
    """Federated weights are for the first checkpoint. Those that `file` freezes or keeps local go into its parts."""
    before = old.manifest
    has_learnt = bool(old.checkpoint.round or (before.lineage and before.lineage.round))
    inherited = carried(before.model, old.checkpoint.weights(before.model), file.model) if has_learnt else {}
    lineage = Lineage(before.line, file.manifest.parts)
    if not inherited:
        return Successor(file.described(lineage=lineage), {}, unaccounted=False)
    mechanism = before.encoding.mechanism
    cost = mechanism.earlier_cost + old.most_participations * mechanism.cost if mechanism.noised else 0.0
    lineage = dataclasses.replace(lineage, round=max(old.checkpoint.round, 1), cost=cost)
    plan = with_fixed(file, inherited)
    emulated = before.emulated_start or file.manifest.emulated_start
    unaccounted = file.settings.noised and (old.unaccounted or not mechanism.noised)
    return Successor(plan.described(lineage=lineage, emulated_start=emulated), inherited, unaccounted)
