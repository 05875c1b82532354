"""`edgefed rewind`."""

from typing import Any

from edge_tools.commands import Commands, Options
from edge_tools.operating import operating, server_command


def add_to(commands: Commands) -> None:
    parser = server_command(commands, rewind)
    target = parser.add_mutually_exclusive_group(required=True)
    target.add_argument("--round", type=int, metavar="N", help="the last round that is to stand")
    target.add_argument("--without", metavar="DEVICE", help="a name or id from `edgefed devices`, to erase and revoke")
    parser.add_argument("--dry-run", action="store_true", help="only say how far back it would go")


def rewind(options: Options) -> None:
    """go back to an earlier round, or to before a device's first; what came later is deleted"""
    with operating(options) as operator:
        done = operator.rewind(options.plan, options.round, options.without, options.dry_run)
    for plan in done["plans"]:
        print(_describe(plan, "would go" if options.dry_run else "went"))
    if done["device"] and not done["plans"]:
        print(f"device {done['device']} has contributed to nothing that stands")
    if options.dry_run:
        return
    for plan, count in done["withdrawn"].items():
        print(f"{plan}: releases withdrawn: {count}; devices drop them at their next update")
    if done["device"]:
        print(f"device {done['device']} is revoked; backups and saved files still hold what it contributed")
    print("privacy that was spent stays spent")


def _describe(plan: dict[str, Any], verb: str) -> str:
    text = f"{plan['plan']} {verb} back from round {plan['was']} to round {plan['round']}"
    if not plan["trains"]:
        return f"{plan['plan']} {verb} back to before it had any statistics"
    if (first := plan["first_round"]) is None:
        return text
    if first == 0:
        return f"{text}, with the weights of its rewound predecessor"
    if plan["round"] < first - 1:
        return f"{text}: the device came in round {first}, but checkpoint {first - 1} was not kept, or is damaged"
    return f"{text}: the device counts as having come in round {first}"
