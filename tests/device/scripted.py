"""A TLS server on loopback that answers from a script."""

import http.server
import ssl
import threading
from contextlib import closing, contextmanager

from edge_sdk.device.net.transport import Transport
from edge_sdk.wire import messages as m
from edge_server.keys import ServiceKeys


def answer(status, body=b"", headers="", length=None):
    headers += f"{m.PROTOCOL_HEADER}: {m.PROTOCOL}\r\n"
    return f"HTTP/1.0 {status} X\r\n{headers}Content-Length: {length or len(body)}\r\n\r\n".encode() + body


@contextmanager
def scripted_server(folder):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            server.seen.append((self.rfile.read(int(self.headers.get("Content-Length", 0))), self.headers["Range"]))
            server.headers.append(self.headers)
            self.wfile.write(server.script.pop(0))

        do_GET = do_POST

    keys, context = ServiceKeys(folder, create=True), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(keys.tls_file)
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        server.headers = []
        server.seen, server.address, server.pin = [], f"https://127.0.0.1:{server.server_port}", keys.pin
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        with closing(Transport(server.address, keys.pin, tries=3)) as server.transport:
            yield server
        server.shutdown()
