"""What stays at an address that the server has left. It holds no secret, and only passes on the signed notice."""

import tempfile
from pathlib import Path

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from edge_sdk.wire.codec import decode
from edge_sdk.wire.contact import WHEREABOUTS_PATH, Notice, Whereabouts
from edge_server.http.listener import TlsServer, public_address
from edge_server.http.web import application, reply
from edge_server.keys import ServiceKeys
from edge_server.logs import event
from edge_server.serving import listen


def serve(notice: Notice, host: str, port: int) -> None:
    """Its certificate is new, so every device that calls finds that it is not the server, and asks for the notice."""
    target = decode(notice.content, Whereabouts).addresses[0]

    async def whereabouts(_: Request) -> Response:
        return reply(notice)

    with listen(host, port) as listener:
        with tempfile.TemporaryDirectory() as folder:
            keys = ServiceKeys(Path(folder), create=True)
            server = TlsServer(application([Route(WHEREABOUTS_PATH, whereabouts)]), keys)
        event("listening", f"listening on {public_address(listener, None)}, and sending devices to {target}")
        server.run([listener])
