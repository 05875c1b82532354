"""What the operator's commands share: their options, the server's store, and how they print."""

import argparse
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from datetime import datetime
from typing import TYPE_CHECKING, Any

from edge_sdk.metrics.words import aligned
from edge_tools.commands import Commands, Options, add_state, command

if TYPE_CHECKING:
    from edge_server.admin.operator import Operator

_TIMES = ("created", "expires", "enrolled", "seen")


def server_command(
    commands: Commands, run: Callable[[Options], None], *, plan: bool = True, as_json: bool = False
) -> argparse.ArgumentParser:
    parser = command(commands, run.__name__, run)
    add_state(parser, "server")
    if plan:
        parser.add_argument("--plan", metavar="NAME", help="which plan, if the server has several")
    if as_json:
        parser.add_argument("--json", action="store_true", help="print one JSON object a line")
    return parser


@contextmanager
def operating(options: Options) -> Iterator["Operator"]:
    from edge_server.admin.operator import Operator
    from edge_server.storage import Store

    with closing(Store(options.state)) as store:
        yield Operator(store)


def shown(name: str, value: object) -> str:
    if isinstance(value, float):
        return datetime.fromtimestamp(value).strftime("%Y-%m-%d %H:%M") if name in _TIMES else f"{value:.4g}"
    return "-" if value is None else ("no", "yes")[value] if isinstance(value, bool) else str(value)


def print_rows(rows: Iterable[Mapping[str, Any]], options: Options, *columns: str) -> None:
    if options.json:
        for row in rows:
            print(json.dumps(row))
        return
    lines = [list(columns), *([shown(name, row[name]) for name in columns] for row in rows)]
    print("\n".join(aligned(lines)))
