"""The routes that devices call."""

import asyncio
import hashlib
from collections.abc import Mapping

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from edge_sdk.identity import certify, verify
from edge_sdk.wire import messages as m
from edge_server.run import Run
from edge_server.storage import Store
from edge_server.web import download, read_message, reply

_MAX_ENROL_BYTES = 1024
_MAX_EXTRA_BYTES = 1 << 19  # Room for the shares of the largest complete group.


class DeviceRoutes:
    def __init__(self, store: Store, runs: Mapping[str, Run]) -> None:
        self._store, self._runs = store, runs
        self._known: dict[bytes, tuple[bytes, str]] = {}
        self.routes = [
            Route(m.ROUND_PATH, self._round, methods=["POST"]),
            Route("/v1/parts/{sha256}", self._part),
            Route("/v1/enrol", self._enrol, methods=["POST"]),
        ]

    def _caller(self, request: Request) -> tuple[bytes, Run]:
        access_hash = hashlib.sha256(
            _from_hex(request.headers.get("authorization", "").removeprefix("Bearer "))
        ).digest()
        known = self._known.get(access_hash) or self._store.device(access_hash)
        if known is None:
            raise HTTPException(401, "this device is not enrolled here")
        if known[1] not in self._runs:
            raise HTTPException(503, f"the plan {known[1]!r} is not being served")
        self._known[access_hash] = known
        return known[0], self._runs[known[1]]

    async def _enrol(self, request: Request) -> Response:
        message, _ = await read_message(request, m.Enrol, _MAX_ENROL_BYTES)
        verify(message.identity, message.signature, "request to enrol", message.token, message.access_hash)
        plan, new = await asyncio.to_thread(self._store.enrol, message.token, message.identity, message.access_hash)
        if new and plan in self._runs:
            self._runs[plan].coordinator.enrolled += 1
        return reply(m.Enrolled(certify(self._store.keys.publisher, message.identity)))

    async def _part(self, request: Request) -> Response:
        _, run = self._caller(request)
        content = run.part(_from_hex(request.path_params["sha256"]))
        if content is None:
            raise HTTPException(404, "there is no such part; a round's model expires with its round")
        return download(request, content)

    async def _round(self, request: Request) -> Response:
        device, run = self._caller(request)
        encoding = run.coordinator.manifest.encoding
        limit = encoding.coordinates * encoding.bits // 8 + 8 * encoding.tally_slots + _MAX_EXTRA_BYTES
        answer = run.submit(device, *await read_message(request, m.Request, limit))
        if not answer.done():
            hang_up = asyncio.ensure_future(request.receive())
            hang_up.add_done_callback(lambda _: run.hung_up(device, answer))
            try:
                await answer
            finally:
                hang_up.cancel()
        return reply(answer.result())


def _from_hex(text: str) -> bytes:
    try:
        return bytes.fromhex(text)
    except ValueError:
        return b""
