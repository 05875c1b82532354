"""`edgefed backup` and `restore`."""

from contextlib import closing
from pathlib import Path

from edge_tools.commands import Commands, Options, add_state, command
from edge_tools.operating import add_services, server_command, services_of, shown

_AFTERWARDS = """\
Devices go on by themselves once it is served at the address that they know.
It has a new certificate and new tokens{invites}.
Run `edgefed rewind --without` again for any device that was erased since then."""


def add_to(commands: Commands) -> None:
    parser = server_command(commands, backup, plan=False)
    parser.add_argument("file", type=Path, metavar="FILE", help="the file to write; an earlier backup is replaced")
    parser = command(commands, "restore", restore)
    parser.add_argument("file", type=Path, metavar="FILE", help="from `edgefed backup`")
    add_state(parser, "new server")
    parser.add_argument("--keep-invites", action="store_true", help="leave open the invites that were open then")
    add_services(parser.add_argument_group("as the first of several replicas"))


def backup(options: Options) -> None:
    """write a server's whole state to one file, also while it runs"""
    from edge_server.admin.backup import back_up
    from edge_server.storage import Store

    with closing(Store(options.state)) as store:
        for damaged in back_up(store, options.file):
            print(f"left out, since it is damaged: {damaged}")
    print(f"wrote {options.file}, {options.file.stat().st_size / 1e6:,.1f} MB; it holds the server's key, so guard it")


def restore(options: Options) -> None:
    """make a server in a new folder from a backup"""
    from edge_server.admin import backup
    from edge_server.storage import Store

    created = backup.restore(options.file, options.state, services_of(options), keep_invites=options.keep_invites)
    print(f"{options.state} is the server as it was at {shown('created', created)}")
    with closing(Store(options.state)) as store:
        for head in store.plans.heads():
            print(f"{head.name} goes on from round {head.round}")
    print(_AFTERWARDS.format(invites="" if options.keep_invites else ", and its open invites are closed"))
