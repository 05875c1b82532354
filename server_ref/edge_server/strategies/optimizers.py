"""Server momentum and FedAdam (Reddi et al., 2021)."""

import numpy as np

from edge_sdk.arrays import Array, Weights
from edge_sdk.plan import Settings
from edge_server.strategies.strategy import OpenedRound, Strategy


class Momentum(Strategy):
    def step(self, opened: OpenedRound) -> tuple[Array, Weights]:
        velocity = opened.update + opened.settings.server.server_momentum * opened.state.get("velocity", 0.0)
        return velocity * np.float32(opened.rate), {"velocity": velocity}


class Adam(Strategy):
    default_rate = 0.01

    def step(self, opened: OpenedRound) -> tuple[Array, Weights]:
        server, state = opened.settings.server, opened.state
        beta1, beta2 = server.server_momentum, server.server_beta2
        velocity = opened.update + beta1 * state.get("velocity", 0.0)
        energy = np.square(opened.update) + beta2 * state.get("energy", 0.0)
        steps = int(state.get("steps", 0)) + 1
        # Both are plain decaying sums; these factors make them unbiased means.
        step = np.sqrt(energy * np.float32((1 - beta2) / (1 - beta2**steps)))
        step += np.float32(server.server_tau)
        np.divide(velocity, step, out=step)
        step *= np.float32(opened.rate * (1 - beta1) / (1 - beta1**steps))
        return step, {"velocity": velocity, "energy": energy, "steps": np.array(steps)}


def built_in(settings: Settings) -> Strategy:
    return {"average": Strategy, "momentum": Momentum, "adam": Adam}[settings.server.server_optimizer]()
