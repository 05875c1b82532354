"""Flower's real SecAgg+ workflow and client mod in one process, with no training. `secure_sum` starts this.

Messages are handed over as objects, so Flower pays for no serialisation. Each line on standard input starts a round,
and the answer is a line with its seconds, the bytes of arrays that one device sent, and the mean's relative error.
"""

import copy
import logging
import sys
import time
from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any

import numpy as np
from flwr.app import Context, Message, RecordDict
from flwr.client import NumPyClient
from flwr.client.mod import secaggplus_mod
from flwr.clientapp import ClientApp
from flwr.common import ndarrays_to_parameters
from flwr.server import LegacyContext, ServerConfig
from flwr.server.strategy import FedAvg
from flwr.server.workflow import DefaultWorkflow, SecAggPlusWorkflow
from flwr.supercore.task_identity import TaskIdentity

DEVICES, PARAMETERS, SHARES = map(int, sys.argv[1:])
UPDATES = np.random.default_rng(0).standard_normal((DEVICES, PARAMETERS), np.float32) / 100
FIRST_NODE = 100


class Device(NumPyClient):
    def __init__(self, context: Context) -> None:
        self.update = UPDATES[context.node_id - FIRST_NODE]

    def fit(self, parameters: Any, config: Any) -> tuple[Any, int, dict[str, Any]]:
        return [self.update], 600, {}


def context_of(node: int) -> Context:
    return Context(run_id=1, node_id=node, node_config={}, state=RecordDict(), run_config={})


class Grid:
    run = SimpleNamespace(run_id=1)

    def __init__(self) -> None:
        self.app = ClientApp(client_fn=lambda context: Device(context).to_client(), mods=[secaggplus_mod])
        self.contexts = {node: context_of(node) for node in range(FIRST_NODE, FIRST_NODE + DEVICES)}
        self.sent = 0

    def get_node_ids(self) -> list[int]:
        return list(self.contexts)

    def send_and_receive(self, messages: Iterable[Message], **_: Any) -> list[Message]:
        replies = [
            self.app(copy.deepcopy(message), self.contexts[message.metadata.dst_node_id]) for message in messages
        ]
        self.sent += sum(record.count_bytes() for reply in replies for record in reply.content.values())
        return replies


def one_round() -> tuple[float, int, float]:
    grid, secure, seconds = Grid(), SecAggPlusWorkflow(SHARES, reconstruction_threshold=2 * SHARES // 3), []

    def timed(grid: Any, context: Context) -> None:
        start = time.perf_counter()
        secure(grid, context)
        seconds.append(time.perf_counter() - start)

    start = ndarrays_to_parameters([np.zeros(PARAMETERS, np.float32)])
    strategy = FedAvg(fraction_evaluate=0, min_fit_clients=DEVICES, initial_parameters=start)
    context = LegacyContext(context_of(1), ServerConfig(num_rounds=1), strategy)
    DefaultWorkflow(fit_workflow=timed)(grid, context)
    found, wanted = context.state.array_records["parameters"].to_numpy_ndarrays()[0], UPDATES.mean(axis=0)
    return seconds[0], grid.sent // DEVICES, float(np.linalg.norm(found - wanted) / np.linalg.norm(wanted))


if __name__ == "__main__":
    logging.getLogger("flwr").setLevel(logging.ERROR)
    TaskIdentity.run_id = TaskIdentity.node_id = TaskIdentity.task_id = 1
    for _ in sys.stdin:
        print(*one_round(), flush=True)
