"""A population, a fleet and a server: who checks in for each attempt, and what the attempt leaves behind."""

import dataclasses
import math
import random
from collections.abc import Callable, Mapping
from functools import cached_property

import numpy as np

from edge_sdk.arrays import Array
from edge_sdk.errors import DataError, EdgefedError
from edge_sdk.identity import Signer, certify
from edge_sdk.keystream import derive, digest
from edge_sdk.plan import Plan
from edge_sdk.secure_sum.rules import Rules
from edge_sdk.threads import single_threaded
from edge_sdk.training.examples import check_examples
from edge_server.rounds import Coordinator
from edge_tools.emulator.attempt import Attempt, Visit
from edge_tools.emulator.conduct import Conduct, Seen
from edge_tools.emulator.cost import flops_per_example
from edge_tools.emulator.devices import Payloads, Start, as_payloads
from edge_tools.emulator.fleet import DAY, Fleet
from edge_tools.emulator.population import Dealt, Population
from edge_tools.emulator.profile import Profile
from edge_tools.emulator.state import FATES, State
from edge_tools.emulator.sums import Summed, Sums
from edge_tools.emulator.workers import WorkerLost, Workers

MAX_LOSSES = 5
MAX_WAIT_DAYS = 8
_WAIT_SECONDS = 300.0
_LOOKED_AT = (
    4,
    200,
)  # How many devices are asked whether they can work, for each that is wanted: first few, then many.


