"""The routes by which devices find the server and say hello, and the check that sends them to say it again."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from edge_sdk.errors import EdgefedError, StateError
from edge_sdk.identity import verify, verify_enrolment
from edge_sdk.wire.contact import (
    FIRST_MARK,
    HELLO_PATH,
    MARK_BYTES,
    MOST_MARKS,
    SESSION_HEADER,
    WHEREABOUTS_PATH,
    Hello,
)
from edge_server import limits
from edge_server.errors import StorageError
from edge_server.http.access import REMEMBERED_DEVICES, Access, Rate, access_hash_of, check_protocol
from edge_server.http.web import read_message, reply
from edge_server.logs import event
from edge_server.runtime.supervisor import Supervisor
from edge_server.storage import greeting, whereabouts

_POLL_SECONDS = 0.25
_SAY_HELLO = "this device must say hello first"


class ContactRoutes:
    def __init__(self, supervisor: Supervisor, access: Access) -> None:
        self._supervisor, self._store, self._access = supervisor, supervisor.store, access
        self._notice, self._stamp = whereabouts.signed(self._store), greeting.stamp(self._store).hex()
        self._marks: dict[bytes, str] = {}
        self._hellos = Rate()
        self.routes = [Route(WHEREABOUTS_PATH, self.whereabouts), Route(HELLO_PATH, self.hello, methods=["POST"])]

    async def whereabouts(self, _: Request) -> Response:
        """For a caller that does not know yet whether this is its server, and so shows no credential."""
        return reply(self._notice)

    async def hello(self, request: Request) -> Response:
        check_protocol(request)
        self._access.check_failures(request)
        access_hash = access_hash_of(request)
        try:
            hello: Hello = await read_message(request, Hello, limits.HELLO_BYTES)
            verify_enrolment(self._store.keys.publisher.public, hello.identity, hello.certificate)
            verify(hello.identity, hello.signature, "hello", access_hash)
        except EdgefedError:
            self._access.count_failure(request)
            raise
        if len(hello.marks) > MOST_MARKS * MARK_BYTES or len(hello.marks) % MARK_BYTES:
            raise HTTPException(400, f"a device has up to {MOST_MARKS} marks, of {MARK_BYTES} bytes each")
        if self._hellos.add(hello.identity) > limits.HELLOS_A_SECOND:
            raise HTTPException(429, f"a device may say hello {limits.HELLOS_A_SECOND} times a second")
        welcome = await asyncio.to_thread(greeting.greet, self._store, hello, access_hash)
        self._marks.pop(hello.identity, None)
        if welcome.stamp and welcome.stamp.hex() != self._stamp:
            await self._read()
            await self._supervisor.refresh()  # It may have brought back a revocation.
        return reply(welcome)

    async def check_news(self, request: Request) -> None:
        """Refuse a device that states a stamp, and has missed news."""
        stamp = request.headers.get(SESSION_HEADER, "").partition(":")[0]
        if stamp and stamp != self._stamp:
            await self._read()  # Another replica may have had the news first.
            if stamp != self._stamp:
                raise HTTPException(409, _SAY_HELLO)

    async def check_session(self, request: Request, device: bytes) -> None:
        """Also refuse a device that is not the latest to have said hello under its key."""
        await self.check_news(request)
        mark = request.headers.get(SESSION_HEADER, "").partition(":")[2] or FIRST_MARK.hex()
        if mark == self._marks.get(device):
            return
        if self._store.database.shared:
            present = await asyncio.to_thread(greeting.present_mark, self._store, device)
        else:
            present = greeting.present_mark(self._store, device)
        if len(self._marks) >= REMEMBERED_DEVICES:
            self._marks.clear()
        self._marks[device] = present
        if mark != present:
            raise HTTPException(409, _SAY_HELLO)

    async def follow(self, show_certificate: Callable[[], None]) -> None:
        """Keep up with what commands and other replicas change."""
        read = self._notice
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            with suppress(StorageError):
                await self._read()
            if (notice := self._notice) != read:
                with suppress(StateError, OSError):  # It is tried again.
                    pin = self._store.keys.pin
                    await asyncio.to_thread(self._store.reload_certificate)
                    show_certificate()
                    read = notice
                    if self._store.keys.pin != pin:
                        event("certificate", "the server has a new certificate")

    async def _read(self) -> None:
        stamp = (await asyncio.to_thread(greeting.stamp, self._store)).hex()
        if stamp != self._stamp:
            self._notice, self._stamp = await asyncio.to_thread(whereabouts.signed, self._store), stamp
