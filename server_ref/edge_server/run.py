"""One plan on its owner: the coordinator, joined to the clock, the store and the requests that are being held."""

import asyncio
import dataclasses
import logging
import math
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from edge_sdk.plan import Manifest
from edge_sdk.threads import single_threaded
from edge_sdk.wire import messages as m
from edge_server import limits
from edge_server.errors import StorageError
from edge_server.figures import measured
from edge_server.logs import event
from edge_server.rounds import Coordinator, Result, RoundReport
from edge_server.rounds.report import shown_loss
from edge_server.shuffler.link import link
from edge_server.storage import Store
from edge_server.storage.plans import Lease
from edge_server.uploads import PartialUploads

_TICK_SECONDS = 0.05
_ACTIVITY_SECONDS = 1.0
_MAX_STORE_BACKOFF = 10.0

_EPOCH = time.time() - time.monotonic()


def clock() -> float:
    """Unix time that never jumps."""
    return _EPOCH + time.monotonic()


async def first_of(*jobs: Coroutine[Any, Any, object]) -> None:
    """Run the jobs until one ends or raises."""
    tasks = [asyncio.create_task(job) for job in jobs]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    for task in done:
        task.result()


@dataclass(slots=True)
class _Held:
    request: m.Request
    until: float
    answer: "asyncio.Future[m.Reply]"


