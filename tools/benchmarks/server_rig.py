"""What `server_load` stands on: real server processes, enrolled devices, and a caller that costs little."""

import asyncio
import hashlib
import os
import socket
import ssl
import subprocess
import sys
import time
from base64 import b64encode
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import httptools
import numpy as np
import psutil
import urllib3
from sqlalchemy import insert

from edge_sdk.identity import Signer
from edge_sdk.plan import Plan, Settings
from edge_sdk.plan.model import Column, Model, Tensor
from edge_sdk.privacy.terms import Terms
from edge_sdk.wire.messages import PROTOCOL, PROTOCOL_HEADER
from edge_server.admin.operator import Operator
from edge_server.storage import Store, plans, tables

TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
TLS.check_hostname, TLS.verify_mode = False, ssl.CERT_NONE


def blank_plan(parameters: int, **settings: Any) -> Plan:
    model = Model((Tensor("w", (parameters,)),), (Column("x", (1,), "float32"),), (), 1, "sgd", 0.1)
    return Plan.assemble("load", model, Settings().changed(**settings), {"w": np.zeros(parameters, np.float32)}, {})


@dataclass(frozen=True, eq=False)
class Device:
    signer: Signer = field(default_factory=Signer)
    secret: bytes = field(default_factory=lambda: os.urandom(32))


class Connection(asyncio.Protocol):
    @classmethod
    async def open(cls, port: int) -> Self:
        loop = asyncio.get_running_loop()
        return (await loop.create_connection(cls, "127.0.0.1", port, ssl=TLS, ssl_handshake_timeout=300))[1]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._transport.abort()

    async def request(self, device: Device, path: str, body: bytes = b"") -> bytes:
        self._chunks: list[bytes] = []
        self._done = asyncio.get_running_loop().create_future()
        head = f"{'POST' if body else 'GET'} {path} HTTP/1.1\r\nHost: x\r\nContent-Length: {len(body)}\r\n"
        head += f"{PROTOCOL_HEADER}: {PROTOCOL}\r\n"
        self._transport.write(
            f"{head}Authorization: Bearer {b64encode(device.secret).decode()}\r\n\r\n".encode() + body
        )
        await self._done
        assert self._parser.get_status_code() == 200, (self._parser.get_status_code(), self._chunks)
        content, self._chunks = b"".join(self._chunks), []
        return content

    def connection_made(self, transport: Any) -> None:
        self._transport, self._parser = transport, httptools.HttpResponseParser(self)  # type: ignore[arg-type]

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_body(self, body: bytes) -> None:
        self._chunks.append(body)

    def on_message_complete(self) -> None:
        self._done.set_result(None)

    def connection_lost(self, error: Exception | None) -> None:
        if hasattr(self, "_done") and not self._done.done():
            self._done.set_exception(ConnectionError("the server closed the connection"))


class Rig(ExitStack):
    """The servers share the first core, and this process has the others."""

    def __init__(self, folder: Path, database: str | None, blobs: str | None) -> None:
        super().__init__()
        self._folder, self._servers, self._ports = folder, list[psutil.Process](), list[int]()
        self._services = ["--database", database, "--blobs", blobs, "--address", "127.0.0.1"] if database else []

    def start(self, plan: Plan) -> int:
        """The port to call."""
        plan.save(self._folder / "plan")
        first, *others = sorted(os.sched_getaffinity(0))
        for name in ("owner", "other")[: 2 if self._services else 1]:
            with socket.create_server(("127.0.0.1", 0)) as free:
                self._ports.append(free.getsockname()[1])
            options = [
                self._folder / "plan",
                "--state",
                self._folder / name,
                "--port",
                self._ports[-1],
                *self._services,
            ]
            server = self.enter_context(
                subprocess.Popen([sys.executable, "-m", "edge_tools", "serve", *map(str, options)])
            )
            self.callback(server.kill)
            os.sched_setaffinity(server.pid, {first})
            self._servers.append(psutil.Process(server.pid))
            while not self._answers():
                assert server.poll() is None
                time.sleep(0.2)
            time.sleep(1)
        os.sched_setaffinity(0, others or {first})
        self.store, self._plan = Store(self._folder / "owner"), plan.name
        self.callback(self.store.close)
        return self._ports[-1]

    def _get(self, port: int, path: str, token: str) -> str:
        pin = self.store.keys.pin.hex()
        with urllib3.HTTPSConnectionPool("127.0.0.1", port, cert_reqs="CERT_NONE", assert_fingerprint=pin) as pool:
            return pool.request("GET", path, headers={"Authorization": f"Bearer {token}"}).data.decode()

    def _answers(self) -> bool:
        with suppress(OSError), TLS.wrap_socket(socket.create_connection(("127.0.0.1", self._ports[-1]))):
            return True
        return False

    def enrol(self, count: int) -> list[Device]:
        """Straight into the database, since enrolment is not what is measured."""
        devices, offered = [Device() for _ in range(count)], Terms.of(self.store.manifest(self._plan).settings)
        [token] = self.store.fleet.new_invites(offered, 1, uses=count)
        row = {"invite": hashlib.sha256(token).digest(), "enrolled": 0}
        keys = [{"identity": one.signer.public, "access_hash": hashlib.sha256(one.secret).digest()} for one in devices]
        with self.store.database.write() as connection:
            connection.execute(insert(tables.devices).values(revoked=False, arrived=True, **row), keys)
            plans.change(connection, self._plan, devices=count)
        return devices

    def metric(self, name: str) -> float:
        text = self._get(self._ports[0], "/metrics", Operator(self.store).token("metrics"))
        return next(float(line.split()[-1]) for line in text.splitlines() if line.startswith(name))

    def memory(self, *, peak: bool = False) -> float:
        """The owner's resident MiB, as the kernel counts them."""
        status = Path(f"/proc/{self._servers[0].pid}/status").read_text()
        return int(status.partition("VmHWM:" if peak else "VmRSS:")[2].split()[0]) / 1024

    def cpu(self) -> list[float]:
        return [sum(server.cpu_times()[:2]) for server in self._servers]

    def spent(self, before: list[float], calls: int) -> str:
        each = [f"{1000 * (now - then) / calls:.2f}" for then, now in zip(before, self.cpu(), strict=True)]
        return each[0] if len(each) == 1 else f"{each[0]} at the owner and {each[1]} at the replica that was called"
