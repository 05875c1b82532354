"""Workers on a Dask cluster: one actor on each Dask worker, called directly so that no data passes the scheduler."""

import time
import uuid
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from edge_sdk.errors import EdgefedError, NetworkError
from edge_tools.emulator.workers.pool import WorkerLink, WorkerLost
from edge_tools.emulator.workers.worker import Payloads, RemoteWorker

CONNECT_SECONDS = 10
WAIT_FOR_WORKERS_SECONDS = 60
_LOOK_EVERY_SECONDS = 2.0


class _Actor:
    def __init__(self, client: Any, address: str) -> None:
        self.address, self.stopped, self._client = address, False, client
        key = f"edgefed-{uuid.uuid4().hex}"
        self._future = client.submit(RemoteWorker, actor=True, workers=[address], key=key)

    def set_up(self, setup: Sequence[Any]) -> None:
        from distributed import Actor

        if error := self._await(self._future.exception):
            raise EdgefedError(f"the Dask worker {self.address} cannot run edgefed: {error}")
        with self._client.as_current():
            self._actor = Actor(RemoteWorker, self.address, self._future.key)
        self.call(setup[0], setup[1:])

    def call(self, record: bytes, payloads: Payloads) -> Sequence[Any]:
        try:
            return list(self._await(self._actor.call(record, *payloads).result))
        except (OSError, RuntimeError) as error:
            raise WorkerLost(f"the Dask worker {self.address} was lost: {error}") from None

    def stop(self) -> None:
        self.stopped = True
        self._future.release()

    def _await(self, result: Any) -> Any:
        """Dask would wait for ever for a worker that is gone."""
        while True:
            with suppress(TimeoutError):
                return result(timeout=_LOOK_EVERY_SECONDS)
            if (
                self.stopped
                or self._future.status in ("lost", "cancelled")
                or self.address not in _addresses(self._client)
            ):
                raise WorkerLost(f"the Dask worker {self.address} left the cluster")


def _addresses(client: Any) -> list[str]:
    if client.status == "running":
        with suppress(OSError):
            return sorted(client.nthreads())
    raise NetworkError("the connection to the Dask scheduler was lost")


class Cluster:
    """Workers may join and leave during a run."""

    def __init__(self, address: str) -> None:
        address = address.strip() if "://" in address else f"tcp://{address.strip()}"
        try:
            parts = urlsplit(address)
            # Given no host, or another scheme, Dask would look for this machine's address by probing an outside one.
            valid = parts.scheme in ("tcp", "tls") and parts.hostname and parts.port
        except ValueError:
            valid = False
        if not valid:
            raise NetworkError(f"a cluster's address is like tcp://127.0.0.1:8786, not {address!r}")
        try:
            from distributed import Client
        except ImportError:
            raise EdgefedError("a cluster needs Dask: install edgefed with the extra `cluster`") from None
        try:
            self._client: Any = Client(address, timeout=CONNECT_SECONDS, set_as_default=False, direct_to_workers=True)
        except (OSError, TypeError) as error:
            raise NetworkError(f"cannot reach a Dask scheduler at {address}: {error}") from None
        self._looked = 0.0
        self._count = 0

    def connect(self, setup: Sequence[Any], kept: Sequence[WorkerLink]) -> list[WorkerLink]:
        started = time.monotonic()
        if kept and len(kept) == self._count and started < self._looked + _LOOK_EVERY_SECONDS:
            return []
        known = {link.address for link in kept if isinstance(link, _Actor)}

        def add(address: str) -> WorkerLink | None:
            actor = _Actor(self._client, address)
            try:
                actor.set_up(setup)
            except WorkerLost:
                actor.stop()
                return None
            return actor

        while time.monotonic() < started + WAIT_FOR_WORKERS_SECONDS:
            with ThreadPoolExecutor(16) as threads:
                new = [link for link in threads.map(add, set(_addresses(self._client)) - known) if link]
            if new or kept:
                self._looked, self._count = time.monotonic(), len(kept) + len(new)
                return new
            time.sleep(0.2)
        raise NetworkError(f"the Dask cluster has had no worker for {WAIT_FOR_WORKERS_SECONDS} seconds")

    def close(self) -> None:
        self._client.close()
