"""Real devices and a real coordinator, joined in memory. Tests choose the updates, and who falls silent when."""

import os
import random
from functools import partial

import numpy as np

from edge_sdk.aggregate.path import Update
from edge_sdk.device.participant import Participant
from edge_sdk.identity import Identity, Signer, certify
from edge_sdk.plan import Plan, Settings
from edge_sdk.plan.model import Column, Model, Tensor
from edge_sdk.privacy.ledger import Ledger
from edge_sdk.privacy.terms import Terms
from edge_sdk.secure_sum.fragments import add_seeds, open_seeds
from edge_sdk.secure_sum.rules import exchange_key
from edge_sdk.wire import messages as m
from edge_sdk.wire.codec import decode, encode
from edge_sdk.wire.lines import ShufflerAddress, to_line
from edge_server.rounds import Checkpoint, Coordinator

PUBLISHER = Signer()
SHUFFLER_KEYS = [exchange_key(b"one"), exchange_key(b"two")]
SHUFFLER_LINES = [to_line(ShufflerAddress("", b"", key.public_key().public_bytes_raw())) for key in SHUFFLER_KEYS]
FRAGMENTS = {"aggregation": "fragments", "shufflers": SHUFFLER_LINES}


def shuffle(key, batch):
    return add_seeds(batch, open_seeds(batch, key, PUBLISHER.public))


SHUFFLERS = [partial(shuffle, key) for key in SHUFFLER_KEYS]


def identity(publisher=PUBLISHER):
    signer = Signer()
    return Identity(signer, certify(publisher, signer.public), publisher.public)


def bare_plan(size=100, extra=(), **settings):
    """A plan with zero weights and no graphs."""
    tensors = (Tensor("w", (size,)), *extra)
    model = Model(tensors, (Column("x", (1,), "float32"),), (Column("y", (), "int64"),), 1, "sgd", 0.1)
    weights = {tensor.name: np.zeros(tensor.shape, tensor.dtype) for tensor in tensors}
    return Plan.assemble("bare", model, Settings().changed(**settings), weights, {})


def update(delta, examples=1, **figures):
    return Update(np.asarray(delta, np.float32), examples, **figures)


def over_the_wire(message):
    return decode(encode(message), type(message))


class Federation:
    def __init__(self, plan, devices=None):
        self.plan, self.now = plan, 0.0
        count = devices or plan.settings.rounds.cohort
        terms = Terms.of(plan.settings)
        self.devices = [Participant(identity(), terms, Ledger(), plan.manifest) for _ in range(count)]
        shufflers = SHUFFLERS[: len(plan.settings.aggregation.shufflers)]
        self.coordinator = Coordinator(plan.manifest, Checkpoint.first(plan), PUBLISHER, shufflers=shufflers)
        self.coordinator.enrolled = count

    @property
    def weights(self):
        return self.coordinator.checkpoint.shared

    def send(self, index, message):
        device, encoded = self.devices[index].identity.signer.public, encode(message)
        return self.coordinator.handle(device, decode(encoded, m.Request), self.now, len(encoded))

    def begin(self):
        for _ in range(10):
            for index, device in enumerate(self.devices):
                self.send(index, device.check_in())
            self.coordinator.advance(self.now)
            if self.coordinator.publication:
                return self.coordinator.publication
            self.now += 3
        raise AssertionError(self.coordinator.activity)

    def steps(self, index, given):
        """`given` is an update, or a function from the round's weights to one."""
        publication = self.coordinator.publication
        train = lambda weights, *_: given(weights) if callable(given) else given  # noqa: E731
        return self.devices[index].take_part(publication.assignment, lambda _: publication.model, train, os.urandom(32))

    def round(self, updates, *, stop_after=None, tamper=lambda index, message: [message]):
        """One attempt. `stop_after` gives how many messages a device sends; `tamper` gives what is sent for each."""
        poll = m.Poll(self.begin().announcement.attempt)
        left = {index: (stop_after or {}).get(index, 9) for index in range(len(updates))}
        running = {index: self.steps(index, given) for index, given in enumerate(updates) if left[index]}
        replies = dict.fromkeys(running)
        while not self.coordinator.closing:
            moved = False
            for index in list(running):
                if replies[index] is None or isinstance(replies[index], m.Instruction):
                    for message in tamper(index, running[index].send(replies[index] and over_the_wire(replies[index]))):
                        self.send(index, message)
                    moved, left[index] = True, left[index] - 1
                    if not left[index]:
                        del running[index]
            self.now += 0 if moved else 4
            self.coordinator.advance(self.now)
            replies = {index: self.send(index, poll) for index in running}
        result = self.coordinator.close(self.now)
        self.coordinator.finish(result, self.now)
        return result


def run_sum(collector, steps, *, stop_after=None, instruct=lambda device, instruction: instruction):
    """Drive one sum to its end without a coordinator. `steps` maps each device's key to its generator."""
    left = {device: (stop_after or {}).get(device, 9) for device in steps}
    for device in steps:
        if left[device]:
            collector.join(device, next(steps[device]))
    rng, sent = random.Random(0), 1
    collector.next_phase(rng)
    while not collector.finished:
        for device in [device for device in collector.members if device in collector.awaited and left[device] > sent]:
            collector.receive(device, steps[device].send(instruct(device, collector.instruction(device))))
        collector.next_phase(rng)
        sent += 1
    return collector.open()
