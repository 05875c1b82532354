"""One HTML file on one run or several, built from the dashboard's blocks. It has no script and loads nothing."""

import base64
import os
import statistics
import struct
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
from markupsafe import Markup

from edge_sdk.arrays import Array
from edge_sdk.errors import DataError
from edge_sdk.files import write_atomically
from edge_server.dashboard.charts import Format, Points, bar_chart, line_chart, number, percent, size
from edge_server.dashboard.page import card, document, row, table, tile
from edge_server.rounds.report import is_measured
from edge_tools.emulator.results.findings import findings, time_unit
from edge_tools.emulator.results.summary import Point, Summary

_LINES = 4  # In one chart.


def write_report(
    path: str | os.PathLike[str], runs: Sequence[Summary], sections: Sequence[Markup] = (), *, title: str | None = None
) -> None:
    """`sections` come first. Make them with `edge_server.dashboard.page`, its `charts`, and `picture`."""
    title = title or (runs[0].name if len(runs) == 1 else f"{len(runs)} runs compared")
    blocks = [Markup('<p class="brand">edgefed emulator</p><header><h1>{}</h1></header>').format(title), *sections]
    if len(runs) > 1:
        blocks += _comparison(runs)
    for run in runs:
        if len(runs) > 1 or sections:
            blocks.append(Markup("<header><h1>{}</h1></header>").format(run.name))
        blocks += _one_run(run, with_course=len(runs) == 1)
    write_atomically(Path(path), document(title, Markup().join(blocks)).encode(), private=False)


def picture(pixels: Array, description: str, zoom: int = 1) -> Markup:
    """An inline PNG of values from 0 to 1, of shape (height, width) or (height, width, 3)."""
    if pixels.ndim < 2 or pixels.shape[2:] not in ((), (3,)) or not pixels.size:
        raise DataError(f"a picture has shape (height, width) or (height, width, 3), not {pixels.shape}")
    levels = np.rint(np.clip(np.nan_to_num(pixels), 0, 1) * 255).astype(np.uint8).repeat(zoom, 0).repeat(zoom, 1)
    height, width = levels.shape[:2]
    chunks = (
        b"IHDR" + struct.pack(">2I5B", width, height, 8, 2 if levels.ndim == 3 else 0, 0, 0, 0),
        b"IDAT" + zlib.compress(np.pad(levels.reshape(height, -1), ((0, 0), (1, 0))).tobytes()),
        b"IEND",
    )
    body = b"".join(struct.pack(">I", len(one) - 4) + one + struct.pack(">I", zlib.crc32(one)) for one in chunks)
    encoded = base64.b64encode(b"\x89PNG\r\n\x1a\n" + body).decode()
    return Markup('<img alt="{0}" title="{0}" src="data:image/png;base64,{1}">').format(description, encoded)


def _wide(block: Markup) -> Markup:
    return row("halves", [block])


def _names(runs: Sequence[Summary]) -> list[str]:
    names = [run.name for run in runs]
    return names if len(set(names)) == len(names) else [f"{place}. {name}" for place, name in enumerate(names, 1)]


def _comparison(runs: Sequence[Summary]) -> Iterator[Markup]:
    names = _names(runs)
    results = [{title: figure for title, figure, _ in findings(run)} for run in runs]
    inputs = [
        {"plan": run.plan, "fleet": run.fleet, "devices": f"{run.devices:,}"}
        | dict(zip(run.setting_names, run.setting_values, strict=True))
        for run in runs
    ]

    def lines(columns: list[dict[str, str]]) -> list[list[str]]:
        titles = dict.fromkeys(title for column in columns for title in column)
        return [[title, *(column.get(title, "") for column in columns)] for title in titles]

    differences = [line for line in lines(inputs) if len(set(line[1:])) > 1]
    yield row(
        "halves",
        [
            card("Results", table(["", *names], lines(results))),
            card("Settings that differ", table(["", *names], differences), "" if differences else "None."),
        ],
    )
    for start in range(0, len(runs), _LINES):
        yield row("charts", _course(dict(zip(names[start : start + _LINES], runs[start:], strict=False))))


