"""`edgefed simulate`."""

from pathlib import Path

from edge_tools.commands import Commands, Options, add_columns, add_plan, command, load_plan


def add_to(commands: Commands) -> None:
    parser = command(commands, "simulate", simulate)
    add_plan(parser)
    parser.add_argument("--data", type=Path, required=True, metavar="FILE", help="examples to deal to the devices")
    parser.add_argument("--test", type=Path, metavar="FILE", help="held-out examples")
    add_columns(parser)
    parser.add_argument("--devices", type=int, metavar="N", help="how many devices share the examples")
    parser.add_argument("--partition", default="iid", help="iid (the default), shards, dirichlet:A or by:COLUMN")
    parser.add_argument("--dropout", type=float, default=0.0, metavar="P", help="a device's chance to vanish mid-round")
    parser.add_argument("--seed", type=int, default=0, metavar="S", help="the same seed gives the same weights")
    parser.add_argument("--workers", type=int, metavar="N", help="processes (default: one a core)")
    parser.add_argument("--test-every", type=int, metavar="N", help="rounds between tests")
    parser.add_argument("--json", action="store_true", help="print one JSON object for each committed round")


def simulate(options: Options) -> None:
    """train a plan on an emulated fleet"""
    from edge_tools import emulator
    from edge_tools.data import read_examples
    from edge_tools.progress import follow, summary

    plan = load_plan(options)
    kind, _, owner = options.partition.partition(":")
    arrays, owners = read_examples(
        options.data, plan, owner=owner if kind.lower() == "by" else None, columns=options.columns
    )
    reports = emulator.simulate(
        plan,
        emulator.partition(arrays, options.devices, options.partition, owners=owners, seed=abs(options.seed)),
        test=read_examples(options.test, plan, columns=options.columns).arrays if options.test else None,
        **{name: getattr(options, name) for name in ("test_every", "dropout", "seed", "workers")},
    )
    last = follow(reports, plan.settings.rounds.rounds, as_json=options.json)
    if not options.json:
        print(summary(last, plan.model.size("shared")))
