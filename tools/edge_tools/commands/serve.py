"""`edgefed serve`, `invite` and `publisher`."""

from contextlib import closing

from edge_tools.commands import Commands, Options, add_plan, add_state, command, load_plan


def add_to(commands: Commands) -> None:
    parser = command(commands, "serve", serve)
    add_plan(parser)
    add_state(parser, "server")
    parser.add_argument("--host", help="the interface to listen on: loopback at first; 0.0.0.0 lets devices in")
    parser.add_argument("--port", type=int, metavar="P", help="8443 at first, and 0 for any free one")
    parser.add_argument("--address", metavar="HOST[:PORT]", help="where invites send devices, if not to this machine")
    parser.add_argument("--exit-when-done", action="store_true", help="stop after the last round")
    add_state(command(commands, "invite", invite), "server")
    add_state(command(commands, "publisher", publisher), "server")


def serve(options: Options) -> None:
    """run a server for a plan, or resume one"""
    from edge_server import service

    network = {name: getattr(options, name) for name in ("host", "port", "address")}
    service.serve(load_plan(options), options.state, exit_when_done=options.exit_when_done, **network)


def invite(options: Options) -> None:
    """print an invite, with which devices enrol"""
    from edge_server.storage import Store

    with closing(Store(options.state)) as store:
        print(store.invite())


def publisher(options: Options) -> None:
    """print a server's public key, which a shuffler needs; a new folder gets its keys now"""
    from edge_server.storage import Store

    with closing(Store(options.state, create=True)) as store:
        print(store.keys.publisher.public.hex())
