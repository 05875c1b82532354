"""A transport that follows its server to a new certificate or address, on the publisher's word alone."""

import threading
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from typing import Any, TypeVar

from edge_sdk.device.net.pacing import Busy
from edge_sdk.device.net.pinning import WrongServer
from edge_sdk.device.net.transport import MAX_REPLY_BYTES, Transport
from edge_sdk.errors import EdgefedError, NetworkError, Refused
from edge_sdk.notices import read_notice
from edge_sdk.wire.contact import WHEREABOUTS_PATH, Notice, Whereabouts
from edge_sdk.wire.part import Part

T = TypeVar("T")

_MOST_REPAIRS = 4
_MAX_NOTICE_BYTES = 4096
_PROBE_SECONDS = 20.0
_OLDER = (
    "it shows a certificate that has since been replaced; "
    "if it was restored from a copy, its operator must run `edgefed certificate --renew`"
)


class FollowingTransport(Transport):
    """It stays at an address for as long as that works. Whoever does not show the newest certificate gets no secret."""

    def __init__(self, known: Whereabouts, publisher: bytes, secret: bytes, **options: Any) -> None:
        super().__init__(known.addresses[0], known.pin, secret, **options)
        self._known, self._publisher = known, publisher
        self._repairing = threading.Lock()

    def call(self, path: str, request: object, expected: Any, limit: int = MAX_REPLY_BYTES) -> Any:
        return self._with_repairs(partial(super().call, path, request, expected, limit))

    def stream(self, part: Part, start: int, write: Callable[[bytes], object], stop: int | None = None) -> None:
        def write_and_count(chunk: bytes) -> None:
            nonlocal start
            write(chunk)
            start += len(chunk)

        stream = super().stream
        self._with_repairs(lambda: stream(part, start, write_and_count, stop))

    def _with_repairs(self, job: Callable[[], T]) -> T:
        for _ in range(_MOST_REPAIRS):
            try:
                return job()
            except (NetworkError, WrongServer, Refused) as error:
                with self._repairing:
                    if not self._repair(error):
                        raise
        return job()

    def _repair(self, error: EdgefedError) -> bool:
        """Whether the request is worth sending again."""
        if isinstance(error, Busy | Refused):
            return False
        tried = set() if isinstance(error, WrongServer) else {self.address}
        outdated = False
        while untried := [address for address in (self.address, *self._known.addresses) if address not in tried]:
            tried.add(address := untried[0])
            with suppress(EdgefedError):
                if self._is_server(address):
                    self.point_at(address, self._known.pin)
                    self._remember(None)
                    return True
                notice = self._ask(address, None)
                outdated |= read_notice(notice, Whereabouts, self._publisher).issued < self._known.issued
                if self._learn(notice):
                    tried.clear()
        if outdated and isinstance(error, WrongServer):
            raise WrongServer(f"{error}: {_OLDER}") from None
        return False

    def _learn(self, notice: Notice) -> bool:
        """Returns whether it is news."""
        whereabouts = read_notice(notice, Whereabouts, self._publisher)
        if whereabouts.issued < self._known.issued:
            return False
        if whereabouts.issued == self._known.issued and whereabouts.pin != self._known.pin:
            return False
        before, self._known = self._known, whereabouts
        if whereabouts.pin != before.pin:
            self.point_at(self.address, whereabouts.pin)
        self._remember(notice)
        return whereabouts != before

    def _remember(self, notice: Notice | None) -> None:
        """For a subclass to store the address, and any notice."""

    def _is_server(self, address: str) -> bool:
        """False if someone else answers there. It raises if nobody does."""
        try:
            self._ask(address, self._known.pin)
        except WrongServer:
            return False
        return True

    def _ask(self, address: str, pin: bytes | None) -> Notice:
        with closing(Transport(address, pin, timeout=_PROBE_SECONDS, sockets=self._sockets)) as probe:
            try:
                notice: Notice = probe.get(WHEREABOUTS_PATH, Notice, _MAX_NOTICE_BYTES)
            finally:
                self.overhead += probe.received + probe.overhead
        return notice
