"""One plan's run as HTML: the same for a server and for the emulator."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any
from urllib.parse import quote

from markupsafe import Markup

from edge_sdk.metrics.reading import HIDDEN
from edge_sdk.metrics.words import in_brief
from edge_sdk.plan import Manifest
from edge_sdk.privacy.report import privacy_report
from edge_server.dashboard import charts
from edge_server.dashboard.metric_cards import metric_rows
from edge_server.dashboard.page import card, row, table, tile
from edge_server.rounds.activity import Activity, Doing
from edge_server.rounds.report import is_measured, out_of_range, shown_accuracy

Figures = Mapping[str, Any]

_MOODS = {Doing.HELD_UP: "bad", Doing.UNSERVED: "bad", Doing.WAITING: "s2", Doing.PAUSED: "s2", Doing.FINISHED: "s0"}

RECENT = 8
"""How many attempts the funnel shows."""


@dataclass(frozen=True)
class View:
    """Rounds are `RoundReport`s as dictionaries; the emulator's may also have `test_accuracy` and `test_loss`."""

    manifest: Manifest
    activity: Activity
    round: int
    epsilon: float | None
    totals: Mapping[str, int]
    curve: Sequence[Figures]
    """Committed rounds in order: all, or an even sample that ends with the last."""
    recent: Sequence[Figures]
    """The last attempts, newest first."""
    devices: int | None = None
    releases: Sequence[Figures] | None = None
    plans: Sequence[str] = ()


def render(view: View) -> Markup:
    measured = [*view.curve, *(attempt for attempt in view.recent[:1] if attempt["evaluation_only"])]
    evaluated = next((figures for figures in reversed(measured) if shown_accuracy(figures)), None)
    whose = "held-out" if view.manifest.settings.training.holdout else "training"
    # A round evaluates the model that it starts from, which is that of the round before.
    losses = {"training": _points(view.curve, "loss"), "test set": _points(view.curve, "test_loss")}
    if whose == "held-out":
        losses["held out"] = _points(measured, "evaluation_loss", -1)
    accuracies = {"on devices": _points(measured, "accuracy", -1), "test set": _points(view.curve, "test_accuracy")}
    loss_chart = charts.line_chart(losses, bands={"training": _band(view.curve, "loss")})
    accuracy_chart = charts.line_chart(
        accuracies, charts.percent, bands={"on devices": _band(measured, "accuracy", -1)}
    )
    noise = "" if view.epsilon is None else ". Shaded: the 95% interval. Rounds that noise hides are left out"
    blocks = [
        _header(view),
        row("tiles", _tiles(view, evaluated, whose)),
        *metric_rows(measured),
        row(
            "charts",
            [
                card("Loss", loss_chart, f"By round, from inside the sum{noise}"),
                card("Accuracy", accuracy_chart, f"On devices’ {whose} examples{noise}"),
                _spread(evaluated, noised=view.epsilon is not None),
            ],
        ),
        row("charts", [_funnel(view)]),
        row("halves", [_privacy(view), *([] if view.releases is None else [_releases(view.releases)])]),
    ]
    return Markup().join(blocks)


def _points(rounds: Sequence[Figures], name: str, shift: int = 0) -> charts.Points:
    return [(figures["round"] + shift, figures[name]) for figures in rounds if is_measured(figures, name)]


def _band(rounds: Sequence[Figures], name: str, shift: int = 0) -> charts.Band:
    """The intervals of a noised figure, for the rounds that measured it."""
    noised = (figures for figures in rounds if is_measured(figures, name) and figures.get(f"{name}_interval"))
    return [(figures["round"] + shift, *figures[f"{name}_interval"]) for figures in noised]


def _figure(title: str, figures: Figures | None, name: str, show: charts.Format, note: str) -> Markup:
    if figures is None:
        return tile(title, "none yet", note)
    if why := out_of_range(figures, name):
        return tile(title, "out of range", why)
    if not is_measured(figures, name):
        return tile(title, HIDDEN, "it takes a larger cohort, or more epsilon a round")
    if interval := figures.get(f"{name}_interval"):
        note = f"{show(interval[0])} to {show(interval[1])}, {note}"
    return tile(title, show(figures[name]), note)


def _header(view: View) -> Markup:
    name, activity = view.manifest.name, view.activity
    links = Markup().join(
        Markup('<a href="?plan={}"{}>{}</a>').format(quote(plan, ""), " aria-current" if plan == name else "", plan)
        for plan in (view.plans if len(view.plans) > 1 else ())
    )
    frame = Markup(
        '<nav><span class="brand">edgefed</span>{}<button id="logout">Log out</button></nav>'
        '<header><h1>{}</h1><p class="activity {}">{}</p></header>'
    )
    return frame.format(links, name, _MOODS.get(activity.doing, "s1"), activity.text)


