"""Prometheus metrics. A plan's come from the database, so they outlive restarts and every replica gives the same."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from edge_sdk.metrics.words import numbers, small_matrix
from edge_server.admin.operator import Operator
from edge_server.runtime.supervisor import Supervisor

CONTENT_TYPE = "text/plain; version=0.0.4"

_GAUGES = {
    "round": ("round", "The last committed round"),
    "rounds": ("planned_rounds", "The rounds that the plan asks for"),
    "devices": ("devices", "Enrolled devices that are not revoked"),
    "epsilon": ("epsilon", "Privacy spent by the device that has uploaded most often"),
    "loss": ("loss", "Training loss in the last committed round"),
    "accuracy": ("accuracy", "Devices' mean accuracy, in the newest evaluation"),
    "loss_low": ("loss_low", "Under noise, the low end of that loss's 95% interval"),
    "loss_high": ("loss_high", "Under noise, its high end"),
    "accuracy_low": ("accuracy_low", "Under noise, the low end of that accuracy's 95% interval"),
    "accuracy_high": ("accuracy_high", "Under noise, its high end"),
    "contributors": ("contributors", "Devices in the last committed round's sum"),
    "seconds": ("round_seconds", "How long the last committed round took"),
    "sequence": ("release", "The sequence number of the newest release"),
    "waiting": ("waiting_devices", "Devices that wait for a round, at the plan's owner"),
    "held_up": ("held_up", "1 while this process cannot load the plan or store its round"),
    "owned": ("owner", "1 where this process runs the plan's rounds"),
}


class Metrics:
    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._requests: Counter[tuple[str, int]] = Counter()
        self._plans: list[dict[str, Any]] = []
        self.connections: Callable[[], int] = int
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)

    def counting(self, app: ASGIApp) -> ASGIApp:
        async def counted(scope: Scope, receive: Receive, send: Send) -> None:
            async def sending(message: Message) -> None:
                if "status" in message:
                    self._requests[getattr(scope.get("endpoint"), "__name__", "none"), message["status"]] += 1
                await send(message)

            await app(scope, receive, sending)

        return counted

    async def text(self) -> bytes:
        self._plans = await asyncio.to_thread(Operator(self._supervisor.store).plans)
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        requests = CounterMetricFamily("edgefed_requests", "Answered requests", labels=["route", "status"])
        for (route, status), count in self._requests.items():
            requests.add_metric([route, str(status)], count)
        gauges = {key: GaugeMetricFamily(f"edgefed_{n}", text, labels=["plan"]) for key, (n, text) in _GAUGES.items()}
        attempts = CounterMetricFamily("edgefed_attempts", "Attempts at a round", labels=["plan", "outcome"])
        traffic = CounterMetricFamily("edgefed_round_bytes", "Updates and round models", labels=["plan", "direction"])
        dropped = CounterMetricFamily("edgefed_dropped", "Selected devices not in a sum", labels=["plan", "reason"])
        for plan in self._plans:
            name, totals, hosted = plan["plan"], plan["totals"], self._supervisor.plans.get(plan["plan"])
            run = hosted.run if hosted else None
            figures = _figures(plan)
            figures |= {"owned": run is not None, "waiting": run.coordinator.waiting if run else None}
            figures["held_up"] = hosted.held_up if hosted else None
            for key, gauge in gauges.items():
                if (value := figures.get(key)) is not None:
                    gauge.add_metric([name], value)
            for outcome in ("committed", "abandoned", "evaluated"):
                attempts.add_metric([name, outcome], totals.get(outcome, 0))
            for direction in ("uploaded", "downloaded"):
                traffic.add_metric([name, direction], totals.get(direction, 0))
            for key, count in totals.items():
                if key.startswith("dropped: "):
                    dropped.add_metric([name, key.removeprefix("dropped: ")], count)
        yield GaugeMetricFamily("edgefed_connections", "Open connections", self.connections())
        yield from (requests, attempts, traffic, dropped, *gauges.values())
        yield from _named_metrics(self._plans)


def _named_metrics(plans: list[dict[str, Any]]) -> Iterator[Metric]:
    """Of each plan's newest evaluation. One that has no value is absent."""
    labels = ["plan", "rows", "metric"]
    values = GaugeMetricFamily("edgefed_metric", "A plan's named metric, over the devices' pooled rows", labels=labels)
    lows = GaugeMetricFamily("edgefed_metric_low", "The low end of its interval, if it has one", labels=labels)
    highs = GaugeMetricFamily("edgefed_metric_high", "The high end of its interval", labels=labels)
    rows = GaugeMetricFamily("edgefed_metric_rows", "How many rows the metrics are over", labels=labels[:2])
    cells = GaugeMetricFamily(
        "edgefed_confusion", "Rows, or under noise their share", labels=[*labels[:2], "true", "predicted"]
    )
    for plan in plans:
        if "metrics" not in (found := plan["evaluation"] or {}):
            continue
        which = [plan["plan"], "held_out" if found["held_out"] else "training"]
        if found["rows"] is not None:
            rows.add_metric(which, found["rows"])
        for name in numbers(found):
            figures = (found["metrics"][name], *found["intervals"].get(name, ()))
            for gauge, figure in zip((values, lows, highs), figures, strict=False):
                if figure is not None:
                    gauge.add_metric([*which, name], figure)
        for true, line in zip(found["classes"], small_matrix(found), strict=False):
            for predicted, cell in zip(found["classes"], line, strict=True):
                cells.add_metric([*which, true, predicted], cell)
    yield from (values, lows, highs, rows, cells)


def _figures(status: dict[str, Any]) -> dict[str, Any]:
    """A plan's status, flat. A figure that noise hides is absent, and its interval spans its range."""
    evaluation = status["evaluation"] or {}
    figures: dict[str, Any] = (status["release"] or {}) | (status["last_round"] or {}) | status
    figures |= {name: evaluation.get(name) for name in ("accuracy", "accuracy_interval")}
    for name in ("loss", "accuracy"):
        figures[f"{name}_low"], figures[f"{name}_high"] = figures.get(f"{name}_interval") or (None, None)
    return figures
