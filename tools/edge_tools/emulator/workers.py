"""Processes that host emulated devices, one a core.

They are started as programs and not forked or spawned, so a script that simulates needs no `__main__` guard.
"""

import os
import socket
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from typing import Any

from edge_sdk.device.ledger import Spent
from edge_sdk.errors import EdgefedError
from edge_sdk.plan import Plan
from edge_sdk.wire.codec import decode, encode
from edge_tools.emulator.devices import Answer, Begin, Command, Devices, Payloads

Job = tuple[int, Callable[[], tuple[Command, Sequence[Any]]]]
"""A device, and what makes its command and payloads once a worker is free."""


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _send(connection: Connection, record: object, payloads: Sequence[Any]) -> None:
    connection.send_bytes(bytes([len(payloads)]) + encode(record))
    for payload in payloads:
        connection.send_bytes(payload)


def _receive(connection: Connection, expected: object) -> tuple[Any, Payloads]:
    header = connection.recv_bytes()
    return decode(header[1:], expected), [connection.recv_bytes() for _ in range(header[0])]


class Workers:
    """With a count of 1 the devices run in this process."""

    def __init__(self, plan: Plan, count: int) -> None:
        self._here = Devices(plan) if count == 1 else None
        self._processes: dict[Connection, subprocess.Popen[bytes]] = {}
        self._home: dict[int, Connection] = {}
        environment = os.environ | {"OPENBLAS_NUM_THREADS": "1", "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        for _ in range(0 if self._here else count):
            ours, theirs = socket.socketpair()
            with theirs:
                command = [sys.executable, "-P", "-c", f"from {__name__} import work; work({theirs.fileno()})"]
                # A session of its own keeps Ctrl-C for the parent, whose exit ends the worker.
                process = subprocess.Popen(command, pass_fds=[theirs.fileno()], env=environment, start_new_session=True)
            self._processes[Connection(ours.detach())] = process
        content = plan.to_bytes() if self._processes else b""
        for connection in self._processes:
            connection.send_bytes(content)

    def begin(self, begin: Begin, model: bytes) -> None:
        self._home.clear()
        if self._here:
            self._here.obey(begin, [model])
        for connection in self._processes:
            _send(connection, begin, [model])
        for connection in self._processes:
            self._answer(connection)

    def run(self, jobs: Sequence[Job]) -> Iterator[tuple[int, Answer, Payloads]]:
        """Answers in the jobs' order, whichever worker is faster."""
        if self._here:
            for device, make in jobs:
                yield device, *self._here.obey(*make())  # type: ignore[arg-type]
            return
        queues: dict[Connection | None, deque[int]] = {home: deque() for home in (None, *self._processes)}
        for index, (device, _) in enumerate(jobs):
            queues[self._home.get(device)].append(index)
        running: dict[Connection, int] = {}
        done: dict[int, tuple[Answer, Payloads]] = {}

        def feed(connection: Connection) -> None:
            if queue := queues[connection] or queues[None]:
                device, make = jobs[running.setdefault(connection, queue.popleft())]
                self._home[device] = connection
                _send(connection, *make())

        for connection in self._processes:
            feed(connection)
        for index, (device, _) in enumerate(jobs):
            while index not in done:
                for ready in wait(list(running)):
                    assert isinstance(ready, Connection)
                    done[running.pop(ready)] = self._answer(ready)
                    feed(ready)
            yield device, *done.pop(index)

    def _answer(self, connection: Connection) -> tuple[Answer, Payloads]:
        try:
            answer, payloads = _receive(connection, Answer)
        except (EOFError, OSError):
            raise EdgefedError(f"an emulator worker died with exit code {self._processes[connection].wait()}") from None
        if answer.error:
            raise EdgefedError(answer.error)
        return answer, payloads

    def close(self) -> None:
        for connection, process in self._processes.items():
            connection.close()
            process.kill()
            process.wait()


def work(descriptor: int) -> None:
    """A worker's whole life."""
    with Connection(descriptor) as connection, suppress(EOFError, ConnectionError):
        plan, devices = Plan.from_bytes(connection.recv_bytes()), None
        while True:
            command, payloads = _receive(connection, Command)
            try:
                devices = devices or Devices(plan)
                _send(connection, *devices.obey(command, payloads))
            except EdgefedError as error:
                _send(connection, Answer(Spent(), str(error)), [])
