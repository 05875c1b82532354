"""The dashboard of a server, from its store."""

from collections.abc import Mapping

from edge_server.admin.operator import Operator
from edge_server.dashboard import charts
from edge_server.dashboard.view import RECENT, View, render
from edge_server.rounds.activity import Activity, Doing
from edge_server.storage import Store

_RELEASES = 12


def stored_view(store: Store, plan: str | None, activities: Mapping[str, Activity] | None = None) -> str:
    """The named plan, or the first. `activities` are fresher than the store's, where this process runs the plan."""
    names = [head.name for head in sorted(store.plans.heads(), key=lambda head: not head.current) if head.trains]
    if not names:
        return charts.nothing("This server has no plan yet: `edgefed add` gives it one.")
    status = Operator(store).status(name := plan or names[0])
    last = status["round"]
    # The step is a power of two, so that points stay where they are as rounds are added.
    step = 1 << (last // (charts.MAX_POINTS - 2)).bit_length()
    curve = store.history.rounds(name, range(1, last, step)) + ([status["last_round"]] if last else [])
    view = View(
        store.plans.manifest(name),
        (activities or {}).get(name, Activity(Doing(status["doing"]), status["activity"])),
        last,
        status["epsilon"],
        status["totals"],
        curve,
        store.history.latest(name, RECENT),
        status["devices"],
        store.releases.listed(name, _RELEASES),
        names,
    )
    return render(view)
