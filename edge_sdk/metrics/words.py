"""Metrics as people read them. Each function takes anything that has the keys of `MetricFigures`."""

from collections.abc import Mapping
from typing import Any

Found = Mapping[str, Any]

WIDEST_TABLE = 20
"""A confusion matrix of more classes is shown only as JSON."""


def numbers(found: Found) -> list[str]:
    """The names of the metrics, without a confusion matrix that has a value."""
    return [name for name, value in found["metrics"].items() if not isinstance(value, list)]


def shown_metric(found: Found, name: str) -> str:
    """With its interval under noise, or else why it has no value."""
    if why := found["unmeasured"].get(name):
        return str(why)
    shown = f"{found['metrics'][name]:.4g}"
    if interval := found["intervals"].get(name):
        shown += f" ({interval[0]:.4g} to {interval[1]:.4g})"
    return shown


def in_brief(found: Found | None) -> str:
    """Those that have a value, on one line."""
    if not found:
        return ""
    measured = [name for name in numbers(found) if name not in found["unmeasured"]]
    return ", ".join(f"{name} {shown_metric(found, name)}" for name in measured)


def which_rows(found: Found, *, held_out: bool) -> str:
    kind = "held-out rows" if held_out else "training rows (not held out)"
    if found["rows"] is None:
        return f"devices' {kind}, with each device counting the same"
    return f"{found['rows']:,} {kind}"


def small_matrix(found: Found) -> list[list[float]]:
    """The confusion matrix, if it has a value and few enough classes to show."""
    matrices = [value for value in found["metrics"].values() if isinstance(value, list)]
    return matrices[0] if matrices and len(found["classes"]) <= WIDEST_TABLE else []


def confusion_table(found: Found) -> list[list[str]]:
    """A header and a line for each true class, or nothing. Under noise, cells are shares of all rows."""
    if not (matrix := small_matrix(found)):
        return []
    cells = [[f"{count:,}" for count in line] for line in matrix]
    for low, high in found["intervals"].values():
        if isinstance(low, list):
            cells = [list(map(_share, *lines)) for lines in zip(matrix, low, high, strict=True)]
    lines = ([label, *line] for label, line in zip(found["classes"], cells, strict=True))
    return [["true \\ predicted", *found["classes"]], *lines]


def _share(share: float, low: float, high: float) -> str:
    return f"{share:.0%} ({low:.0%} to {high:.0%})"


def metric_lines(found: Found) -> list[str]:
    """Every metric, for a terminal."""
    lines = []
    for name in numbers(found):
        meaning = found["meanings"].get(name)
        lines.append(f"{name:<11} {shown_metric(found, name)}" + (f", {meaning}" if meaning else ""))
    if len(found["classes"]) > WIDEST_TABLE:
        lines.append(f"The confusion matrix has {len(found['classes'])} classes, so only --json shows it.")
    return lines + aligned(confusion_table(found))


def aligned(table: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return ["  ".join(map(str.ljust, line, widths)).rstrip() for line in table]
