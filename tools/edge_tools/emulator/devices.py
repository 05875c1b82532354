"""Emulated devices. Each exists only from its assignment to the end of that attempt, and they share one trainer."""

from dataclasses import dataclass
from functools import partial

from edge_sdk.device import work
from edge_sdk.device.ledger import Ledger, Spent
from edge_sdk.device.participant import Participant
from edge_sdk.identity import Identity, Signer
from edge_sdk.plan import Plan
from edge_sdk.plan.file import LOCAL_WEIGHTS
from edge_sdk.plan.model import Tensor, pack_tensors, unpack_tensors
from edge_sdk.privacy.terms import Terms
from edge_sdk.secure_sum.pairwise_device import Steps
from edge_sdk.wire import messages as m
from edge_sdk.wire.codec import decode, encode
from edge_sdk.wire.records import root


@root(200)
@dataclass(frozen=True)
class Begin:
    """A new attempt. The payload is its model."""

    assignment: m.Assignment
    publisher: bytes


@root(201)
@dataclass(frozen=True)
class Start:
    """A device wakes and trains. The payloads are its local weights, or nothing the first time, and its examples."""

    device: int
    secret: bytes
    certificate: bytes
    seed: bytes
    spent: Spent
    examples: tuple[Tensor, ...]


@root(202)
@dataclass(frozen=True)
class Continue:
    """The payload is the server's instruction."""

    device: int


@root(203)
@dataclass(frozen=True)
class Answer:
    """The payloads are the device's message and, after training, its local weights."""

    spent: Spent
    error: str = ""


Command = Begin | Start | Continue
Payloads = list[bytes]


class Devices:
    def __init__(self, plan: Plan) -> None:
        self._plan, self._terms = plan, Terms.of(plan.settings)
        self._trainer = work.blank_trainer(plan)
        self._local = plan.model.having("local")
        self._awake: dict[int, tuple[Steps, Ledger]] = {}

    def obey(self, command: Command, payloads: Payloads) -> tuple[Answer, Payloads]:
        if isinstance(command, Begin):
            self._begin, self._model = command, payloads[0]
            self._awake.clear()
            return Answer(Spent()), []
        if isinstance(command, Start):
            return self._start(command, payloads)
        steps, ledger = self._awake[command.device]
        message = steps.send(decode(payloads[0], m.Instruction))
        return Answer(ledger.spent), [encode(message)]

    def _start(self, start: Start, payloads: Payloads) -> tuple[Answer, Payloads]:
        begin, trainer = self._begin, self._trainer
        if self._local:
            trainer.load(unpack_tensors(self._local, payloads[0] or self._plan.part(LOCAL_WEIGHTS)))
        examples = [unpack_tensors((t,), data)[t.name] for t, data in zip(start.examples, payloads[1:], strict=True)]
        identity, ledger = Identity(Signer(start.secret), start.certificate, begin.publisher), Ledger(spent=start.spent)
        participant = Participant(identity, self._terms, ledger, self._plan.manifest)
        train = partial(work.train, trainer, examples)
        steps = participant.take_part(begin.assignment, lambda _: self._model, train, start.seed)
        message = next(steps)
        examples.clear()  # The paused device must not keep them in memory.
        if not isinstance(message, m.Upload):
            self._awake[start.device] = steps, ledger
        return Answer(ledger.spent), [
            encode(message),
            pack_tensors(self._local, trainer.weights() if self._local else {}),
        ]