class Run:
    """It starts from the last committed round. Make one in a thread, and use it in the event loop."""

    def __init__(self, store: Store, lease: Lease, manifest: Manifest) -> None:
        self._history, self._plans, self._lease, name = store.history, store.plans, lease, lease.plan
        self._history.sweep(lease)
        checkpoint = self._history.checkpoint(name)
        self.coordinator = Coordinator(
            manifest,
            checkpoint,
            store.keys.publisher,
            participations=self._history.participations(name) if manifest.settings.privacy.epsilon else None,
            shufflers=[link(line) for line in manifest.settings.aggregation.shufflers],
        )
        self.coordinator.evaluates_last = manifest.settings.training.holdout > 0
        self.coordinator.evaluated = self._history.evaluations(name)[checkpoint.round] is not None
        self._unaccounted = store.plans.head(name).unaccounted
        self.problem: str | None = None
        """Why the round that has ended cannot be stored yet."""
        self.uploads = PartialUploads()
        self._held: dict[bytes, _Held] = {}
        # A device can tell a held request from a dead link only by time, and must reconnect within `silence`.
        self._hold_seconds = min(limits.HOLD_SECONDS, manifest.settings.rounds.silence / 3)
        self._epoch = self.coordinator.epoch
        self._closing = asyncio.Event()

    @property
    def activity(self) -> str:
        return f"held up: {self.problem}" if self.problem else self.coordinator.activity

    def model(self, sha256: bytes) -> bytes | None:
        """The running round's model, which is offered no longer than that."""
        publication = self.coordinator.publication
        return publication.model if publication and publication.announcement.model.sha256 == sha256 else None

    def submit(self, device: bytes, request: m.Request, size: int, began: float) -> "asyncio.Future[m.Reply]":
        """The answer, which is held back while it would only be `Wait`. The request itself is not kept."""
        now = clock()
        answer: asyncio.Future[m.Reply] = asyncio.get_running_loop().create_future()
        if isinstance(request, m.Heartbeat):
            self.coordinator.transferred(device, "download", request.downloaded, now)
        reply = self.coordinator.handle(device, request, now, size)
        if not isinstance(request, m.Heartbeat):
            self._release(device, m.Wait())
        if isinstance(reply, m.Wait) and not isinstance(request, m.Heartbeat | m.Leave):
            again = request if isinstance(request, m.CheckIn) else m.Poll(request.attempt)
            self._held[device] = _Held(again, began + self._hold_seconds, answer)
        else:
            answer.set_result(reply)
        self._settle(now)
        return answer

    def uploading(self, device: bytes, position: int) -> None:
        self.coordinator.transferred(device, "upload", position, clock())

    def dismissal(self, device: bytes, attempt: bytes) -> m.Dismissed | None:
        """What to tell a device whose messages for this attempt are no longer wanted."""
        reply = self.coordinator.handle(device, m.Heartbeat(attempt), clock())
        return reply if isinstance(reply, m.Dismissed) else None

    def hung_up(self, device: bytes, answer: "asyncio.Future[m.Reply]") -> None:
        if device in self._held and self._held[device].answer is answer:
            self._release(device, m.Wait())
            self.coordinator.disconnected(device)

    def revoke(self, device: bytes) -> None:
        self._release(device, m.Wait())
        self.coordinator.revoke(device)

    def release_all(self) -> None:
        for device in list(self._held):
            self._release(device, m.Wait())

    async def serve(self) -> None:
        """Until the coordinator has drained, or another replica has taken over, which raises `Fenced`."""
        try:
            await first_of(self._keep_time(), self._keep_status(), self._sweep_uploads(), self._close_rounds())
        finally:
            self.uploads.clear()
            self.release_all()

    def _release(self, device: bytes, reply: m.Reply) -> None:
        if (held := self._held.pop(device, None)) and not held.answer.done():
            held.answer.set_result(reply)

    def _ask_again(self, devices: list[bytes], now: float) -> None:
        """Answer the held requests that now have an answer. Asking also shows that their devices are there."""
        for device in devices:
            if held := self._held.get(device):
                reply = self.coordinator.handle(device, held.request, now)
                if not isinstance(reply, m.Wait) or now >= held.until:
                    self._release(device, reply)

    def _settle(self, now: float) -> None:
        self.coordinator.advance(now)
        while self._epoch != self.coordinator.epoch:
            self._epoch = self.coordinator.epoch
            self._ask_again(list(self._held), now)
        if self.coordinator.closing:
            self._closing.set()

    async def _keep_time(self) -> None:
        """Each tick asks again for its share of the held requests, so that thousands cause no pause."""
        period, last = min(self.coordinator.settings.rounds.silence / 8, 2.0), clock()
        due: list[bytes] = []
        while not self.coordinator.draining or self.coordinator.publication:
            await asyncio.sleep(min(_TICK_SECONDS, period))
            now, due = clock(), due or list(self._held)
            share = math.ceil(len(self._held) * (now - last) / period) + 1
            self._ask_again(due[:share], now)
            due, last = due[share:], now
            self._settle(now)

    async def _keep_status(self) -> None:
        noted = None
        while True:
            if (activity := self.activity) != noted:
                with suppress(StorageError):
                    await asyncio.to_thread(self._plans.note_activity, self._lease, activity)
                    noted = activity
                    if self.coordinator.finished:
                        event("finished", f"{self._lease.plan}: {activity}", plan=self._lease.plan)
            await asyncio.sleep(_ACTIVITY_SECONDS)

    async def _sweep_uploads(self) -> None:
        """A silent device's place goes to another, so its bytes must go too. A member keeps both."""
        rounds = self.coordinator.settings.rounds
        while True:
            await asyncio.sleep(rounds.silence)
            if not rounds.members:
                self.uploads.discard_idle(2 * rounds.silence)

    async def _close_rounds(self) -> None:
        coordinator, plan = self.coordinator, self._lease.plan
        while True:
            await self._closing.wait()
            assert coordinator.publication
            attempt = coordinator.publication.announcement.attempt
            if spending := coordinator.spending():
                await self._insist(self._history.spend, plan, spending)
            result = await asyncio.to_thread(self._open)
            await self._insist(self._history.commit, self._lease, attempt, result, coordinator.settings.rounds.rounds)
            _log(plan, result.report, self._unaccounted)
            self._closing.clear()
            self.uploads.clear()
            coordinator.finish(result, now := clock())
            self._settle(now)

    def _open(self) -> Result:
        with single_threaded():
            return self.coordinator.close(clock())

    async def _insist(self, write: Callable[..., None], *arguments: object) -> None:
        """Try until the storage works again. Devices wait meanwhile, so nothing is lost and nothing more is spent."""
        delay = 0.25
        while True:
            try:
                await asyncio.to_thread(write, *arguments)
            except StorageError as error:
                if self.problem is None:
                    text = f"{self._lease.plan}: {error}; the round is kept, and stored as soon as that is mended"
                    event("storage_failed", text, logging.ERROR, plan=self._lease.plan)
                self.problem = str(error)
                await asyncio.sleep(delay := min(2 * delay, _MAX_STORE_BACKOFF))
            else:
                self.problem = None
                return


def _log(plan: str, report: RoundReport, unaccounted: bool) -> None:
    figures = {"plan": plan, **measured(dataclasses.asdict(report))}
    if unaccounted:
        figures["epsilon"] = None
    if report.abandoned:
        event("abandoned", f"{plan}: round {report.round} abandoned: {report.abandoned}", logging.WARNING, **figures)
    elif report.evaluation_only:
        event("evaluated", f"{plan}: round {report.round - 1} evaluated by {report.contributors} devices", **figures)
    else:
        text = f"{plan}: round {report.round}: {report.contributors} devices, loss {shown_loss(vars(report))}"
        event("committed", f"{text}, {report.seconds:.1f} s", **figures)
