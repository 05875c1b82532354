"""`edgefed status`."""

import json
from contextlib import closing

from edge_tools.commands import Commands, Options, add_state, command


def add_to(commands: Commands) -> None:
    parser = command(commands, "status", status)
    add_state(parser, "server")
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def status(options: Options) -> None:
    """show how far a server has come, and what it is waiting for"""
    from edge_server.storage import Store

    with closing(Store(options.state)) as store:
        figures = store.status()
    if options.json:
        print(json.dumps(figures))
        return
    last_round = figures.pop("last_round") or {}
    figures |= {name: last_round.get(name) for name in ("contributors", "loss", "accuracy")}
    for name, value in figures.items():
        if value is not None:
            print(f"{name:<14}{value:.4g}" if isinstance(value, float) else f"{name:<14}{value}")
