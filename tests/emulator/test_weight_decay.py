import numpy as np

from edge_tools.emulator import simulate
from tests import toy


def test_the_server_shrinks_weights_by_its_scheduled_rate():
    plan = toy.plan(learning_rate=0, rounds=2, cohort=3, server_schedule="cosine", server_weight_decay=0.2)
    *_, last = simulate(plan, [toy.examples(8)] * 3, workers=1)
    for name, start in plan.weights().items():
        np.testing.assert_allclose(last.weights[name], start * (1 - 0.2) * (1 - 0.1), atol=1e-6)
