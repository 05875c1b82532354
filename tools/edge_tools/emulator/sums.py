"""The server's collectors, changed so that vectors arrive as workers' partial sums, and messages may be blank.

A blank message has the real one's size and no content. Blanks decide when each message arrives, and stand in for
all but the sum where masks are skipped. So a run keeps every phase, threshold and byte count, with masks or without.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from edge_sdk.identity import SIGNATURE_BYTES, Signer
from edge_sdk.plan import Plan
from edge_sdk.secure_sum.collector import Collector
from edge_sdk.secure_sum.fragments import FRAGMENT_BYTES, FragmentCollector, add_seeds, open_seeds
from edge_sdk.secure_sum.pairwise import CARD_BYTES, SEALED_BYTES
from edge_sdk.secure_sum.pairwise_server import PairwiseCollector
from edge_sdk.secure_sum.ring import Vector
from edge_sdk.secure_sum.rules import Abandoned, Rules, exchange_key
from edge_sdk.secure_sum.shamir import SECRET_BYTES
from edge_sdk.wire import messages as m
from edge_sdk.wire.codec import encode
from edge_sdk.wire.lines import ShufflerAddress, to_line


class Summed(Collector):
    """`taken` is told of each upload that counts, so that a worker can add it to its partial sum."""

    taken: Callable[[bytes], None]
    opened: Vector | None = None

    def add_partial(self, packed: bytes) -> None:
        self._total.add(self.rules.ring.unpack(packed))

    def add_fragments(self, device: bytes, upload: m.Upload) -> None:
        """What an upload carries beside its vector."""

    def open(self) -> Vector:
        self.opened = self._total
        return self._total

    def _add(self, device: bytes, upload: m.Upload) -> None:
        if device not in self.contributors:
            self.contributors.add(device)
            self.taken(device)


class _Fragments(FragmentCollector, Summed):
    def add_fragments(self, device: bytes, upload: m.Upload) -> None:
        super()._add(device, upload)

    def open(self) -> Vector:
        super().open()
        return Summed.open(self)

    _add = Summed._add


class _Pairwise(PairwiseCollector, Summed):
    def open(self) -> Vector:
        super().open()
        return Summed.open(self)


class _Unmasked(_Pairwise):
    """Takes blanks, and so checks no signature and rebuilds no secret."""

    def join(self, device: bytes, message: m.Step) -> None:
        self._cards[device] = (bytes(CARD_BYTES),)  # type: ignore[assignment]
        self.members.append(device)
        self._answered.add(device)

    def receive(self, device: bytes, message: m.Step) -> None:
        if isinstance(message, m.Confirmation) and device in self.awaited:
            self._signatures[self._places[device]] = message.signature
            self.awaited.remove(device)
            self._answered.add(device)
        else:
            super().receive(device, message)

    def open(self) -> Vector:
        survivors = {self._places[device] for device in self.contributors}
        for owner in self._senders:
            if len(self._shares[owner]) < self._graph.threshold and not survivors.isdisjoint(self._graph.circle(owner)):
                raise Abandoned("too many of one device's neighbours dropped out for its masks to be removed")
        return Summed.open(self)


class Sums:
    """Makes a run's collectors. The plan's shufflers are other people's services, so as many here stand in for them."""

    def __init__(self, plan: Plan, masked: bool) -> None:
        self.publisher, self.masked = Signer(), masked
        self._keys = [exchange_key(Signer().secret) for _ in plan.settings.aggregation.shufflers]
        lines = [to_line(ShufflerAddress("", b"", key.public_key().public_bytes_raw())) for key in self._keys]
        self.plan = plan.with_settings(shufflers=lines)
        self.mode = plan.settings.aggregation.aggregation

    def new(self, rules: Rules) -> Summed:
        if self.mode == "pairwise":
            return _Pairwise(rules) if self.masked else _Unmasked(rules)
        if self.mode == "fragments" and self.masked:
            return _Fragments(rules, self.publisher, [self._shuffler(key) for key in self._keys])
        return Summed(rules)

    def _shuffler(self, key: Any) -> Callable[[m.FragmentBatch], m.FragmentSum]:
        return lambda batch: add_seeds(batch, open_seeds(batch, key, self.publisher.public))


class Blanks:
    """The messages of one device, as `edge_sdk.secure_sum.pairwise_device` would size them."""

    def __init__(self, rules: Rules, upload: m.Upload, pairwise: bool) -> None:
        self._rules, self._upload = rules, upload
        self.first: m.Step = m.Keys(rules.attempt, bytes(CARD_BYTES)) if pairwise else upload
        self.neighbours = self.masks = 0

    def answer(self, instruction: m.Instruction) -> m.Step | None:
        """None where the device refuses to go on, because too few of its neighbours are left."""
        attempt = self._rules.attempt
        match instruction:
            case m.Roster():
                self._graph = self._rules.graph(instruction.size)
                self.neighbours = self._graph.degree
                return m.Shares(attempt, bytes(SEALED_BYTES * self.neighbours))
            case m.Inbox():
                self.masks = len(instruction.sealed) // SEALED_BYTES + 1
                return self._upload if self.masks >= self._graph.threshold else None
            case m.Survivors():
                return m.Confirmation(attempt, bytes(SIGNATURE_BYTES))
        enough = len(instruction.signatures) >= SIGNATURE_BYTES * self._graph.threshold
        return m.Reveal(attempt, bytes(SECRET_BYTES * self.masks)) if enough else None


def blank_upload(rules: Rules, shufflers: int) -> m.Upload:
    return m.Upload(rules.attempt, bytes(rules.ring.packed_size), bytes(FRAGMENT_BYTES * shufflers))


def size(message: object) -> int:
    """A message's length on the wire."""
    kind: type = type(message)
    return _size(kind, *(len(value) if type(value) is bytes else None for value in vars(message).values()))


@lru_cache(maxsize=4096)
def _size(kind: type, *lengths: int | None) -> int:
    return len(encode(kind(*(0 if length is None else bytes(length) for length in lengths))))
