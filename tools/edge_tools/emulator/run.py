"""`simulate`: run a plan to its end, and report each round."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from edge_sdk.arrays import Weights
from edge_sdk.errors import DataError, EdgefedError, PlanError
from edge_sdk.plan import Plan
from edge_sdk.threads import single_threaded
from edge_sdk.training import Trainer
from edge_sdk.training.examples import check_examples
from edge_server.rounds import RoundReport
from edge_tools.emulator.fleet import Fleet
from edge_tools.emulator.population import Population
from edge_tools.emulator.workers import cores

MAX_RETRIES = 30

Test = Sequence[Any] | Callable[[Trainer], float]


@dataclass(frozen=True)
class Report(RoundReport):
    """A committed round. Its times are on the virtual clock."""

    retries: int = 0
    """How many attempts were abandoned before this one."""
    test_accuracy: float | None = None
    test_loss: float | None = None
    weights: Weights = field(default_factory=dict, repr=False, compare=False)
    """The federated tensors after the round."""

    def figures(self) -> dict[str, Any]:
        """The report as JSON holds it: no weights, and test figures only where they were measured."""
        figures = {name: value for name, value in vars(self).items() if name not in ("weights", "abandoned")}
        return {name: value for name, value in figures.items() if value is not None or not name.startswith("test_")}


def simulate(
    plan: Plan,
    devices: Population | Sequence[Sequence[Any]],
    *,
    test: Test | None = None,
    test_every: int | None = None,
    dropout: float = 0.0,
    seed: int = 0,
    workers: int | None = None,
    **settings: Any,
) -> Iterator[Report]:
    """Yield a report for each committed round. One seed gives the same weights with any number of workers.

    `devices` holds each device's arrays. `test` is held-out arrays, or a function that gives a trainer's accuracy; it
    runs every `test_every` rounds and after the last. Other keywords change the plan's settings.
    """
    plan = plan.with_settings(**settings)
    population = devices if isinstance(devices, Population) else Population.of(devices)
    rounds, able = plan.settings.rounds, int(np.count_nonzero(population.sizes))
    if able < rounds.minimum:
        raise DataError(
            f"{able} of {len(population.sizes)} devices have examples, "
            f"but a cohort of {rounds.cohort} needs at least {rounds.minimum}"
        )
    if not 0 <= dropout < 1:
        raise PlanError(f"dropout must be at least 0 and below 1, not {dropout}")
    if any(count is not None and count < 1 for count in (test_every, workers)):
        raise PlanError("test_every and workers must be at least 1")
    if test is not None and not callable(test):
        test = check_examples(plan.model, test)
        if not len(test[0]):
            raise DataError("the test set has no rows")
        # As often as testing stays cheaper than training.
        rows = np.minimum(population.sizes, plan.settings.training.max_examples or np.inf).sum() / able
        test_every = test_every or math.ceil(len(test[0]) / (3 * rounds.cohort * rows))
    count = min(workers or cores(), rounds.cohort)
    return _reports(lambda: Fleet(plan, population, dropout=dropout, seed=seed, workers=count), test, test_every or 10)


def _reports(new_fleet: Callable[[], Fleet], test: Test | None, test_every: int) -> Iterator[Report]:
    with closing(new_fleet()) as fleet:
        trainer = Trainer(fleet.plan) if test is not None else None

        def tested(report: Report) -> Report:
            if trainer is None or test is None:
                return report
            trainer.load(report.weights)
            if callable(test):
                return dataclasses.replace(report, test_accuracy=test(trainer))
            result = trainer.evaluate(*test)
            accuracy = result.correct / result.count if result.count else None
            return dataclasses.replace(report, test_accuracy=accuracy, test_loss=result.loss)

        # An untested report is held back until it is known not to be the last.
        untested, retries, reason = None, 0, None
        while not fleet.finished and retries < MAX_RETRIES:
            with single_threaded():
                result = fleet.attempt()
            if result.checkpoint is None:
                retries, reason = retries + 1, result.report.abandoned
                continue
            if untested:
                yield untested
            report = Report(**vars(result.report), retries=retries, weights=result.checkpoint.weights(fleet.plan.model))
            untested, retries = (report if trainer and report.round % test_every else None), 0
            if not untested:
                yield tested(report)
        if untested:
            yield tested(untested)
        if retries == MAX_RETRIES or not fleet.coordinator.checkpoint.round:
            raise EdgefedError(
                f"round {fleet.coordinator.checkpoint.round + 1} was abandoned {retries} times: {reason}"
            )
