"""HTTPS to one pinned server. It follows no redirect and uses no proxy, so it reaches nothing else."""

import hashlib
import http.client
import random
import socket
import ssl
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

from edge_sdk.errors import InviteError, NetworkError, ProtocolError, Refused, WireError
from edge_sdk.plan.manifest import MAX_MANIFEST_BYTES, Part
from edge_sdk.wire import messages as m
from edge_sdk.wire.codec import decode, encode

MAX_REPLY_BYTES = MAX_MANIFEST_BYTES + 4096
REQUEST_OVERHEAD = 500
"""Generous estimates of what headers and TLS add to a request and its answer, and to a new connection."""
CONNECTION_OVERHEAD = 3000

_FIRST_BACKOFF = 0.25
_CONNECT_SECONDS = 10.0
_LONGEST_PAUSE = 5.0
_MAX_REFUSAL_BYTES = 4096
_BUSY = (408, 429, 500, 502, 503, 504)


class WrongServer(InviteError):
    """Something else answers at the server's address, such as a network's sign-in page."""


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
        self, address: str, pin: bytes, secret: bytes | None = None, *, timeout: float = 60.0, tries: int = 4
    ) -> None:
        self.address, self._pin, self._timeout, self._tries = address, pin, timeout, tries
        self.sent = self.received = self.overhead = 0
        # The pin replaces the usual checks. It needs no authority, no host name and no clock, which a Pi lacks.
        self._context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._context.check_hostname, self._context.verify_mode = False, ssl.CERT_NONE
        self._context.minimum_version = ssl.TLSVersion.TLSv1_2
        try:
            url = urlsplit(address)
            self._host, self._port = (url.hostname or "").encode("idna").decode(), url.port or 443
            if url.scheme != "https" or not self._host.isprintable() or self._host.split() != [self._host]:
                raise ValueError
        except ValueError:
            raise InviteError(f"{address!r:.100} is not an https address") from None
        self._headers = {"Authorization": f"Bearer {secret.hex()}"} if secret else {}
        self._idle: list[http.client.HTTPSConnection] = []
        self._busy: set[http.client.HTTPSConnection] = set()
        self._aborted = threading.Event()

    def call(self, path: str, request: object, expected: object, limit: int = MAX_REPLY_BYTES) -> Any:
        body, failures = encode(request), 0
        while True:
            try:
                with self._exchange("POST", path, body, {}, limit) as response:
                    content = response.read()
                self.received += len(content)
                return decode(content, expected)
            except NetworkError as error:
                self._back_off(error, failures := failures + 1)

    def download(self, part: Part) -> bytes:
        """A part in memory, checked against its hash."""
        chunks: list[bytes] = []
        self.stream(part, 0, chunks.append)
        if not part.matches(content := b"".join(chunks)):
            raise ProtocolError(f"the download of {part.name} does not match its signed hash")
        return content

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
            if sock := connection.sock:
                with suppress(OSError):
                    # The TLS socket's own method would first switch encryption off, under the other thread's feet.
                    socket.socket.shutdown(sock, socket.SHUT_RDWR)

    def reopen(self) -> None:
        self._aborted.clear()

    def close(self) -> None:
        """Hang up idle connections. A later request makes a new one."""
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    def _chunks(self, part: Part, start: int, stop: int) -> Iterator[bytes]:
        headers = {"Range": f"bytes={start}-{stop - 1}"} if stop - start < part.size else {}
        with self._exchange("GET", f"/v1/parts/{part.sha256.hex()}", None, headers, part.size) as response:
            if response.length != stop - start:
                raise ProtocolError(f"the download of {part.name} does not have its signed size")
            while response.length:
                if not (chunk := response.read1(1 << 16)):
                    raise http.client.IncompleteRead(b"")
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
        self, method: str, path: str, body: bytes | None, headers: dict[str, str], limit: int
    ) -> Iterator[http.client.HTTPResponse]:
        """A successful answer of at most `limit` bytes, for the caller to read in full."""
        try:
            connection = self._idle.pop()
        except IndexError:
            seconds = min(self._timeout, _CONNECT_SECONDS)
            connection = http.client.HTTPSConnection(self._host, self._port, timeout=seconds, context=self._context)
            connection.auto_open = False  # It would skip the pin.
        self._busy.add(connection)
        try:
            if not (connection.sock or self._aborted.is_set()):
                self._connect(connection)
            if self._aborted.is_set():
                raise ConnectionAbortedError("the request was called off")
            self.sent += len(body or b"")
            self.overhead += REQUEST_OVERHEAD
            connection.request(method, path, body, self._headers | headers)
            with connection.getresponse() as response:
                if response.status not in (200, 206):
                    raise self._refusal(response)
                if response.length is None or response.length > limit:
                    raise WireError(f"the server's answer has no stated length, or more than {limit:,} bytes")
                yield response
        except BaseException as error:
            connection.close()
            if isinstance(error, OSError | http.client.HTTPException):
                raise NetworkError(f"cannot reach the server at {self.address}: {_cause(error)}") from None
            raise
        else:
            self._idle.append(connection)
        finally:
            self._busy.discard(connection)

    def _connect(self, connection: http.client.HTTPSConnection) -> None:
        connection.connect()
        self.overhead += CONNECTION_OVERHEAD
        if hashlib.sha256(connection.sock.getpeercert(binary_form=True) or b"").digest() != self._pin:
            raise WrongServer(f"the server at {self.address} is not the one that the invite is for")
        connection.sock.settimeout(self._timeout)

    def _refusal(self, response: http.client.HTTPResponse) -> Exception:
        content = response.read(_MAX_REFUSAL_BYTES) if response.length else b""
        self.received += len(content)
        try:
            reason = printable(decode(content, m.Refusal).reason)
        except WireError:
            reason = f"HTTP status {response.status}"
        if response.status not in _BUSY:
            return Refused(response.status, f"the server refused: {reason}")
        asked = response.getheader("Retry-After", "").strip()
        seconds = min(float(asked), 86_400.0) if asked.isdecimal() else 0.0
        return Busy(f"the server at {self.address} cannot answer now: {reason}", seconds)


def printable(text: str) -> str:
    """A server's words, safe for a terminal and a log."""
    return "".join(filter(str.isprintable, text[:500]))


def _cause(error: Exception) -> str:
    if isinstance(error, http.client.IncompleteRead):
        return "its answer was truncated"
    return printable((error.strerror if isinstance(error, OSError) else None) or str(error) or type(error).__name__)
