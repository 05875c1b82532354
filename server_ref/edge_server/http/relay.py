"""Passing a device's request to the replica that owns its plan. It needs the extra `replicas`.

The device's own credential goes along and is checked again, so a replica can do no more at another than the device.
"""

import asyncio
import hashlib
from collections import defaultdict
from collections.abc import AsyncIterator, Coroutine
from typing import Any
from urllib.parse import quote

import aiohttp
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from edge_sdk.wire import messages as m
from edge_sdk.wire.contact import SESSION_HEADER
from edge_sdk.wire.transfer import PIECE_HEADER
from edge_server.http.parts import PartCache
from edge_server.http.web import PROTOCOL, RELAYED
from edge_server.runtime.supervisor import ServedPlan

_AWAY = "the replica that owns this plan does not answer"
_KEPT_HEADERS = ("Retry-After", m.PROTOCOL_HEADER)


class Relay:
    def __init__(self, pin: bytes) -> None:
        self.trust(pin)
        connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=20)
        timeout = aiohttp.ClientTimeout(sock_connect=5, sock_read=60)
        self._session = aiohttp.ClientSession(connector=connector, timeout=timeout, cookie_jar=aiohttp.DummyCookieJar())
        self._models: defaultdict[str, PartCache] = defaultdict(lambda: PartCache(0))

    def trust(self, pin: bytes) -> None:
        self._pin = aiohttp.Fingerprint(pin)

    async def close(self) -> None:
        await self._session.close()

    async def forward(self, request: Request, hosted: ServedPlan, length: int) -> Response:
        """A device that hangs up here hangs up at the owner too."""
        sent = asyncio.Event()

        async def body() -> AsyncIterator[bytes]:
            async for chunk in request.stream():
                yield chunk
            sent.set()

        async def hang_up() -> None:
            await sent.wait()
            await request.receive()

        headers = {"Content-Length": str(length)}
        headers |= {name: request.headers[name] for name in (PIECE_HEADER, SESSION_HEADER) if name in request.headers}
        call = self._call(request, hosted, "POST", request.scope["path"], body(), headers)
        answer = await _unless(call, hosted, hang_up())
        if m.PROTOCOL_HEADER not in answer.headers:
            raise HTTPException(503, "the replica that owns this plan runs an older edgefed")
        return answer

    async def offers(self, request: Request, hosted: ServedPlan, sha256: bytes) -> bool:
        """Whether this is the model of the round that the owner is running."""
        answer = await _unless(self._call(request, hosted, "GET", f"/v1/parts/{sha256.hex()}/access"), hosted)
        if answer.status_code not in (204, 404):
            raise HTTPException(503, _AWAY)
        return answer.status_code == 204

    async def model(self, request: Request, hosted: ServedPlan, sha256: bytes) -> bytes:
        async def fetch() -> bytes:
            answer = await _unless(self._call(request, hosted, "GET", f"/v1/parts/{sha256.hex()}"), hosted)
            if hashlib.sha256(answer.body).digest() != sha256:
                raise HTTPException(503, _AWAY)
            return bytes(answer.body)

        return await self._models[hosted.head.name].get(sha256, fetch)

    async def _call(
        self, request: Request, hosted: ServedPlan, method: str, path: str, body: Any = None, more: Any = None
    ) -> Response:
        headers = {"Authorization": request.headers["authorization"], RELAYED: "1", **PROTOCOL, **(more or {})}
        headers[m.PLAN_HEADER] = quote(hosted.head.name)
        try:
            url = f"{hosted.head.owner}{path}"
            call = self._session.request(method, url, data=body, headers=headers, allow_redirects=False, ssl=self._pin)
            async with call as answer:
                kept = {name: answer.headers[name] for name in _KEPT_HEADERS if name in answer.headers}
                return Response(await answer.read(), answer.status, kept)
        except (aiohttp.ClientError, TimeoutError):
            raise HTTPException(503, _AWAY) from None


async def _unless(
    call: Coroutine[Any, Any, Response], hosted: ServedPlan, *others: Coroutine[Any, Any, None]
) -> Response:
    """The call's answer, unless one of the `others` ends first or the owner loses the plan, as a frozen one does."""
    answer = asyncio.ensure_future(call)
    tasks: list[asyncio.Future[Any]] = [answer, *map(asyncio.ensure_future, others)]
    try:
        await asyncio.wait([*tasks, hosted.handover], return_when=asyncio.FIRST_COMPLETED)
        if not answer.done():
            raise HTTPException(503, _AWAY)
        return answer.result()
    finally:
        for task in tasks:
            task.cancel()
