"""`edgefed join`."""

import logging
import time
from contextlib import closing
from pathlib import Path

from edge_sdk.errors import DataError, NetworkError
from edge_tools.commands import Commands, Options, add_state, command

log = logging.getLogger("edgefed.device")


def add_to(commands: Commands) -> None:
    parser = command(commands, "join", join)
    parser.add_argument("invite", metavar="INVITE", help="the line that `edgefed invite` prints")
    add_state(parser, "device")
    parser.add_argument("--data", type=Path, required=True, metavar="FILE", help="this device's examples")
    parser.add_argument("--ignore-conditions", action="store_true", help="work on battery, metered or in use")
    parser.add_argument("--accept-exposure", action="store_true", help="accept terms that expose this device's update")
    parser.add_argument("--once", action="store_true", help="visit the server once; exit with 3 unless it contributed")


def join(options: Options) -> int:
    """enrol this device, and take part in rounds until training is finished"""
    from edge_sdk.device.client import Client
    from edge_tools.data import example_file

    examples = example_file(options.data)
    choices = {name: getattr(options, name) for name in ("ignore_conditions", "accept_exposure")}
    with closing(Client(options.invite, options.state, examples, **choices)) as client:
        said = None
        while True:
            outcome = client.run_once()
            if not client.enrolled or (options.once and outcome.status == "unreachable"):
                raise NetworkError(outcome.detail)
            if outcome.status == "bad_examples":
                raise DataError(outcome.detail)
            if str(outcome) != said:
                log.info("%s", said := str(outcome))
            if outcome.final or options.once:
                return 0 if outcome.contributed or not options.once else 3
            time.sleep(outcome.retry_after)
