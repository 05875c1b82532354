"""A Dask scheduler and workers as separate processes on loopback, with no dashboard.

Run as a program, this is `dask` (or `edgefed`) with every other address refused and logged: Dask probes an outside
address to learn its own unless it is given a host.
"""

import json
import os
import runpy
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

REFUSAL = "not on loopback"
_LOCAL = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")


class LoopbackCluster:
    def __init__(self, folder: Path) -> None:
        self.folder, self.address = folder, ""
        self.processes: list[subprocess.Popen[bytes]] = []

    @property
    def log(self) -> str:
        return (self.folder / "dask.log").read_text()

    def start_scheduler(self) -> None:
        file = self.folder / "scheduler.json"
        self._start("scheduler", "--port", "0", "--scheduler-file", str(file))
        self._await(lambda: file.exists() and file.read_text().rstrip().endswith("}"))
        self.address = json.loads(file.read_text())["address"]

    def add_workers(self, count: int) -> list["subprocess.Popen[bytes]"]:
        expected = self.log.count("Registered to") + count
        options = ("--no-nanny", "--nthreads", "1", "--local-directory", str(self.folder))
        workers = [self._start("worker", self.address, *options) for _ in range(count)]
        self._await(lambda: self.log.count("Registered to") >= expected)
        return workers

    def _start(self, *arguments: str) -> "subprocess.Popen[bytes]":
        with (self.folder / "dask.log").open("ab") as log:
            command = [sys.executable, "-P", __file__, "dask", *arguments, *_LOCAL]
            environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
            self.processes.append(subprocess.Popen(command, stdout=log, stderr=log, env=environment))
        return self.processes[-1]

    def _await(self, condition: Any) -> None:
        deadline = time.monotonic() + 120
        while not condition():
            if time.monotonic() > deadline or self.processes[-1].poll() is not None:
                raise RuntimeError(f"Dask did not start:\n{self.log}")
            time.sleep(0.05)


@contextmanager
def loopback_cluster(folder: Path, workers: int) -> Iterator[LoopbackCluster]:
    cluster = LoopbackCluster(folder)
    try:
        cluster.start_scheduler()
        cluster.add_workers(workers)
        yield cluster
    finally:
        for process in cluster.processes:
            process.kill()
            process.wait()


def _only_loopback(event: str, arguments: tuple[Any, ...]) -> None:
    address = arguments[1] if event in ("socket.connect", "socket.bind", "socket.sendto") else None
    if isinstance(address, tuple) and address[0] not in ("127.0.0.1", "::1"):
        print(f"{REFUSAL}: {event} {address}", file=sys.stderr, flush=True)
        raise RuntimeError(REFUSAL)


if __name__ == "__main__":
    sys.addaudithook(_only_loopback)
    del sys.argv[0]
    runpy.run_module(sys.argv[0], run_name="__main__")
