"""Shares an attempt's jobs out among workers. Sums are of integers, so who does which job changes nothing."""

import dataclasses
import math
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from threading import Lock
from typing import Any, Protocol

from edge_sdk.arrays import Array
from edge_sdk.errors import DataError, EdgefedError
from edge_sdk.plan import Plan
from edge_sdk.wire.codec import decode, encode
from edge_tools.emulator.conduct import Conduct
from edge_tools.emulator.workers.worker import (
    Begin,
    DeviceJob,
    Payloads,
    Setup,
    Start,
    Work,
    WorkDone,
    Worker,
    as_payloads,
)

_BATCH = 16  # Devices that train in one call. It bounds the examples in flight, and lets a fast worker take more.

Wake = Callable[[int], tuple[Start, Payloads]]
Take = Callable[[Sequence[DeviceJob], WorkDone, Payloads], None]


class WorkerLost(EdgefedError):
    """A worker is gone, and with it the keys of its devices. The attempt has to start again."""


class WorkerLink(Protocol):
    def call(self, record: bytes, payloads: Payloads) -> Sequence[Any]:
        """Call the worker's `RemoteWorker`, or raise `WorkerLost`."""

    def stop(self) -> None:
        """End the worker, and any call to it."""


class WorkerSource(Protocol):
    """Where workers come from: this machine, or a cluster."""

    def connect(self, setup: Sequence[Any], kept: Sequence[WorkerLink]) -> list[WorkerLink]:
        """Workers to add to those that are `kept`. The `RemoteWorker` of each is first called with `setup`."""

    def close(self) -> None: ...


class Workers:
    """Devices with a `conduct` of their own run in this process, and so do all when there is no `source`."""

    def __init__(
        self,
        plan: Plan,
        pool: Sequence[Array],
        prepared: bool,
        source: WorkerSource | None,
        conduct: Mapping[int, Conduct],
    ) -> None:
        self._source, self._conduct = source, conduct
        self._here = Worker(plan, pool, conduct, prepared=prepared) if conduct or not source else None
        tensors, arrays = as_payloads(pool if source else ())
        self._setup = [encode(Setup(tensors, prepared)), plan.to_bytes(), *arrays] if source else []
        self._links: list[WorkerLink] = []
        self._threads, self._lock = ThreadPoolExecutor(1024), Lock()

    def begin(self, begin: Begin, *models: bytes) -> None:
        if self._source:
            self._links += self._source.connect(self._setup, self._links)
        self._begin, self._models = begin, models
        self._begun: set[WorkerLink | None] = set()
        self._home: dict[int, WorkerLink | None] = {}

    def run(self, jobs: Sequence[DeviceJob], sizes: Array, wake: Wake, take: Take) -> None:
        """Do the jobs, each device's in their order. A job without an instruction is a start, which `wake` fills in."""
        own: dict[WorkerLink | None, list[DeviceJob]] = {home: [] for home in (None, *self._links)}
        free: list[DeviceJob] = []
        for job in jobs:
            if job.instruction:
                own[self._home[job.device]].append(job)
            else:
                (free if self._source and job.device not in self._conduct else own[None]).append(job)
        batches = _balance(free, sizes, len(self._links)) if free else deque[list[DeviceJob]]()
        first = {link: batches.popleft() if batches else [] for link in self._links}

        def serve(link: WorkerLink) -> None:
            batch = own[link] + first[link]
            try:
                while batch:
                    self._call(link, batch, wake, take)
                    with self._lock:
                        batch = batches.popleft() if batches else []
            except BaseException:
                with self._lock:
                    batches.clear()
                raise

        running = {link: self._threads.submit(serve, link) for link in self._links if own[link] or first[link]}
        for start in range(0, len(own[None]), _BATCH):
            self._call(None, own[None][start : start + _BATCH], wake, take)
        wait(running.values())
        for link, future in running.items():
            if isinstance(future.exception(), WorkerLost):
                self._links.remove(link)
                link.stop()
        for future in running.values():
            future.result()

    def close(self) -> None:
        for link in self._links:
            link.stop()
        self._threads.shutdown()
        if self._source:
            self._source.close()

    def _call(self, link: WorkerLink | None, batch: list[DeviceJob], wake: Wake, take: Take) -> None:
        begin = None if link in self._begun else self._begin
        jobs, payloads = [], [*self._models] if begin else []
        with self._lock:  # The user's code that gives examples need not be safe in threads.
            self._begun.add(link)
            for job in batch:
                start, examples = (None, ()) if job.instruction else wake(job.device)
                self._home[job.device] = link
                jobs.append(dataclasses.replace(job, start=start))
                payloads += examples
        sums: Payloads
        if link:
            record, *sums = link.call(encode(Work(begin, tuple(jobs))), payloads)
            answer = decode(bytes(record), WorkDone)
        else:
            assert self._here
            answer, sums = self._here.obey(Work(begin, tuple(jobs)), payloads)
        if answer.error:
            raise (DataError if answer.bad_data else EdgefedError)(answer.error)
        with self._lock:
            take(batch, answer, sums)


def _balance(jobs: list[DeviceJob], sizes: Array, workers: int) -> deque[list[DeviceJob]]:
    """Batches of about equal work, equally many for each worker: each job, largest first, joins the lightest."""
    count = min(len(jobs), workers * math.ceil(len(jobs) / (workers * _BATCH)))
    batches: list[list[DeviceJob]] = [[] for _ in range(count)]
    loads = [0] * count
    for job in sorted(jobs, key=lambda job: -sizes[job.device]):
        lightest = loads.index(min(loads))
        batches[lightest].append(job)
        loads[lightest] += int(sizes[job.device])
    return deque(batches)
