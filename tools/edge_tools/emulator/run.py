"""`simulate`: run a plan to its end, and report each round."""

import dataclasses
import hashlib
import math
import os
import time
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from edge_sdk.arrays import Weights
from edge_sdk.errors import DataError, EdgefedError, PlanError, StateError
from edge_sdk.plan import Plan
from edge_sdk.training import Trainer
from edge_sdk.training.examples import check_examples
from edge_server.rounds import RoundReport
from edge_tools.emulator.cluster import Cluster
from edge_tools.emulator.conduct import Conduct, Seen
from edge_tools.emulator.devices import as_payloads
from edge_tools.emulator.fleet import DAY
from edge_tools.emulator.population import Population
from edge_tools.emulator.processes import Processes, cores
from edge_tools.emulator.profile import Profile
from edge_tools.emulator.workers import Source, Workers
from edge_tools.emulator.world import World

MAX_RETRIES = 30
MAX_WORKERS = 512
_SAVING_SHARE = 0.03  # Of a run's time.

Test = Sequence[Any] | Callable[[Trainer], float]


@dataclass(frozen=True)
class Report(RoundReport):
    """A committed round. Its times are on the virtual clock."""

    retries: int = 0
    """How many attempts were abandoned before this one."""
    days: float = 0.0
    """Since the run began. The two totals are also those so far, of all devices, wasted work included."""
    total_upload_bytes: int = 0
    total_download_bytes: int = 0
    test_accuracy: float | None = None
    test_loss: float | None = None
    weights: Weights = field(default_factory=dict, repr=False, compare=False)
    """The federated tensors after the round."""

    def figures(self) -> dict[str, Any]:
        """The report as JSON holds it: no weights, and test figures only where they were measured and are finite."""
        return {
            name: value
            for name, value in vars(self).items()
            if name not in ("weights", "abandoned")
            and not (name.startswith("test_") and (value is None or not math.isfinite(value)))
        }

    @classmethod
    def of(cls, figures: dict[str, Any], weights: Weights) -> "Report":
        report = cls(**figures, abandoned=None, weights=weights)
        return dataclasses.replace(report, accuracy_histogram=tuple(report.accuracy_histogram))


