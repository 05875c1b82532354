"""HTTPS to one pinned server. It follows no redirect and uses no proxy, so it reaches nothing else."""

import http.client
import random
import ssl
import time
from typing import Any

import urllib3

from edge_sdk.errors import InviteError, NetworkError, ProtocolError, Refused, WireError
from edge_sdk.plan.manifest import MAX_MANIFEST_BYTES, Part
from edge_sdk.wire import messages as m
from edge_sdk.wire.codec import decode, encode

MAX_REPLY_BYTES = MAX_MANIFEST_BYTES + 4096
_TRIES = 4
_FIRST_BACKOFF = 0.25
_BUSY = (408, 429, 500, 502, 503, 504)


class Transport:
    """Every call is idempotent, so a failed one is sent again, byte for byte. Two threads may share one."""

    def __init__(self, address: str, pin: bytes, secret: bytes | None = None, *, timeout: float = 60.0) -> None:
        self.address = address
        self.sent = self.received = 0
        # The pin replaces the usual checks. It needs no authority, no host name and no clock, which a Pi lacks.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        context.minimum_version = ssl.TLSVersion.TLSv1_2
        try:
            url = urllib3.util.parse_url(address)
        except urllib3.exceptions.LocationParseError:
            url = urllib3.util.Url()
        if url.scheme != "https" or not url.host or len(pin) != 32:
            raise InviteError(f"{address!r:.100} is not an https address with a certificate pin")
        self._pool = urllib3.HTTPSConnectionPool(
            url.host,
            url.port or 443,
            timeout=urllib3.Timeout(connect=10, read=timeout),
            maxsize=2,
            retries=False,
            cert_reqs="CERT_NONE",
            assert_fingerprint=pin.hex(),
            ssl_context=context,
        )
        self._headers = {"Authorization": f"Bearer {secret.hex()}"} if secret else {}

    def call(self, path: str, request: object, expected: object, limit: int = MAX_REPLY_BYTES) -> Any:
        return decode(self._exchange("POST", path, encode(request), limit), expected)

    def download(self, part: Part) -> bytes:
        content = self._exchange("GET", f"/v1/parts/{part.sha256.hex()}", None, part.size)
        if not part.matches(content):
            raise ProtocolError(f"the download of {part.name} does not match its signed hash")
        return content

    def close(self) -> None:
        self._pool.close()

    def _exchange(self, method: str, path: str, body: bytes | None, limit: int) -> bytes:
        for attempt in range(_TRIES):
            try:
                return self._once(method, path, body, limit)
            except NetworkError:
                if attempt == _TRIES - 1:
                    raise
                time.sleep(random.uniform(0.5, 1) * _FIRST_BACKOFF * 2**attempt if attempt else 0)
        raise AssertionError

    def _once(self, method: str, path: str, body: bytes | None, limit: int) -> bytes:
        try:
            response = self._pool.urlopen(
                method, path, body, self._headers, redirect=False, preload_content=False, decode_content=False
            )
            self.sent += len(body or b"")
            if response.status != 200:
                limit = 4096
            if response.length_remaining is None or response.length_remaining > limit:
                response.close()
                content = None
            else:
                content = response.read()
        except urllib3.exceptions.HTTPError as error:
            if "Fingerprints did not match" in str(error):
                raise InviteError(f"the server at {self.address} is not the one that the invite is for") from None
            raise NetworkError(f"cannot reach the server at {self.address}: {_cause(error)}") from None
        self.received += len(content or b"")
        if response.status == 200:
            if content is None:
                raise WireError(f"the server's answer has no stated length, or more than {limit:,} bytes")
            return content
        try:
            reason = "".join(filter(str.isprintable, decode(content or b"", m.Refusal).reason))
        except WireError:
            reason = f"HTTP status {response.status}"
        if response.status in _BUSY:
            raise NetworkError(f"the server at {self.address} cannot answer now: {reason}")
        raise Refused(response.status, f"the server refused: {reason}")


def _cause(error: BaseException) -> str:
    """The innermost reason, without the layers of wrapping."""
    while inner := error.__cause__ or next((arg for arg in error.args if isinstance(arg, BaseException)), None):
        error = inner
    if isinstance(error, http.client.IncompleteRead):
        return "its answer was truncated"
    return (error.strerror if isinstance(error, OSError) else None) or str(error) or type(error).__name__
