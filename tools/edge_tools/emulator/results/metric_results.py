"""What a run's summary keeps of the plan's named metrics."""

from dataclasses import dataclass

from edge_sdk.metrics.words import confusion_table, numbers, shown_metric
from edge_server.dashboard.charts import MAX_POINTS
from edge_server.rounds.report import whose_metrics
from edge_tools.emulator.run import Run


@dataclass(frozen=True)
class MetricCourse:
    """One metric: how the last model did, in words, and the values after some rounds."""

    name: str
    shown: str
    meaning: str
    rounds: tuple[int, ...]
    values: tuple[float, ...]


@dataclass(frozen=True)
class MetricResults:
    """On the test data, or else on the devices. `rows` says which, in words."""

    rows: str
    courses: tuple[MetricCourse, ...]
    classes: int
    confusion: tuple[str, ...]
    """The cells of `confusion_table`, line by line."""

    @property
    def table(self) -> list[list[str]]:
        width = self.classes + 1
        return [list(self.confusion[start : start + width]) for start in range(0, len(self.confusion), width)]


def metric_results(run: Run) -> MetricResults | None:
    found = {report["round"]: report["test_metrics"] for report in run.history if "test_metrics" in report}
    if found:
        rows = f"round {max(found):,}'s model over {found[max(found)]['rows']:,} test rows"
    else:
        reports = [*run.history, *([vars(run.evaluation)] if run.evaluation else [])]
        found = {one["round"] - 1: one["evaluation_metrics"] for one in reports if one.get("evaluation_metrics")}
        if not found:
            return None
        rows = whose_metrics(reports[-1])
    last, courses = found[max(found)], []
    for name in numbers(last):
        rounds = [number for number in found if isinstance(found[number]["metrics"].get(name), float)]
        rounds = sorted(rounds[:: -(len(rounds) // MAX_POINTS + 1)])
        values = tuple(found[number]["metrics"][name] for number in rounds)
        meaning = last["meanings"].get(name, "")
        courses.append(MetricCourse(name, shown_metric(last, name), meaning, tuple(rounds), values))
    cells = tuple(cell for line in confusion_table(last) for cell in line)
    return MetricResults(rows, tuple(courses), len(last["classes"]), cells)
