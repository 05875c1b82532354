"""Flower's side of `benchmarks.device`: plain FedAvg on the MLP, through both of its client interfaces.

As an app it serves a SuperNode. As a program, `device_flower.py server|clients ADDRESS COUNT` uses `start_client`.
"""

import os
import sys
from pathlib import Path
from typing import Any

import flwr
import numpy as np
import torch
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from torch import nn

ROUNDS = 10_000  # The benchmark stops it.
client_app = ClientApp()
server_app = ServerApp()


def network() -> nn.Module:
    return nn.Sequential(nn.Linear(784, 200), nn.ReLU(), nn.Linear(200, 200), nn.ReLU(), nn.Linear(200, 10))


def examples() -> tuple[torch.Tensor, torch.Tensor]:
    with np.load(os.environ["BENCHMARK_DATA"]) as arrays:
        return torch.from_numpy(arrays["x"]), torch.from_numpy(arrays["y"])


def one_epoch(model: nn.Module, x: torch.Tensor, y: torch.Tensor) -> None:
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for rows in torch.randperm(len(x)).split(10):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x[rows]), y[rows]).backward()
        optimizer.step()


def note_round(*_: object) -> dict[str, Any]:
    """Called with the devices' metrics, so only for a round that had results."""
    with Path(os.environ["BENCHMARK_LOG"]).open("a") as log:
        log.write("contributed\n")
    return {}


@client_app.train()
def train(message: Message, _: Context) -> Message:
    model, (x, y) = network(), examples()
    model.load_state_dict(message.content["arrays"].to_torch_state_dict())
    one_epoch(model, x, y)
    records = {"arrays": ArrayRecord(model.state_dict()), "metrics": MetricRecord({"num-examples": len(x)})}
    return Message(RecordDict(records), reply_to=message)


@server_app.main()
def coordinate(grid: Grid, _: Context) -> None:
    from flwr.serverapp.strategy import FedAvg

    strategy = FedAvg(
        fraction_evaluate=0,
        min_train_nodes=1,
        min_available_nodes=1,
        train_metrics_aggr_fn=lambda *_: MetricRecord(note_round()),
    )
    strategy.start(grid, ArrayRecord(network().state_dict()), num_rounds=ROUNDS)


def warm_clients(address: str, count: int) -> None:
    for _ in range(count - 1):
        if not os.fork():  # Quicker than importing torch in each.
            break
    model, (x, y) = network(), examples()

    class Client(flwr.client.NumPyClient):
        def get_parameters(self, config: object) -> list[Any]:
            return [tensor.numpy() for tensor in model.state_dict().values()]

        def fit(self, parameters: list[Any], config: object) -> tuple[list[Any], int, dict[str, Any]]:
            model.load_state_dict(dict(zip(model.state_dict(), map(torch.from_numpy, parameters), strict=True)))
            one_epoch(model, x, y)
            return self.get_parameters(config), len(x), {}

    flwr.client.start_client(server_address=address, client=Client().to_client(), insecure=True)


def warm_server(address: str, count: int) -> None:
    strategy = flwr.server.strategy.FedAvg(
        fraction_evaluate=0, min_fit_clients=count, min_available_clients=count, fit_metrics_aggregation_fn=note_round
    )
    flwr.server.start_server(server_address=address, config=flwr.server.ServerConfig(ROUNDS), strategy=strategy)


if __name__ == "__main__":
    {"clients": warm_clients, "server": warm_server}[sys.argv[1]](sys.argv[2], int(sys.argv[3]))
