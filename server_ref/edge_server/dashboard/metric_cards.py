"""A plan's named metrics on the dashboard."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from markupsafe import Markup

from edge_sdk.metrics.words import confusion_table, numbers, shown_metric
from edge_server.dashboard import charts
from edge_server.dashboard.page import card, row, table
from edge_server.rounds.report import whose_metrics

Figures = Mapping[str, Any]


def metric_rows(reports: Sequence[Figures]) -> list[Markup]:
    """From rounds' reports in order: the newest figures, and a chart of each metric's course."""
    evaluated = [report for report in reports if report.get("evaluation_metrics")]
    if not evaluated:
        return []
    last, found = evaluated[-1], evaluated[-1]["evaluation_metrics"]
    note = f"Of {whose_metrics(last)}"
    lines = [[name, shown_metric(found, name), found["meanings"].get(name, "")] for name in numbers(found)]
    newest = [card("Metrics", table(["Metric", "Value", ""], lines), note)] if lines else []
    if matrix := confusion_table(found):
        newest.append(card("Confusion matrix", table(matrix[0], matrix[1:]), note))
    return [row("halves", newest), row("charts", _courses(evaluated, numbers(found)))]


def _courses(reports: Sequence[Figures], names: Sequence[str]) -> Iterator[Markup]:
    for name in names:
        on_devices, band, tested = [], [], []
        for report in reports:
            found, evaluated_round = report["evaluation_metrics"], report["round"] - 1
            if isinstance(value := found["metrics"].get(name), float):
                on_devices.append((evaluated_round, value))
                if interval := found["intervals"].get(name):
                    band.append((evaluated_round, interval[0], interval[1]))
            if (test := report.get("test_metrics")) and isinstance(value := test["metrics"].get(name), float):
                tested.append((report["round"], value))
        if on_devices or tested:
            chart = charts.line_chart({"on devices": on_devices, "test set": tested}, bands={"on devices": band})
            yield card(name, chart, "By round. Shaded: its interval" if band else "By round")
