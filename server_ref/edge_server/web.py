"""What the server and the shuffler share: bounded messages over HTTP, and a TLS listener."""

import random
import re
import socket
from collections.abc import Callable, Sequence
from typing import Any

import psutil
import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import BaseRoute

from edge_sdk.errors import EdgefedError, InviteError, NetworkError, StateError
from edge_sdk.wire import messages as m
from edge_sdk.wire.codec import decode, encode
from edge_server.keys import Keys

_RANGE = re.compile(r"bytes=(\d{1,18})-(\d{0,18})")


def reply(message: object, status: int = 200) -> Response:
    # A random wait keeps those who were refused together from returning together.
    headers = {"Retry-After": str(random.randint(1, 5))} if status in (429, 503) else None
    return Response(encode(message), status, headers)


def download(request: Request, content: bytes) -> Response:
    """All of `content`, or the one range that is asked for. Other forms of `Range` are ignored, as HTTP allows."""
    asked = _RANGE.fullmatch(request.headers.get("range", ""))
    if not asked:
        return Response(content, headers={"Accept-Ranges": "bytes"})
    first, last = int(asked[1]), min(int(asked[2] or len(content)), len(content) - 1)
    if first > last:
        raise HTTPException(416, f"the range is outside the part's {len(content):,} bytes")
    return Response(
        memoryview(content)[first : last + 1], 206, {"Content-Range": f"bytes {first}-{last}/{len(content)}"}
    )


async def read_message(request: Request, expected: object, limit: int) -> tuple[Any, int]:
    """The message and its size. One that is too large is refused before it is read."""
    length = request.headers.get("content-length", "")
    if not length.isdecimal():
        raise HTTPException(411, "a message needs a Content-Length")
    if int(length) > limit:
        raise HTTPException(413, f"the message has {int(length):,} bytes and the limit is {limit:,}")
    body = b"".join([chunk async for chunk in request.stream()])
    return decode(body, expected), len(body)


async def _refuse(_: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return reply(m.Refusal(error.detail), error.status_code)
    if isinstance(error, ClientDisconnect):
        return reply(m.Refusal("the message is truncated: the connection closed"), 400)
    if isinstance(error, StateError | OSError):
        return reply(m.Refusal("its storage has failed"), 503)
    return reply(m.Refusal(str(error)), 403 if isinstance(error, InviteError) else 400)


def application(routes: Sequence[BaseRoute]) -> Starlette:
    handled = (HTTPException, ClientDisconnect, EdgefedError, OSError)
    return Starlette(routes=routes, exception_handlers=dict.fromkeys(handled, _refuse))


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=4096)
    except (OSError, OverflowError) as error:
        cause = (getattr(error, "strerror", None) or str(error)).partition(" (while")[0]
        raise NetworkError(f"cannot listen on {host} port {port}: {cause}") from None
    # Accepted sockets inherit this; without it, a reply's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def public_address(listener: socket.socket, name: str | None) -> str:
    """The address that callers use: `name` (a host, with or without a port), or else this machine's own."""
    host, port = listener.getsockname()[:2]
    if name:
        name = name.removeprefix("https://").rstrip("/")
        return f"https://{name}" if name.rpartition(":")[2].isdecimal() and ":" in name else f"https://{name}:{port}"
    if host in ("0.0.0.0", "::"):
        up = {link for link, state in psutil.net_if_stats().items() if state.isup and "running" in state.flags}
        found = [
            entry.address
            for link, entries in psutil.net_if_addrs().items()
            for entry in entries
            if link in up and entry.family == socket.AF_INET and not entry.address.startswith("127.")
        ]
        host = found[0] if found else "127.0.0.1"
    return f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"


class TlsServer(uvicorn.Server):
    """`on_shutdown` lets held requests go, so that stopping does not wait for them."""

    def __init__(self, app: Starlette, keys: Keys, on_shutdown: Callable[[], None] = lambda: None) -> None:
        config = uvicorn.Config(
            app,
            ssl_certfile=keys.tls_file,
            http="httptools",
            ws="none",
            lifespan="off",
            log_config=None,
            log_level="error",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            date_header=False,
            backlog=4096,
            timeout_keep_alive=30,
            timeout_graceful_shutdown=1,
        )
        super().__init__(config)
        self._on_shutdown = on_shutdown

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._on_shutdown()
        # An idle TLS connection would otherwise wait for a goodbye that its sleeping peer never sends.
        for connection in list(self.server_state.connections):
            connection.transport.abort()
        await super().shutdown(sockets)
