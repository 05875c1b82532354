"""One HTTPS connection to a pinned server."""

import hashlib
import http.client
import socket
import ssl
from collections.abc import Iterator
from contextlib import suppress
from typing import cast

from edge_sdk.errors import InviteError

_CONNECT_SECONDS = 10.0
_CHUNK_BYTES = 1 << 16


class WrongServer(InviteError):
    """Something else answers at the server's address, such as a network's sign-in page."""


class Connection:
    """After `request`, `status` and `length` describe the answer. Every failure is an `OSError`."""

    def __init__(self, host: str, port: int, pin: bytes, timeout: float) -> None:
        # The pin replaces the usual checks. It needs no authority, no host name and no clock, which a Pi lacks.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        context.minimum_version = ssl.TLSVersion.TLSv1_2
        self._http = http.client.HTTPSConnection(host, port, timeout=min(timeout, _CONNECT_SECONDS), context=context)
        self._http.auto_open = 0  # It must never reconnect by itself, past the pin.
        try:
            self._http.connect()
        except OSError:
            self._http.close()
            raise
        self._socket = cast(ssl.SSLSocket, self._http.sock)
        if hashlib.sha256(self._socket.getpeercert(binary_form=True) or b"").digest() != pin:
            self.close()
            raise WrongServer(f"the server at {host} port {port} is not the one that the invite is for")
        self._socket.settimeout(timeout)

    def request(self, method: str, path: str, headers: dict[str, str], body: bytes) -> None:
        try:
            self._http.request(method, path, body or None, headers)
            self._answer = answer = self._http.getresponse()
        except http.client.HTTPException as error:
            closed = isinstance(error, ConnectionError)
            raise ConnectionError("it closed the connection" if closed else "its answer is not HTTP") from None
        self.status, self.length, self.reusable = answer.status, answer.length, not answer.will_close

    def number(self, header: str) -> int | None:
        value = self._answer.getheader(header, "")
        return int(value) if value.isdecimal() and len(value) < 19 else None

    def body(self) -> Iterator[bytes]:
        while self._answer.length:
            if not (chunk := self._answer.read1(_CHUNK_BYTES)):
                raise ConnectionError("its answer was truncated")
            yield chunk
        self._answer.close()

    def interrupt(self) -> None:
        """From any thread: make the request under way fail."""
        with suppress(OSError):
            # The TLS socket's own method would first switch encryption off, under the other thread's feet.
            socket.socket.shutdown(self._socket, socket.SHUT_RDWR)

    def close(self) -> None:
        self._http.close()