def _tiles(view: View, evaluated: Figures | None, whose: str) -> list[Markup]:
    settings, last = view.manifest.settings, view.curve[-1] if view.curve else None
    planned, budget, of = settings.rounds.rounds, settings.privacy.epsilon, Markup("{} <small>{}</small>")
    up, down = (charts.size(view.totals.get(way, 0)) for way in ("uploaded", "downloaded"))
    tiles = [
        tile("Round", of.format(f"{view.round:,}", f"of {planned:,}"), charts.meter({"s0": view.round}, planned)),
        _figure("Loss", last, "loss", charts.number, "in training, last round"),
        _figure("Accuracy", evaluated, "accuracy", charts.percent, f"devices’ mean, on {whose} examples"),
    ]
    if view.devices is not None:
        tiles.append(tile("Devices", f"{view.devices:,}", f"enrolled; {settings.rounds.cohort:,} make a round"))
    tiles.append(tile("Traffic", of.format(up, "up"), f"and {down} down"))
    if budget is None:
        return [*tiles, tile("Privacy spent", "no noise", "the plan sets no epsilon")]
    if view.epsilon is None:
        return [*tiles, tile("Privacy spent", "not known", "the plan may have trained without its noise")]
    spent = of.format(f"ε {view.epsilon:.3g}", f"of {budget:g}")
    return [*tiles, tile("Privacy spent", spent, charts.meter({"s2": view.epsilon}, budget))]


def _spread(evaluated: Figures | None, *, noised: bool) -> Markup:
    bins = evaluated["accuracy_histogram"] if evaluated and is_measured(evaluated, "accuracy") else ()
    bars = {f"{100 * index // len(bins)}+": float(count) for index, count in enumerate(bins)}
    note = f"After round {evaluated['round'] - 1:,}" if evaluated else "Over devices"
    note += ". Noised: a bar is about as uncertain as the accuracy" if noised else ""
    return card("Who the model fails", charts.bar_chart(bars, "devices, by their own accuracy in %"), note)


def _funnel(view: View) -> Markup:
    def line(attempt: Figures) -> list[object]:
        selected, summed, dropped = attempt["selected"], attempt["contributors"], sum(attempt["dropped"].values())
        why: object = ", ".join(f"{reason} ({count:,})" for reason, count in sorted(attempt["dropped"].items()))
        if attempt["abandoned"]:
            why = Markup('<span class="bad">Abandoned: {}.</span> {}').format(attempt["abandoned"], why)
        shares = {"s1": summed, "s2": dropped, "bad": max(selected - summed - dropped, 0)}
        return [
            "evaluation" if attempt["evaluation_only"] else f"{attempt['round']:,}",
            charts.meter(shares, attempt["checked_in"]),
            *(f"{count:,}" for count in (attempt["checked_in"], selected, dropped, summed)),
            *(charts.size(attempt[way]).replace(" ", "\xa0") for way in ("upload_bytes", "download_bytes")),
            f"{attempt['seconds']:,.1f}\xa0s",
            why,
        ]

    keyed = charts.key("s2", "Dropped"), charts.key("s1", "Summed")
    columns = ["Round", "", "Checked in", "Selected", *keyed, "Up", "Down", "Time", "Why"]
    counts = f"{view.totals.get('committed', 0):,} committed, {view.totals.get('abandoned', 0):,} abandoned"
    content = table(columns, map(line, view.recent)) if view.recent else charts.nothing("No round has ended yet.")
    return card("Rounds", content, f"{counts}. Bytes are those of one device.")


def _privacy(view: View) -> Markup:
    answers = (Markup("<dt>{}</dt><dd>{}</dd>").format(*answer) for answer in privacy_report(view.manifest))
    note = "From the plan’s settings"
    if view.manifest.settings.privacy.epsilon is not None and view.epsilon is None:
        note += ". Its epsilon does not hold for earlier rounds, which may have had no noise"
    return card("Privacy report", Markup("<dl>{}</dl>").format(Markup().join(answers)), note)


def _release_remark(release: Figures) -> str:
    if release["withdrawn"]:
        return "withdrawn"
    return f"rollback to {release['restores']}" if release["restores"] else ""


def _releases(releases: Sequence[Figures]) -> Markup:
    has_metrics = any(release["evaluation_metrics"] for release in releases)
    lines = [
        [
            charts.key("idle" if index else "s1", release["sequence"]),
            f"{release['round']:,}",
            "int8" if release["int8"] else "float32",
            "" if release["accuracy"] is None else charts.percent(release["accuracy"]),
            *([in_brief(release["evaluation_metrics"])] if has_metrics else []),
            datetime.fromtimestamp(release["created"], UTC).strftime("%Y-%m-%d %H:%M"),
            _release_remark(release),
        ]
        for index, release in enumerate(releases)
    ]
    figures = ["Accuracy", "Metrics"] if has_metrics else ["Accuracy"]
    content = table(["Release", "Round", "Weights", *figures, "Made (UTC)", ""], lines)
    nothing = charts.nothing(Markup("None yet: <code>edgefed release</code> makes one."))
    return card("Releases", content if lines else nothing, "Devices predict with the newest")