class World:
    def __init__(
        self,
        plan: Plan,
        population: Population,
        profile: Profile,
        *,
        dropout: float,
        seed: int,
        masked: bool,
        conduct: Mapping[int, Conduct],
    ) -> None:
        self.population, self.dropout, self.conduct = population, dropout, conduct
        self.seed = derive(b"%d" % seed, b"emulator")
        self._sums = Sums(plan, masked)
        self.plan = self._sums.plan
        self.fleet = Fleet(profile, plan.settings.conditions, self.seed)
        self.pool = check_examples(plan.model, population.pool) if isinstance(population, Dealt) else ()
        self.rows = np.minimum(population.sizes, plan.settings.training.max_examples or np.iinfo(np.int64).max)
        """How many rows each device trains on."""
        self.adopt(State.first(plan, len(population.sizes), len(profile.kinds)))

    def adopt(self, state: State) -> None:
        self.state = state
        self._able = np.flatnonzero((self.rows > 0) & (state.uploads < self.plan.settings.participations))

    @property
    def finished(self) -> str | None:
        """Why no more rounds will run, if none will."""
        rounds = self.plan.settings.rounds
        if self.state.checkpoint.round >= rounds.rounds:
            return "all rounds are done"
        return "the privacy budget is spent" if len(self._able) < rounds.minimum else None

    def examples(self, device: int) -> tuple[Array, ...]:
        try:
            arrays = check_examples(self.plan.model, self.population.examples(device))
            if len(arrays[0]) != self.population.sizes[device]:
                raise DataError(f"it has {len(arrays[0])} rows, but its size is {self.population.sizes[device]}")
        except DataError as error:
            raise DataError(f"device {device}: {error}") from None
        return arrays

    def attempt(self, workers: Workers, *, observed: bool) -> Seen:
        seed = derive(self.seed, b"attempt %d" % self.state.attempts)
        devices, now = self._gather(np.random.default_rng(list(seed)))
        for _ in range(MAX_LOSSES):
            visits = self._visits(devices, now)
            attempt = Attempt(
                lambda new_sum: self._coordinator(new_sum, seed),
                self._sums,
                workers,
                self.rows,
                lambda visit: self._wake(visit, seed),
                random.Random(seed),
                now,
                observed=observed,
            )
            try:
                with single_threaded():
                    seen = attempt.run(visits)
            except WorkerLost as error:
                reason = str(error)
            else:
                self._record(attempt, [visit for visit in visits if visit.fate], seen)
                return seen
        raise EdgefedError(f"one round lost a worker {MAX_LOSSES} times: {reason}")

    def _coordinator(self, new_sum: Callable[[Rules], Summed], seed: bytes) -> Coordinator:
        """Each attempt has its own, started from the checkpoint like a server after a restart."""
        noised = self.plan.settings.privacy.epsilon is not None
        most = {b"": int(self.state.uploads.max())} if noised else {}
        coordinator = Coordinator(
            self.plan.manifest,
            self.state.checkpoint,
            self._sums.publisher,
            participations=most,
            seed=seed,
            collector=new_sum,
        )
        coordinator.enrolled = len(self._able) + (self.plan.settings.participations in most.values())
        return coordinator

    def _gather(self, rng: np.random.Generator) -> tuple[Array, float]:
        """Those who check in, at the first time that enough can: a random few of all that meet the conditions."""
        rounds, state = self.plan.settings.rounds, self.state
        wishes = {
            device: wish
            for device, conduct in self.conduct.items()
            if (wish := conduct.joins(state.checkpoint.round + 1)) is not None
        }
        forced = [d for d, wish in wishes.items() if wish and state.uploads[d] < self.plan.settings.participations]
        wanted = 2 * rounds.selected
        for now in np.arange(state.now, state.now + MAX_WAIT_DAYS * DAY, _WAIT_SECONDS).tolist():
            for factor in _LOOKED_AT:
                asked = self._able[rng.choice(len(self._able), min(len(self._able), factor * wanted), replace=False)]
                asked = asked[(state.rested_at[asked] <= now) & ~np.isin(asked, list(wishes))]
                found = np.concatenate([np.array(forced, np.int64), asked[self.fleet.meets(asked, now).all(axis=0)]])
                if len(found) >= rounds.selected or factor * wanted >= len(self._able):
                    break
            if len(found) >= rounds.minimum:
                if forced:
                    rng.shuffle(found[: rounds.cohort])
                return found[:wanted], now
        raise EdgefedError(
            f"in {MAX_WAIT_DAYS} emulated days, the {rounds.minimum} devices that a round needs never met the plan's "
            "conditions at the same time: add devices, lower the cohort, or relax the conditions"
        )

    @cached_property
    def _flops_per_row(self) -> float:
        if all(kind.gflops == math.inf for kind in self.fleet.profile.kinds):
            return 0.0
        training = self.plan.settings.training
        return training.epochs * flops_per_example(self.plan, self.examples(int(np.argmax(self.rows))))

    def _visits(self, devices: Array, now: float) -> list[Visit]:
        rounds, visits = self.plan.settings.rounds, []
        horizon = rounds.selection_window + rounds.training_deadline + 4 * rounds.phase_deadline
        for device, traits in zip(devices.tolist(), self.fleet.traits(devices, now, horizon), strict=True):
            if self.dropout:
                traits = dataclasses.replace(traits, dropout=1 - (1 - traits.dropout) * (1 - self.dropout))
            signer = Signer(digest(self.seed, b"device %d" % device))
            key = signer.public if self._sums.masked else b"%d" % device
            flops = self._flops_per_row * int(self.rows[device])
            visits.append(Visit(device, key, signer, traits, flops, int(self.state.uploads[device])))
        return visits

    def _wake(self, visit: Visit, seed: bytes) -> tuple[Start, Payloads]:
        device, population = visit.device, self.population
        rows = population.rows(device).astype(np.int64).tobytes() if isinstance(population, Dealt) else b""
        tensors, payloads = as_payloads(() if rows else self.examples(device))
        certificate = certify(self._sums.publisher, visit.key) if self._sums.masked else b""
        own_seed, local = digest(seed, b"work %d" % device), self.state.local.get(device, b"")
        return Start(visit.signer.secret, certificate, own_seed, visit.uploads, local, rows, tensors), payloads

    def _record(self, attempt: Attempt, selected: list[Visit], seen: Seen) -> None:
        state, settings = self.state, self.plan.settings
        devices = np.array([visit.device for visit in selected])
        state.checkpoint = seen.result.checkpoint or seen.result.rescaled or state.checkpoint
        state.now, state.attempts = attempt.now + self.fleet.profile.pause_seconds, state.attempts + 1
        state.uploaded_bytes += attempt.uploaded_bytes
        state.downloaded_bytes += attempt.downloaded_bytes
        state.rested_at[devices] = attempt.now + 60 * self.fleet.field("rest_minutes", devices)
        state.contributed[devices[[visit.fate == "contributed" for visit in selected]]] = True
        for kind, visit in zip(self.fleet.kinds(devices), selected, strict=True):
            state.fates[kind, FATES.index(visit.fate)] += 1
        state.local.update((visit.device, visit.local) for visit in selected if visit.counted and visit.local)
        if settings.privacy.epsilon is not None:
            state.uploads[devices[[visit.uploaded for visit in selected]]] += 1
            if state.uploads[devices].max() >= settings.participations:
                self.adopt(state)
