"""Records what a server asks of its shuffler, which no folder keeps, so that a test can ask about an old round."""

import dataclasses
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import urllib3

from edge_sdk.secure_sum.fragments import FRAGMENT_BYTES, _binding
from edge_sdk.secure_sum.ring import Ring
from edge_sdk.wire.codec import decode, encode
from edge_sdk.wire.messages import FragmentBatch
from edge_server.keys import ServiceKeys


@contextmanager
def tap(port: int, shuffler: Path, shuffler_port: int) -> Iterator[list[tuple[bytes, bytes]]]:
    """Stand in front of a shuffler, with its certificate. Gives a list that fills with each request and its answer."""
    exchanges: list[tuple[bytes, bytes]] = []
    pin = ServiceKeys(shuffler, create=False).pin.hex()
    behind = urllib3.HTTPSConnectionPool("127.0.0.1", shuffler_port, cert_reqs="CERT_NONE", assert_fingerprint=pin)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            request = self.rfile.read(int(self.headers["Content-Length"]))
            answer = behind.request("POST", self.path, body=request)
            exchanges.append((request, answer.data))
            self.send_response_only(answer.status)
            self.send_header("Content-Length", str(len(answer.data)))
            self.end_headers()
            self.wfile.write(answer.data)

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(shuffler / "tls.pem")
    with HTTPServer(("127.0.0.1", port), Handler) as server, behind:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield exchanges
        server.shutdown()


def without_one_device(request: bytes, server: Path) -> bytes:
    """Another valid batch of the same round. Its sum and the first one would give away the missing device."""
    batch = decode(request, FragmentBatch)
    fragments = batch.fragments[FRAGMENT_BYTES:]
    binding = _binding(batch.context, batch.minimum, Ring(batch.coordinates, batch.bits, batch.tally_slots))
    signature = ServiceKeys(server, create=False).publisher.sign("fragment batch", binding, fragments)
    return encode(dataclasses.replace(batch, fragments=fragments, signature=signature))
