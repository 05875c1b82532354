"""FedAvg, server momentum and FedAdam (Reddi et al., 2021): from a round's mean update to a step."""

import math

import numpy as np

from edge_sdk.arrays import Floats, Weights
from edge_sdk.plan import Settings

_DEFAULT_RATES = {"average": 1.0, "momentum": 1.0, "adam": 0.01}


def server_rate(settings: Settings, number: int) -> float:
    server = settings.server
    rate = _DEFAULT_RATES[server.server_optimizer] if server.server_rate is None else server.server_rate
    if server.server_schedule == "cosine":
        rate *= (1 + math.cos(math.pi * (number - 1) / settings.rounds.rounds)) / 2
    return rate


def server_step(settings: Settings, number: int, delta: Floats, memory: Weights) -> tuple[Floats, Weights]:
    """What round `number` adds to the weights, and the optimiser's new state."""
    server, rate = settings.server, server_rate(settings, number)
    if server.server_optimizer == "average":
        return delta * np.float32(rate), {}
    beta1, beta2 = server.server_momentum, server.server_beta2
    velocity = delta + beta1 * memory.get("velocity", 0.0)
    if server.server_optimizer == "momentum":
        return velocity * np.float32(rate), {"velocity": velocity}
    energy = np.square(delta) + beta2 * memory.get("energy", 0.0)
    steps = int(memory.get("steps", 0)) + 1
    # Both are plain decaying sums; these factors make them unbiased means.
    step = np.sqrt(energy * np.float32((1 - beta2) / (1 - beta2**steps)))
    step += np.float32(server.server_tau)
    np.divide(velocity, step, out=step)
    step *= np.float32(rate * (1 - beta1) / (1 - beta1**steps))
    return step, {"velocity": velocity, "energy": energy, "steps": np.array(steps)}
