"""Emulated devices in one worker. Each exists only from its training to the end of that attempt; they share a trainer.

Uploads do not leave the worker one by one. It adds them up, masks and all, and answers with partial sums.
"""

import ctypes
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from contextvars import Context
from dataclasses import dataclass
from typing import Any

import numpy as np

from edge_sdk.arrays import Array, Weights
from edge_sdk.device import work
from edge_sdk.device.ledger import Ledger, Spent
from edge_sdk.device.participant import Participant
from edge_sdk.errors import DataError, EdgefedError
from edge_sdk.identity import VERIFIED, Identity, Signer
from edge_sdk.keystream import Keystream
from edge_sdk.plan import Plan
from edge_sdk.plan.file import LOCAL_WEIGHTS
from edge_sdk.plan.manifest import Part
from edge_sdk.plan.model import Tensor, pack_tensors, unpack_tensors
from edge_sdk.privacy.terms import Terms
from edge_sdk.secure_sum.pairwise_device import Steps
from edge_sdk.secure_sum.ring import Ring, Vector
from edge_sdk.threads import single_threaded
from edge_sdk.update.path import Update, UpdatePath
from edge_sdk.wire import messages as m
from edge_sdk.wire.codec import decode, encode
from edge_sdk.wire.records import root
from edge_tools.emulator.conduct import Conduct

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3

Payloads = Sequence[Any]
"""Buffers that travel beside a record, so that large ones are not copied into it."""


@root(200)
@dataclass(frozen=True)
class Setup:
    """The payloads are the plan, and the arrays that the devices' rows come from, if there are such."""

    pool: tuple[Tensor, ...]


@dataclass(frozen=True)
class Begin:
    """A new attempt. The payload is its model."""

    assignment: m.Assignment
    publisher: bytes
    masked: bool
    show_uploads: bool


@dataclass(frozen=True)
class Start:
    """A device wakes and trains: on `rows` of the pool, or on `examples`, which have one payload each."""

    secret: bytes
    certificate: bytes
    seed: bytes
    uploads: int
    local: bytes
    rows: bytes
    examples: tuple[Tensor, ...]


@dataclass(frozen=True)
class Job:
    """A device makes its next message. If that is an upload that the server took, it goes into sum number `into`."""

    device: int
    start: Start | None = None
    instruction: bytes = b""
    into: int | None = None


@root(201)
@dataclass(frozen=True)
class Work:
    begin: Begin | None
    jobs: tuple[Job, ...]


@root(202)
@dataclass(frozen=True)
class Answer:
    """For each job, the device's message and its new local weights. The payloads are the partial `sums`."""

    messages: tuple[bytes, ...] = ()
    local: tuple[bytes, ...] = ()
    sums: tuple[int, ...] = ()
    error: str = ""
    bad_data: bool = False


def as_payloads(arrays: Sequence[Array]) -> tuple[tuple[Tensor, ...], list[Any]]:
    tensors = tuple(Tensor("array", array.shape, array.dtype.name) for array in arrays)  # type: ignore[arg-type]
    return tensors, [np.ascontiguousarray(array).reshape(-1).view(np.uint8).data for array in arrays]


def as_arrays(tensors: Sequence[Tensor], payloads: Iterator[Any]) -> list[Array]:
    """Dask hands buffers over at any address, and NumPy copies a misaligned array whole to take rows from it."""
    return [np.require(np.frombuffer(next(payloads), t.dtype).reshape(t.shape), requirements="A") for t in tensors]


@dataclass(frozen=True)
class _Emulated(Participant):
    conduct: Conduct
    downloads: dict[Part, tuple[Weights, Array | None]]
    """All devices of a worker would unpack the same bytes, so only the first does."""

    def _download(self, part: Part, fetch: Callable[[Part], bytes]) -> tuple[Weights, Array | None]:
        if part not in self.downloads:
            self.downloads[part] = super()._download(part, fetch)
        return self.downloads[part]

    def _encode(self, path: UpdatePath, update: Update, stream: Keystream) -> Vector:
        return self.conduct.encode(path, update, stream)


