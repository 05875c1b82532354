"""HTTPS to one pinned server. It follows no redirect and uses no proxy, so it reaches nothing else."""

import random
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

from edge_sdk.device.connection import Connection
from edge_sdk.errors import InviteError, NetworkError, ProtocolError, Refused, WireError
from edge_sdk.plan.manifest import MAX_MANIFEST_BYTES, Part
from edge_sdk.wire import messages as m
from edge_sdk.wire.codec import decode, encode

MAX_REPLY_BYTES = MAX_MANIFEST_BYTES + 4096
REQUEST_OVERHEAD = 500
"""Generous estimates of what headers and TLS add to a request and its answer, and to a new connection."""
CONNECTION_OVERHEAD = 3000

_FIRST_BACKOFF = 0.25
_LONGEST_PAUSE = 5.0
_MAX_REFUSAL_BYTES = 4096
_BUSY = (408, 429, 500, 502, 503, 504)


class Busy(NetworkError):
    """The server is there, and wants no request for `retry_after` seconds."""

    def __init__(self, reason: str, retry_after: float) -> None:
        super().__init__(reason)
        self.retry_after = retry_after


class Transport:
    """Every call is idempotent, so a failed one is sent again, byte for byte. Threads may share one.

    `sent` and `received` count messages' bytes, and `overhead` what carried them.
    """

    def __init__(
        self,
        address: str,
        pin: bytes,
        secret: bytes | None = None,
        *,
        timeout: float = 60.0,
        tries: int = 4,
        versioned: bool = True,
    ) -> None:
        self.address, self._pin, self._timeout, self._tries = address, pin, timeout, tries
        self.sent = self.received = self.overhead = 0
        try:
            url = urlsplit(address)
            self._host, self._port = (url.hostname or "").encode("idna").decode(), url.port or 443
            if url.scheme != "https" or not self._host.isprintable() or self._host.split() != [self._host]:
                raise ValueError
        except ValueError:
            raise InviteError(f"{address!r:.100} is not an https address") from None
        self._headers = {"Authorization": f"Bearer {secret.hex()}"} if secret else {}
        self._headers[m.PROTOCOL_HEADER] = str(m.PROTOCOL)
        self._versioned = versioned
        self._idle: list[Connection] = []
        self._busy: set[Connection] = set()
        self._aborted = threading.Event()

    def call(self, path: str, request: object, expected: object, limit: int = MAX_REPLY_BYTES) -> Any:
        body, failures = encode(request), 0
        while True:
            try:
                with self._exchange("POST", path, body, {}, limit) as answer:
                    content = b"".join(answer.body())
                self.received += len(content)
                reply = decode(content, expected)
                if self._versioned and answer.number(m.PROTOCOL_HEADER) is None:
                    raise InviteError(
                        f"the server at {self.address} is too old for this device: upgrade edgefed on the server"
                    )
                return reply
            except NetworkError as error:
                self._back_off(error, failures := failures + 1)

    def download(self, part: Part) -> bytes:
        """A part in memory, for the caller to check against its hash."""
        chunks: list[bytes] = []
        self.stream(part, 0, chunks.append)
        return b"".join(chunks)

    def stream(self, part: Part, start: int, write: Callable[[bytes], object], stop: int | None = None) -> None:
        """Pass on a part's bytes from `start` to `stop`, unchecked. After a cut, it goes on from where it was."""
        failures, stop = 0, part.size if stop is None else stop
        while start < stop:
            try:
                for chunk in self._chunks(part, start, stop):
                    write(chunk)
                    start, failures = start + len(chunk), 0
            except NetworkError as error:
                self._back_off(error, failures := failures + 1)

    def abort(self) -> None:
        """From any thread: fail every request, also those under way, until `reopen`."""
        self._aborted.set()
        for connection in list(self._busy):
            connection.interrupt()

    def reopen(self) -> None:
        self._aborted.clear()

    def close(self) -> None:
        """Hang up idle connections. A later request makes a new one."""
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    def _chunks(self, part: Part, start: int, stop: int) -> Iterator[bytes]:
        headers = {"Range": f"bytes={start}-{stop - 1}"} if stop - start < part.size else {}
        with self._exchange("GET", f"/v1/parts/{part.sha256.hex()}", b"", headers, part.size) as answer:
            if answer.length != stop - start:
                raise ProtocolError(f"the download of {part.name} does not have its signed size")
            for chunk in answer.body():
                self.received += len(chunk)
                yield chunk

    def _back_off(self, error: NetworkError, failures: int) -> None:
        """The first retry is at once, since the usual cause is an idle connection that the server has closed."""
        pause = random.uniform(0.5, 1) * _FIRST_BACKOFF * 2 ** (failures - 1) if failures > 1 else 0.0
        pause = max(pause, error.retry_after if isinstance(error, Busy) else 0.0)
        self.close()
        if failures >= self._tries or pause > _LONGEST_PAUSE or self._aborted.wait(pause):
            raise error

    @contextmanager
    def _exchange(
        self, method: str, path: str, body: bytes, headers: dict[str, str], limit: int
    ) -> Iterator[Connection]:
        """A successful answer of at most `limit` bytes, for the caller to read in full."""
        connection, reusable = None, False
        try:
            self._busy.add(connection := self._take())
            self._check_not_aborted()
            self.sent += len(body)
            self.overhead += REQUEST_OVERHEAD
            connection.request(method, path, self._headers | headers, body)
            if connection.status not in (200, 206):
                raise self._refusal(connection)
            if connection.length is None or connection.length > limit:
                raise WireError(f"the server's answer has no stated length, or more than {limit:,} bytes")
            yield connection
            reusable = connection.reusable
        except OSError as error:
            raise NetworkError(f"cannot reach the server at {self.address}: {error.strerror or error}") from None
        finally:
            if connection:
                self._busy.discard(connection)
                if reusable:
                    self._idle.append(connection)
                else:
                    connection.close()

    def _take(self) -> Connection:
        with suppress(IndexError):
            return self._idle.pop()
        self._check_not_aborted()
        connection = Connection(self._host, self._port, self._pin, self._timeout)
        self.overhead += CONNECTION_OVERHEAD
        return connection

    def _check_not_aborted(self) -> None:
        if self._aborted.is_set():
            raise ConnectionAbortedError("the request was called off")

    def _refusal(self, answer: Connection) -> Exception:
        content = b"".join(answer.body()) if 0 < (answer.length or 0) <= _MAX_REFUSAL_BYTES else b""
        self.received += len(content)
        try:
            reason = printable(decode(content, m.Refusal).reason)
        except WireError:
            reason = f"HTTP status {answer.status}"
        if answer.status not in _BUSY:
            return Refused(answer.status, f"the server refused: {reason}")
        seconds = min(answer.number("retry-after") or 0, 86_400)
        return Busy(f"the server at {self.address} cannot answer now: {reason}", seconds)


def printable(text: str) -> str:
    """A server's words, safe for a terminal and a log."""
    return "".join(filter(str.isprintable, text[:500]))
