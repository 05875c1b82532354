"""Carries messages between emulated devices and the coordinator, one attempt at a time, on a virtual clock."""

import random
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from edge_sdk.device.ledger import Spent
from edge_sdk.errors import DataError
from edge_sdk.identity import Signer, certify
from edge_sdk.keystream import derive
from edge_sdk.plan import Plan
from edge_sdk.plan.model import Tensor
from edge_sdk.secure_sum.fragments import Shuffler, add_seeds, open_seeds
from edge_sdk.secure_sum.rules import exchange_key
from edge_sdk.training.examples import check_examples
from edge_sdk.wire import messages as m
from edge_sdk.wire.codec import decode, encode
from edge_sdk.wire.lines import ShufflerAddress, to_line
from edge_server.rounds import Checkpoint, Coordinator, Result
from edge_tools.emulator.devices import Begin, Continue, Start
from edge_tools.emulator.population import Population
from edge_tools.emulator.workers import Job, Workers

_PAIRWISE_MESSAGES = 5  # A dropout goes silent before one of them.


class Fleet:
    def __init__(self, plan: Plan, population: Population, *, dropout: float, seed: int, workers: int) -> None:
        self._population, self._dropout = population, dropout
        self._seed, self._rng = derive(b"%d" % seed, b"emulator"), random.Random(seed)
        self._publisher = Signer()
        self.plan, shufflers = _with_local_shufflers(plan, self._publisher.public)
        self.coordinator = Coordinator(
            self.plan.manifest, Checkpoint.first(plan), self._publisher, shufflers=shufflers, seed=self._seed
        )
        self._able = np.flatnonzero(population.sizes)
        self.coordinator.enrolled = len(self._able)
        self._spent: dict[int, Spent] = {}
        self._retired: set[int] = set()
        self._local: dict[int, bytes] = {}
        self._attempts, self.now = 0, 0.0
        self._workers = Workers(self.plan, workers)

    @property
    def finished(self) -> bool:
        able = len(self._able) - len(self._retired)
        return bool(self.coordinator.finished) or able < self.plan.settings.rounds.minimum

    def attempt(self) -> Result:
        coordinator, rounds = self.coordinator, self.plan.settings.rounds
        self._attempts += 1
        signers = {device: Signer(derive(self._seed, b"device %d" % device)) for device in self._choose()}
        assignment = self._check_in(signers)
        assert coordinator.publication
        poll = m.Poll(coordinator.publication.announcement.attempt)
        self._workers.begin(Begin(assignment, self._publisher.public), coordinator.publication.model)

        # How many messages each device sends. Devices are in order of speed, and stragglers need not train at all.
        steps = _PAIRWISE_MESSAGES if self.plan.settings.aggregation.aggregation == "pairwise" else 1
        left = {d: self._rng.randrange(steps) if self._rng.random() < self._dropout else steps for d in signers}
        fastest = [device for device in signers if left[device]][: rounds.cohort]
        jobs: list[Job] = [(d, partial(self._start, d, signers[d])) for d in fastest]
        waiting: list[int] = []
        while not coordinator.closing:
            for device, answer, payloads in self._workers.run(jobs):
                self._keep(device, answer.spent, payloads[1:])
                coordinator.handle(signers[device].public, decode(payloads[0], m.Step), self.now, len(payloads[0]))
                left[device] -= 1
                waiting += [device] if left[device] else []
            if not jobs:
                self.now += rounds.silence / 2
                coordinator.advance(self.now)
            replies = {device: coordinator.handle(signers[device].public, poll, self.now) for device in waiting}
            waiting = [device for device, reply in replies.items() if isinstance(reply, m.Wait)]
            jobs = [
                (d, partial(_continue, d, reply)) for d, reply in replies.items() if isinstance(reply, m.Instruction)
            ]
        result = coordinator.close(self.now)
        coordinator.finish(result, self.now)
        return result

    def close(self) -> None:
        self._workers.close()

    def _choose(self) -> list[int]:
        """The devices that check in: a random few of those that have examples and budget."""
        wanted = self.plan.settings.rounds.selected
        drawn = self._rng.sample(range(len(self._able)), min(len(self._able), wanted + len(self._retired)))
        return [device for index in drawn if (device := int(self._able[index])) not in self._retired][:wanted]

    def _check_in(self, signers: dict[int, Signer]) -> m.Assignment:
        coordinator, digest = self.coordinator, self.plan.manifest.sha256
        while True:
            for device, signer in signers.items():
                coordinator.handle(signer.public, m.CheckIn(digest, self._spent.get(device, Spent()).uploads), self.now)
            if coordinator.publication:
                return coordinator.publication.assignment
            coordinator.advance(self.now)
            self.now += 0 if coordinator.publication else self.plan.settings.rounds.silence / 2

    def _start(self, device: int, signer: Signer) -> tuple[Start, Sequence[Any]]:
        model = self.plan.model
        try:
            arrays = check_examples(model, self._population.examples(device))
        except DataError as error:
            raise DataError(f"device {device}: {error}") from None
        shapes = tuple(Tensor(c.name, array.shape, c.dtype) for c, array in zip(model.columns, arrays, strict=True))
        seed = derive(self._seed, b"work %d %d" % (device, self._attempts))
        certificate, spent = certify(self._publisher, signer.public), self._spent.get(device, Spent())
        payloads = [np.ascontiguousarray(array).reshape(-1).view(np.uint8) for array in arrays]
        return Start(device, signer.secret, certificate, seed, spent, shapes), [self._local.get(device, b""), *payloads]

    def _keep(self, device: int, spent: Spent, local: list[bytes]) -> None:
        """What a real device would have on its disk."""
        if spent.uploads:
            self._spent[device] = spent
        if spent.uploads >= self.plan.settings.participations:
            self._retired.add(device)
        if local and local[0]:
            self._local[device] = local[0]


def _continue(device: int, instruction: m.Instruction) -> tuple[Continue, Sequence[Any]]:
    return Continue(device), [encode(instruction)]


def _with_local_shufflers(plan: Plan, publisher: bytes) -> tuple[Plan, list[Shuffler]]:
    """The plan's shufflers are other people's services, so as many in this process stand in for them."""
    keys = [exchange_key(Signer().secret) for _ in plan.settings.aggregation.shufflers]
    lines = [to_line(ShufflerAddress("", b"", key.public_key().public_bytes_raw())) for key in keys]

    def shuffler(key: Any, batch: m.FragmentBatch) -> m.FragmentSum:
        return add_seeds(batch, open_seeds(batch, key, publisher))

    return plan.with_settings(shufflers=lines), [partial(shuffler, key) for key in keys]
