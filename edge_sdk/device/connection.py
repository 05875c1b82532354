"""One TLS connection to a pinned server, with as much HTTP/1.1 as the protocol uses: every body has a stated length.

A round is a handful of small messages, on which `http.client` spends more processor time than TLS does.
"""

import hashlib
import re
import socket
import ssl
from collections.abc import Iterator
from contextlib import suppress

from edge_sdk.errors import InviteError

_CONNECT_SECONDS = 10.0
_RECORD_BYTES = 1 << 14
_STATUS = re.compile(rb"HTTP/1\.([01]) (\d{3})")


class WrongServer(InviteError):
    """Something else answers at the server's address, such as a network's sign-in page."""


class Connection:
    """After `request`, `status`, `headers` and `length` describe the answer. Every failure is an `OSError`."""

    def __init__(self, host: str, port: int, pin: bytes, timeout: float) -> None:
        # The pin replaces the usual checks. It needs no authority, no host name and no clock, which a Pi lacks.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        context.minimum_version = ssl.TLSVersion.TLSv1_2
        with socket.create_connection((host, port), min(timeout, _CONNECT_SECONDS)) as plain:
            plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._socket = context.wrap_socket(plain, server_hostname=host)
        self._host = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        if hashlib.sha256(self._socket.getpeercert(binary_form=True) or b"").digest() != pin:
            self.close()
            raise WrongServer(f"the server at https://{self._host} is not the one that the invite is for")
        self._socket.settimeout(timeout)

    def request(self, method: str, path: str, headers: dict[str, str], body: bytes) -> None:
        lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        head = f"{method} {path} HTTP/1.1\r\nHost: {self._host}\r\n{lines}Content-Length: {len(body)}\r\n\r\n".encode()
        first = _RECORD_BYTES - len(head)
        self._socket.sendall(head + body[:first])
        if len(body) > first:
            self._socket.sendall(memoryview(body)[first:])
        received = b""
        while b"\r\n\r\n" not in received:
            received += self._receive(_RECORD_BYTES, "it closed the connection")
            if len(received) > 2 * _RECORD_BYTES:
                raise ConnectionError("its answer's headers are too long")
        head, _, self._early = received.partition(b"\r\n\r\n")
        if not (status := _STATUS.match(head)):
            raise ConnectionError("its answer is not HTTP")
        fields = (line.partition(":") for line in head.decode("latin-1").lower().split("\r\n")[1:])
        self.status, self.headers = int(status[2]), {name: value.strip() for name, _, value in fields}
        self.length = None if "transfer-encoding" in self.headers else self.number("content-length")
        self.reusable = status[1] == b"1" and self.headers.get("connection") != "close"

    def number(self, header: str) -> int | None:
        value = self.headers.get(header, "")
        return int(value) if value.isdecimal() and len(value) < 19 else None

    def body(self) -> Iterator[bytes]:
        left = self.length or 0
        if len(self._early) > left:
            raise ConnectionError("its answer is longer than it says")
        chunk, self._early = self._early, b""
        while left:
            chunk = chunk or self._receive(min(left, _RECORD_BYTES), "its answer was truncated")
            yield chunk
            left, chunk = left - len(chunk), b""

    def interrupt(self) -> None:
        """From any thread: make the request under way fail."""
        with suppress(OSError):
            # The TLS socket's own method would first switch encryption off, under the other thread's feet.
            socket.socket.shutdown(self._socket, socket.SHUT_RDWR)

    def close(self) -> None:
        self._socket.close()

    def _receive(self, most: int, cause: str) -> bytes:
        if not (chunk := self._socket.recv(most)):
            raise ConnectionError(cause)
        return chunk
