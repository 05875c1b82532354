"""FedYogi (Reddi et al., 2021) as an operator's own strategy.

edgefed simulate mine.plan --data train.npz --devices 50 --strategy examples/strategy.py:Yogi
edgefed serve mine.plan --state server --strategy examples/strategy.py:Yogi
"""

import numpy as np

from edge_sdk.arrays import Array, Weights
from edge_server.strategies import OpenedRound, Strategy


class Yogi(Strategy):
    """Like Adam, but its second moment moves by no more than the update's square, so its steps grow slowly."""

    default_rate = 0.01
    beta1, beta2, tau = 0.9, 0.99, 1e-3

    def step(self, opened: OpenedRound) -> tuple[Array, Weights]:
        square = np.square(opened.update)
        momentum = opened.state.get("momentum", np.zeros_like(square))
        variance = opened.state.get("variance", np.full_like(square, self.tau**2))
        momentum = self.beta1 * momentum + (1 - self.beta1) * opened.update
        variance = variance - (1 - self.beta2) * square * np.sign(variance - square)
        step = opened.rate * momentum / (np.sqrt(variance) + self.tau)
        return step, {"momentum": momentum, "variance": variance}