def _course(runs: dict[str, Summary]) -> Iterator[Markup]:
    lasts = [run.last for run in runs.values()]
    name, title, show = (
        ("test_accuracy", "Test accuracy", percent)
        if any(last.test_accuracy is not None for last in lasts)
        else ("test_loss", "Test loss", number)
        if any(last.test_loss is not None for last in lasts)
        else ("loss", "Training loss", number)
    )

    def chart(
        figure: str, show: Format, unit: str = "round", x: Callable[[Point], float] = lambda p: p.round
    ) -> Markup:
        measured = {label: [p for p in run.course if is_measured(vars(p), figure)] for label, run in runs.items()}
        series = {label: [(x(p), getattr(p, figure)) for p in points] for label, points in measured.items()}
        bands = {
            label: [(x(p), p.loss_interval[0], p.loss_interval[1]) for p in points if p.loss_interval]
            for label, points in measured.items()
            if figure == "loss"
        }
        if len(runs) == 1 and figure.startswith("test_") and (best := next(iter(runs.values())).best_central):
            (points,), level = series.values(), getattr(best, figure.removeprefix("test_"))
            series = {"federated": points, "central, best epoch": [(at, level) for at, _ in points[:1] + points[-1:]]}
        return line_chart(series, show, unit=unit, bands=bands)

    yield card(title, chart(name, show), "by round")
    if days := max(last.days for last in lasts):
        unit, per_day = time_unit(days)
        yield card(title, chart(name, show, unit, lambda point: point.days * per_day), f"by emulated {unit}")
    if len(runs) > 1:
        unit = size(max(last.total_upload_bytes for last in lasts) / 5).split()[1]
        scale = 1000 ** ("B", "kB", "MB", "GB", "TB").index(unit)
        yield card(
            title, chart(name, show, unit, lambda point: point.total_upload_bytes / scale), f"by {unit} uploaded"
        )
    elif name != "loss":
        yield card("Training loss", chart("loss", number), "by round, from inside the secure sum")
    if any(last.epsilon is not None for last in lasts):
        yield card("Epsilon", chart("epsilon", number), "by round, for the device that uploaded most often")
    yield from _metric_charts(runs)


def _metric_charts(runs: dict[str, Summary]) -> Iterator[Markup]:
    by_metric: dict[str, dict[str, Points]] = {}
    for label, run in runs.items():
        for course in run.metrics.courses if run.metrics else ():
            if course.rounds:
                by_metric.setdefault(course.name, {})[label] = list(zip(course.rounds, course.values, strict=True))
    return (card(name, line_chart(series), "by round") for name, series in by_metric.items())


def _one_run(run: Summary, *, with_course: bool) -> Iterator[Markup]:
    tiles = [tile(*finding) for finding in findings(run)]
    yield from (row("tiles", half) for half in (tiles[: len(tiles) // 2], tiles[len(tiles) // 2 :]))
    if with_course:
        yield row("charts", _course({run.name: run}))
    if run.metrics and (matrix := run.metrics.table):
        yield _wide(card("Confusion matrix", table(matrix[0], matrix[1:]), run.metrics.rows))
    yield row("charts", [*_spread(run), *_availability(run)])
    yield _wide(_turnout(run))
    if with_course:
        settings = ", ".join(map("=".join, zip(run.setting_names, run.setting_values, strict=True)))
        yield _wide(
            card("Settings", Markup("<code>{}</code>").format(settings), f"{run.parameters:,} shared parameters")
        )


def _spread(run: Summary) -> Iterator[Markup]:
    if not (accuracies := run.accuracies()):
        return
    rows = "held-out" if run.held_out else "training"
    counts, edges = np.histogram(accuracies, 10, (0, 1))
    bars = {f"{edge:.0%}": int(count) for edge, count in zip(edges, counts, strict=False)}
    note = f"the final model on the {rows} rows of {len(accuracies)} random devices; each bar spans ten points"
    yield card("Accuracy over devices", bar_chart(bars, "devices"), note)
    groups = {
        "contributed": run.accuracies(contributed=True),
        "never contributed": run.accuracies(contributed=False),
    }
    lines = [*groups.items(), *((kind.kind, run.accuracies(kind.kind)) for kind in run.turnout if len(run.turnout) > 1)]
    figures = [
        [name, len(values), *map(percent, (min(values), np.percentile(values, 10), statistics.median(values)))]
        for name, values in lines
        if values
    ]
    note = "the same devices, by whether they took part and by kind"
    yield card("Whom the model serves", table(["Devices", "Sampled", "Worst", "Worst tenth", "Median"], figures), note)


def _availability(run: Summary) -> Iterator[Markup]:
    kinds = [kind for kind in run.turnout if max(kind.eligible_by_hour) - min(kind.eligible_by_hour) > 0.05]
    for start in range(0, len(kinds), _LINES):
        series = {kind.kind: list(enumerate(kind.eligible_by_hour)) for kind in kinds[start : start + _LINES]}
        yield card("Devices that meet the conditions", line_chart(series, percent, unit="hour"), "by hour of the day")


def _turnout(run: Summary) -> Markup:
    updates = sum(kind.contributed for kind in run.turnout) or 1
    columns = ["Kind", "Of devices", "Of updates", "Reached", "Never eligible", "Offline", "On battery", "Metered"]
    lines = []
    for kind in run.turnout:
        selected = kind.contributed + kind.late + kind.dropped + kind.abandoned or 1
        shares = [kind.devices / run.devices, kind.contributed / updates, kind.reached / kind.devices]
        shares += [kind.never_eligible, kind.offline, kind.on_battery, kind.metered, kind.in_use, kind.off_hours]
        lines.append(
            [kind.kind, *(f"{share:.0%}" for share in [*shares, kind.late / selected, kind.dropped / selected])]
        )
    note = (
        "Offline to off hours are the shares of a week in which that keeps a device out; too late and dropped are "
        "shares of the times that it was selected. All follow from the fleet profile, which is an assumption."
    )
    return card("Who was left out", table([*columns, "In use", "Off hours", "Too late", "Dropped"], lines), note)
