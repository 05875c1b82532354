"""`edgefed shuffler`."""

from edge_tools.commands import Commands, Options, add_state, command


def add_to(commands: Commands) -> None:
    parser = command(commands, "shuffler", shuffler)
    add_state(parser, "shuffler")
    parser.add_argument(
        "--publisher", type=bytes.fromhex, required=True, metavar="KEY", help="what `edgefed publisher` prints"
    )
    parser.add_argument("--host", default="127.0.0.1", help="the interface to listen on (default: loopback)")
    parser.add_argument("--port", type=int, default=8444, metavar="P", help="default: 8444")
    parser.add_argument("--address", metavar="HOST[:PORT]", help="where the server reaches it, if not at this machine")


def shuffler(options: Options) -> None:
    """run a shuffler for the fragments mode, and print its line for the plan"""
    from edge_server.shuffler.service import serve

    serve(options.state, options.publisher, host=options.host, port=options.port, address=options.address)
