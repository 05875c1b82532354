"""A `requests` adapter that reaches one server, known by its certificate, and that any thread can interrupt."""

import queue
import socket
import ssl
import threading
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import urllib3
from requests import Response
from requests.adapters import HTTPAdapter
from requests.utils import get_environ_proxies
from urllib3.connection import HTTPSConnection

from edge_sdk.errors import InviteError, NetworkError

_CALLED_OFF = "the request was called off"

# A Pi starts in the past, and the pin needs no clock.
warnings.filterwarnings("ignore", category=urllib3.exceptions.SystemTimeWarning)


class WrongServer(InviteError):
    """Something else answers at the server's address, such as a network's sign-in page."""


class Sockets:
    """What an adapter's connections share. It refers to no pool, so an adapter that is dropped still closes them."""

    def __init__(self) -> None:
        self.aborted = threading.Event()
        self.uncounted = 0
        """Connections that were made since the caller last set this to 0."""
        self.interrupts: dict[object, Callable[[], None]] = {}
        """For each connection, how to end what it is waiting for."""

    def abort(self) -> None:
        self.aborted.set()
        for interrupt in self.interrupts.copy().values():
            interrupt()

    def check_not_aborted(self) -> None:
        if self.aborted.is_set():
            raise ConnectionAbortedError(_CALLED_OFF)


class PinnedAdapter(HTTPAdapter):
    """Used without a session, so there are no redirects, cookies or `.netrc`, and the environment is read once.

    The pin replaces the usual checks. It needs no authority, no host name and no clock. With None, anyone may answer.
    """

    def __init__(self, address: str, pin: bytes | None, sockets: Sockets) -> None:
        if pin is not None and len(pin) != 32:  # urllib3 takes an empty one for no pin at all.
            raise InviteError(f"the pin of a certificate has 32 bytes, not {len(pin)}")
        super().__init__()
        self.proxy = get_environ_proxies(address).get("https")
        self._pin, self._sockets = pin, sockets
        self._pool: Any = None

    def close(self) -> None:
        """Hang up idle connections, and busy ones once they are done. A later request makes a new one."""
        pool, self._pool = self._pool, None
        super().close()
        if pool:
            pool.close()

    def get_connection_with_tls_context(self, request: Any, verify: Any, proxies: Any = None, cert: Any = None) -> Any:
        pool = self._pool
        if pool is None or pool.pool is None:
            super().close()
            pool = super().get_connection_with_tls_context(request, verify, self._proxies())
            pool.ConnectionCls, pool.conn_kw["sockets"] = _PinnedConnection, self._sockets
            self._pool = pool
        return pool

    def build_connection_pool_key_attributes(self, request: Any, verify: Any, cert: Any = None) -> Any:
        host, options = super().build_connection_pool_key_attributes(request, verify, cert)
        # With a context of its own, urllib3 does not load the system's authorities for every connection.
        context = urllib3.util.create_urllib3_context(cert_reqs=ssl.CERT_NONE)
        return host, {**options, "assert_fingerprint": self._pin and self._pin.hex(), "ssl_context": context}

    def request_url(self, request: Any, proxies: Any) -> str:
        return str(request.path_url)  # Also inside a tunnel, so no proxy has to be looked up.

    def build_response(self, req: Any, resp: Any) -> Response:
        """Only `raw` is read, which saves every answer the search for cookies and an encoding."""
        response = Response()
        response.raw = resp
        return response

    def _proxies(self) -> dict[str, str]:
        if not self.proxy:
            return {}
        with suppress(ValueError):
            url = urllib3.util.parse_url(self.proxy if "://" in self.proxy else f"http://{self.proxy}")
            if url.scheme == "http" and url.host:
                return {"https": url.url}
        raise NetworkError("HTTPS_PROXY must be an address such as http://proxy:3128")  # Its value may hold a password.


class _PinnedConnection(HTTPSConnection):
    """urllib3 checks the pin in `connect`, which is before any request is sent, also inside a proxy's tunnel."""

    def __init__(self, *arguments: Any, sockets: Sockets, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._sockets = sockets
        self._handle: socket.socket | None = None

    def connect(self) -> None:
        try:
            super().connect()
        except urllib3.exceptions.SSLError:  # Other failures of TLS are still `ssl.SSLError` here.
            host, port = self._tunnel_host or self.host, self._tunnel_port or self.port
            raise WrongServer(f"the server at {host} port {port} is not the one that the invite is for") from None
        self._sockets.uncounted += 1
        self.is_verified = True  # Without a pin urllib3 would warn, though only a signed notice is read then.

    def close(self) -> None:
        super().close()
        self._sockets.interrupts.pop(self, None)
        if self._handle:
            self._handle.close()

    def _new_conn(self) -> socket.socket:
        """Nothing can interrupt the look-up of a name, so a thread does that and connects, and may be left behind."""
        outcomes: queue.SimpleQueue[socket.socket | Exception] = queue.SimpleQueue()
        connect = super()._new_conn

        def attempt() -> None:
            try:
                outcomes.put(connect())
            except Exception as error:
                outcomes.put(error)

        self._interrupt_with(lambda: outcomes.put(ConnectionAbortedError(_CALLED_OFF)))
        threading.Thread(target=attempt, name="edgefed connect", daemon=True).start()
        if isinstance(outcome := outcomes.get(), Exception):
            raise outcome
        # TLS takes the socket over. A second handle can shut it down at any stage, the handshake included.
        self._handle = outcome.dup()
        self._interrupt_with(self._shut_down)
        return outcome

    def _interrupt_with(self, interrupt: Callable[[], None]) -> None:
        self._sockets.interrupts[self] = interrupt
        self._sockets.check_not_aborted()

    def _shut_down(self) -> None:
        if self._handle:
            with suppress(OSError):
                self._handle.shutdown(socket.SHUT_RDWR)