def simulate(
    plan: Plan,
    devices: Population | Sequence[Sequence[Any]],
    *,
    test: Test | None = None,
    test_every: int | None = None,
    fleet: Profile | str | os.PathLike[str] | None = None,
    dropout: float = 0.0,
    seed: int = 0,
    masked: bool = True,
    workers: int | None = None,
    cluster: str | None = None,
    state: str | os.PathLike[str] | None = None,
    conduct: Mapping[int, Conduct] | None = None,
    observe: Callable[[Seen], None] | None = None,
    **settings: Any,
) -> "Run":
    """Yield a report for each committed round. One seed gives the same weights on any workers, masked or not.

    `devices` holds each device's arrays. `test` is held-out arrays, or a function that gives a trainer's accuracy; it
    runs every `test_every` rounds and after the last. `fleet` is a profile, its file or its name; without one, devices
    are ideal. `state` is a folder to resume from. `conduct` gives some devices their own behaviour, and `observe` is
    shown what the server sees. Other keywords change the plan's settings.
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
    if test_every is not None and test_every < 1:
        raise PlanError(f"test_every must be at least 1, not {test_every}")
    if workers is not None and (cluster is not None or not 1 <= workers <= MAX_WORKERS):
        raise PlanError(f"workers must be from 1 to {MAX_WORKERS}, and left out with a cluster, which has its own")
    for device in conduct or ():
        if not (0 <= device < len(population.sizes) and population.sizes[device]):
            raise DataError(f"conduct names device {device}, but there is no such device with examples")
    profile = Profile() if fleet is None else fleet if isinstance(fleet, Profile) else Profile.load(fleet)
    world = World(plan, population, profile, dropout=dropout, seed=seed, masked=masked, conduct=conduct or {})
    if test is not None and not callable(test):
        test = check_examples(plan.model, test)
        if not len(test[0]):
            raise DataError("the test set has no rows")
        # As often as testing stays a small part of the run.
        test_every = test_every or math.ceil(len(test[0]) * able / (rounds.cohort * int(world.rows.sum())))

    def source() -> Source | None:
        count = min(workers or cores(), rounds.cohort)
        return Cluster(cluster) if cluster is not None else Processes(count) if count > 1 else None

    folder = None if state is None else Path(state)
    return Run(plan, world, source, test, test_every or 10, folder, observe)


class Run(Iterator[Report]):
    """The reports of a run. Its workers start with the first, and end with the last or with `close`."""

    def __init__(
        self,
        plan: Plan,
        world: World,
        source: Callable[[], Source | None],
        test: Test | None,
        test_every: int,
        folder: Path | None,
        observe: Callable[[Seen], None] | None,
    ) -> None:
        self.plan, self.world, self.test = plan, world, test
        self.history: list[dict[str, Any]] = []
        """The figures of every round so far, those before a resumption included."""
        self._source, self._test_every, self._path, self._observe = source, test_every, folder, observe
        self._reports = self._run()

    def __next__(self) -> Report:
        return next(self._reports)

    def close(self) -> None:
        self._reports.close()

    @property
    def weights(self) -> Weights:
        """The federated tensors after the latest round."""
        return self.world.state.checkpoint.weights(self.plan.model)

    def trained_plan(self) -> Plan:
        """The plan, starting from the latest round's weights."""
        plan = self.plan
        return Plan.assemble(plan.name, plan.model, plan.settings, plan.weights() | self.weights, plan.parts)

    def measure(self, trainer: Trainer) -> tuple[float | None, float | None]:
        """A trainer's accuracy and loss on the run's test, where there is one and it gives them."""
        if self.test is None or callable(self.test):
            return self.test and float(self.test(trainer)), None
        result = trainer.evaluate(*self.test)
        return result.correct / result.count if result.count else None, result.loss

    @cached_property
    def _trainer(self) -> Trainer:
        return Trainer(self.plan)

    def _tested(self, report: Report) -> Report:
        if self.test is not None:
            self._trainer.load(report.weights)
            accuracy, loss = self.measure(self._trainer)
            report = dataclasses.replace(report, test_accuracy=accuracy, test_loss=loss)
            self.history[-1] = report.figures()
        return report

    def _run(self) -> Generator[Report, None, None]:
        world = self.world
        with ExitStack() as stack:
            save = self._resume(stack, self._path) if self._path else lambda: None
            if world.finished and self.history:
                yield self._tested(Report.of(self.history[-1], self.weights))
                return
            workers = stack.enter_context(closing(Workers(world.plan, world.pool, self._source(), world.conduct)))
            # Under noise, abandoned attempts can spend the last of the budget. So an untested report is held back
            # until it is known not to be the last.
            held, next_save = None, 0.0
            while report := self._commit(workers):
                self.history.append(report.figures())
                due = bool(world.finished) or report.round % self._test_every == 0
                ready = [held] if held else []
                held = None if due or self.test is None or report.epsilon is None else report
                ready += [] if held else [self._tested(report) if due else report]
                if (started := time.monotonic()) >= next_save or world.finished:
                    save()
                    next_save = started + (time.monotonic() - started) / _SAVING_SHARE
                try:
                    yield from ready
                except GeneratorExit:
                    save()
                    raise
            if held:
                held = self._tested(held)
                save()
                yield held

    def _commit(self, workers: Workers) -> Report | None:
        """Attempt the next round until it commits. None if the run is over."""
        world, retries, reason = self.world, 0, None
        while not world.finished and retries < MAX_RETRIES:
            seen = world.attempt(workers, observed=self._observe is not None)
            if self._observe:
                self._observe(seen)
            report, state = seen.result.report, world.state
            if report.committed:
                return Report(
                    **vars(report),
                    retries=retries,
                    days=(report.started + report.seconds) / DAY,
                    total_upload_bytes=state.uploaded_bytes,
                    total_download_bytes=state.downloaded_bytes,
                    weights=self.weights,
                )
            retries, reason = retries + 1, report.abandoned
        if world.finished and self.history:
            return None
        raise EdgefedError(f"round {len(self.history) + 1} was abandoned {retries} times: {reason}")

    def _resume(self, stack: ExitStack, path: Path) -> Callable[[], None]:
        """Take up the folder's run, and return what saves it."""
        from edge_tools.emulator.folder import Folder  # It brings the server's storage, which is slow to import.

        folder = stack.enter_context(closing(Folder(path, self._identity())))
        state, self.history = folder.load(self.world.state)
        if state.checkpoint.round > self.plan.settings.rounds.rounds:
            raise StateError(f"{path} already holds {state.checkpoint.round} rounds: ask for at least as many")
        self.world.adopt(state)
        return lambda: folder.save(self.world.state, self.history)

    def _identity(self) -> dict[str, Any]:
        world, settings = self.world, self.plan.settings.flat()
        if settings["epsilon"] is None and settings["server_schedule"] == "constant":
            del settings["rounds"]  # Nothing depends on it, so such a run can be made longer.
        data = hashlib.sha256(world.population.sizes.astype(np.int64).tobytes())
        for arrays in (world.pool, *map(world.examples, np.flatnonzero(world.rows)[:32].tolist())):
            for payload in as_payloads(arrays)[1]:
                data.update(payload)
        return {
            "plan": [part.sha256.hex() for part in self.plan.manifest.parts],
            "data": data.hexdigest(),
            "fleet": repr(world.fleet.profile),
            "dropout": world.dropout,
            "seed": world.seed.hex(),
            **settings,
        }