class Devices:
    def __init__(self, plan: Plan, pool: Sequence[Array], conduct: Mapping[int, Conduct] | None = None) -> None:
        self._plan, self._pool, self._conduct = plan, pool, conduct or {}
        self._terms, self._local = Terms.of(plan.settings), plan.model.having("local")
        encoding = plan.manifest.encoding
        self._ring = Ring(encoding.coordinates, encoding.bits, encoding.tally_slots)
        self._trainer = work.blank_trainer(plan)
        self._awake: dict[int, Steps] = {}
        self._downloads: dict[Part, tuple[Weights, Array | None]] = {}
        self._context = Context()

    def obey(self, command: Work, payloads: Payloads) -> tuple[Answer, Payloads]:
        return self._context.run(self._obey, command, payloads)

    def _obey(self, command: Work, payloads: Payloads) -> tuple[Answer, Payloads]:
        rest = iter(payloads)
        if command.begin:
            self._begin, self._model = command.begin, bytes(next(rest))
            self._awake.clear()
            self._downloads.clear()
            VERIFIED.set(set())
        messages, local = [], []
        sums: dict[int, Vector] = {}
        with single_threaded():
            for job in command.jobs:
                if job.start:
                    message = self._start(job.device, job.start, rest)
                else:
                    message = self._awake[job.device].send(decode(job.instruction, m.Instruction))
                if job.into is not None:
                    assert isinstance(message, m.Upload)
                    if job.into not in sums:
                        sums[job.into] = self._ring.zeros()
                    sums[job.into].add(self._ring.unpack(message.vector))
                    if not self._begin.show_uploads:
                        message = m.Upload(message.attempt, b"", message.fragments)
                messages.append(encode(message))
                local.append(self._read_local(job))
        return Answer(tuple(messages), tuple(local), tuple(sums)), [total.pack() for total in sums.values()]

    def _read_local(self, job: Job) -> bytes:
        return pack_tensors(self._local, self._trainer.weights()) if job.start and self._local else b""

    def _start(self, device: int, start: Start, payloads: Iterator[Any]) -> m.Step:
        begin, trainer, manifest = self._begin, self._trainer, self._plan.manifest
        if self._local:
            trainer.load(unpack_tensors(self._local, start.local or self._plan.part(LOCAL_WEIGHTS)))
        rows = np.frombuffer(start.rows, np.int64)
        examples = as_arrays(start.examples, payloads) or [array.take(rows, 0) for array in self._pool]
        ledger = Ledger(spent=Spent(start.uploads, start.uploads * manifest.encoding.cost) if start.uploads else None)
        identity = Identity(Signer(start.secret), start.certificate, begin.publisher)
        conduct = self._conduct.get(device, Conduct())
        participant = _Emulated(identity, self._terms, ledger, manifest, conduct, self._downloads)
        announcement = decode(begin.assignment.announcement, m.Announcement)

        def train(weights: Weights, _: float, rng: np.random.Generator) -> Update:
            return conduct.train(trainer, examples, announcement, weights, rng)

        steps = participant.take_part(begin.assignment, lambda _: self._model, train, start.seed, masked=begin.masked)
        message = next(steps)
        examples.clear()  # The paused device must not keep them in memory.
        if not isinstance(message, m.Upload):
            self._awake[device] = steps
        return message


class Host:
    """`Devices` behind bytes, in another process or on another machine."""

    def __init__(self) -> None:
        with suppress(AttributeError, OSError):
            # Otherwise glibc hands each model-sized array back to the system, and faults it in again.
            for option, size in ((_M_MMAP_THRESHOLD, 32 << 20), (_M_TRIM_THRESHOLD, 128 << 20)):
                ctypes.CDLL("libc.so.6").mallopt(option, size)
        self._devices: Devices | None = None
        self._failure = EdgefedError("this worker was never set up")

    def call(self, record: Any, *payloads: Any) -> list[Any]:
        """An encoded command and its payloads go in, and an encoded `Answer` and its payloads come out."""
        try:
            command = decode(bytes(record), Setup | Work)
            if isinstance(command, Setup):
                pool = as_arrays(command.pool, iter(payloads[1:]))
                self._devices = Devices(Plan.from_bytes(bytes(payloads[0])), pool)
                return []
            if not self._devices:
                raise self._failure
            answer, sums = self._devices.obey(command, payloads)
        except EdgefedError as error:
            self._failure = error  # One in the setup is the answer to all work.
            answer, sums = Answer(error=str(error), bad_data=isinstance(error, DataError)), []
        return [encode(answer), *sums]
