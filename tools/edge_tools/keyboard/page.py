"""The keyboard's page, served on loopback.

Other users of the machine and other pages in the browser can reach that port too. So every action needs a key that
only the printed address holds, sent in a header that no other page can set, and no action returns stored text.
"""

import asyncio
import json
import secrets
import socket
from collections.abc import AsyncIterator, Callable
from pathlib import Path

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from edge_server.serving import loopback_server
from edge_tools.keyboard.app import MAX_LINE, App

_STATIC = Path(__file__).parent / "static"
_FILES = {"": ("index.html", "html"), "page.css": ("page.css", "css"), "page.js": ("page.js", "javascript")}
_HOSTS = ("127.0.0.1", "localhost")
_MAX_BYTES = 4 * MAX_LINE
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src data:; frame-ancestors 'none'; form-action 'none'; base-uri 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


class Page:
    def __init__(self, app: App, listener: socket.socket) -> None:
        self._app, self._listener, self._key = app, listener, secrets.token_urlsafe(24)
        self.address = f"http://127.0.0.1:{listener.getsockname()[1]}/#{self._key}"
        self._choices = 0
        self._actions: dict[str, Callable[[str], object]] = {
            "suggest": lambda text: app.offer(text)._asdict(),
            "learn": lambda text: {"kept": app.keyboard.learn(text)},
            "learning": self._choose_learning,
            "personalise": lambda _: {"notice": app.personalise()},
            "forget": lambda _: {"notice": app.forget()},
        }
        routes = [Route("/api/{action}", self._act, methods=["POST"]), Route("/{name:path}", self._file)]
        self._server = loopback_server(routes, _HEADERS)

    def serve(self) -> None:
        self._server.run([self._listener])

    def _choose_learning(self, choice: str) -> object:
        if choice not in ("on", "off"):
            raise HTTPException(400, "Learning is either on or off.")
        self._app.keyboard.learning = choice == "on"
        self._choices += 1
        return {"learning": self._app.keyboard.learning}

    async def _file(self, request: Request) -> Response:
        _check_host(request)
        if request.path_params["name"] not in _FILES:
            raise HTTPException(404)
        name, kind = _FILES[request.path_params["name"]]
        return Response((_STATIC / name).read_bytes(), media_type=f"text/{kind}")

    async def _act(self, request: Request) -> Response:
        _check_host(request)
        if not secrets.compare_digest(
            request.headers.get("authorization", "").encode(), f"Bearer {self._key}".encode()
        ):
            raise HTTPException(401, "Open the whole address that edgefed keyboard printed: it holds this page's key.")
        if (action := request.path_params["action"]) == "status":
            return StreamingResponse(self._statuses(), media_type="application/x-ndjson")
        if action not in self._actions:
            raise HTTPException(404)
        body = b""
        async for chunk in request.stream():
            if len(body := body + chunk) > _MAX_BYTES:
                raise HTTPException(413, f"A line can have at most {_MAX_BYTES:,} bytes.")
        return JSONResponse(await asyncio.to_thread(self._actions[action], body.decode(errors="replace")))

    async def _statuses(self) -> AsyncIterator[str]:
        """A line for each change, until the keyboard stops. A choice gets one even if another tab has undone it."""
        shown = None
        while not self._server.should_exit:
            choices, status = self._choices, await asyncio.to_thread(self._app.status)
            if (choices, status) != shown:
                shown = choices, status
                yield json.dumps(status._asdict()) + "\n"
            await asyncio.sleep(0.5)
        self._app.stopping.set()


def _check_host(request: Request) -> None:
    """A site that points its own name at this machine still sends that name. Any port will do, for SSH tunnels."""
    if request.headers.get("host", "").partition(":")[0] not in _HOSTS:
        raise HTTPException(421, "This page is only served as 127.0.0.1 or localhost.")
