"""Amazon's S3 as far as regions go, on loopback. While it runs, every host's name leads to it and none is looked up."""

import re
import socket
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest import mock
from urllib.parse import parse_qs, urlsplit

BUCKET = "models"


@dataclass
class S3:
    region: str | None = None
    """Where the bucket is, once it exists."""
    objects: dict = field(default_factory=dict)
    hosts: set = field(default_factory=set)
    """Every name that was asked for, without the bucket's in front."""
    signed_regions: set = field(default_factory=set)
    tokens: set = field(default_factory=set)
    requests: int = 0
    faults: list = field(default_factory=list)
    """What meets the next requests: a status, or `drop` before the answer, or `cut` in the middle of it."""


class Handler(BaseHTTPRequestHandler):
    def handle_request(self):
        s3, body = self.server.s3, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        region = self.headers["Authorization"].split("/")[2]
        s3.requests += 1
        s3.signed_regions.add(region)
        s3.tokens.add(self.headers["X-Amz-Security-Token"])
        match s3.faults.pop(0) if s3.faults else None:
            case "drop":
                pass
            case "cut":
                self.answer(200, b"half", {"Content-Length": 100})
            case int(status):
                self.refuse(status, "Fault", {"Location": "http://elsewhere.invalid/"})
            case None if s3.region not in (None, region):
                self.refuse(301, "PermanentRedirect", {"x-amz-bucket-region": s3.region})
            case None:
                self.serve(s3, body)

    do_GET = do_HEAD = do_PUT = do_DELETE = handle_request

    def serve(self, s3, body):
        url = urlsplit(self.path)
        key = url.path.removeprefix(f"/{BUCKET}").strip("/")
        if self.command == "PUT" and not key:
            location = re.search(rb"<LocationConstraint>(.*?)<", body)
            s3.region = location[1].decode() if location else "us-east-1"
            self.answer(200)
        elif s3.region is None:
            self.refuse(404, "NoSuchBucket")
        elif not key:
            prefix = parse_qs(url.query).get("prefix", [""])[0]
            listed = "".join(f"<Contents><Key>{key}</Key></Contents>" for key in s3.objects if key.startswith(prefix))
            self.answer(200, f"<ListBucketResult><Name>{BUCKET}</Name>{listed}</ListBucketResult>".encode())
        elif self.command == "PUT":
            s3.objects[key] = body
            self.answer(200)
        elif self.command == "DELETE":
            del s3.objects[key]
            self.answer(204)
        else:
            self.answer(200, s3.objects[key])

    def refuse(self, status, code, headers=None):
        self.answer(status, f"<Error><Code>{code}</Code><Message>{status}</Message></Error>".encode(), headers)

    def answer(self, status, body=b"", headers=None):
        self.send_response_only(status)
        for name, value in ({"Content-Type": "application/xml", "Content-Length": len(body)} | (headers or {})).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)


@contextmanager
def mock_s3():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.s3 = S3()

        def getaddrinfo(host, port, *_, **__):
            address = (host, port)
            if host != "127.0.0.1":
                server.s3.hosts.add(host.removeprefix(f"{BUCKET}."))
                address = server.server_address
            return [(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP, "", address)]

        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            with mock.patch("socket.getaddrinfo", getaddrinfo):
                yield server.s3
        finally:
            server.shutdown()
