"""A run whose weights show how many rounds were applied: FedSGD with momentum, beside the same in plain PyTorch."""

import re
from contextlib import closing

import numpy as np
import torch
from torch import nn

from edge_server.storage import Store
from tests import toy

DEVICES, RATE, ENDLESS = 3, 2e-4, 100_000


def plan(rounds=ENDLESS):
    exact = {"download_bits": 32, "adaptive_clip": False, "clip_norm": 10 * RATE, "weight_cap": 40}
    return toy.plan(
        cohort=DEVICES, rounds=rounds, algorithm="fedsgd", learning_rate=RATE, server_optimizer="momentum", **exact
    )


def trajectory(steps):
    model = nn.Sequential(nn.Linear(toy.FEATURES, 16), nn.ReLU(), nn.Linear(16, toy.CLASSES))
    model.load_state_dict({name: torch.tensor(value) for name, value in plan().weights().items()})
    data = [toy.examples(40, seed=number) for number in range(DEVICES)]
    x, y = (torch.tensor(np.concatenate(column)) for column in zip(*data, strict=True))
    optimizer = torch.optim.SGD(model.parameters(), lr=RATE, momentum=0.9)
    for _ in range(steps):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x), y).backward()
        optimizer.step()
        yield torch.nn.utils.parameters_to_vector(model.parameters()).detach().numpy().copy()


def rounds_logged(process):
    return [int(number) for number in re.findall(r"round (\d+): (?:\d+ devices|contributed)", process.log)]


def assert_each_round_applied_once(state, rounds, servers, devices):
    with closing(Store(state)) as store:
        attempts = store.history.latest("toy", ENDLESS)
    assert [one["round"] for one in reversed(attempts) if not one["abandoned"]] == list(range(1, rounds + 1))
    # A round that anyone was told of, and that was then lost, would have been run and told of again.
    for told in ([n for server in servers for n in rounds_logged(server)], *map(rounds_logged, devices)):
        assert told and len(told) == len(set(told))
    assert_weights_of_round(state, rounds)


def assert_weights_of_round(state, rounds):
    with closing(Store(state)) as store:
        checkpoint = store.checkpoint()
    *_, expected, following = trajectory(rounds + 1)
    error = np.linalg.norm(checkpoint.shared - expected) / np.linalg.norm(following - expected)
    print(f"{rounds} rounds; the weights are within {error:.4f} of one round's step from PyTorch's")
    assert error < 0.1
