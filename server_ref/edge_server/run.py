"""One plan on a live server: its coordinator, joined to the clock, the store and the requests that are being held."""

import asyncio
import logging
import time
from dataclasses import dataclass

from edge_sdk.threads import single_threaded
from edge_sdk.wire import messages as m
from edge_server.rounds import Coordinator, Result
from edge_server.shuffler.link import link
from edge_server.storage import Store

HOLD_SECONDS = 25.0
_TICK_SECONDS = 0.1
_ACTIVITY_SECONDS = 1.0

log = logging.getLogger("edgefed.server")

_EPOCH = time.time() - time.monotonic()


def clock() -> float:
    """Unix time that never jumps."""
    return _EPOCH + time.monotonic()


@dataclass
class _Held:
    request: m.Request
    until: float
    answer: "asyncio.Future[m.Reply]"


class Run:
    def __init__(self, store: Store, name: str) -> None:
        self.store, self.name = store, name
        manifest = store.manifest(name)
        self.coordinator = Coordinator(
            manifest,
            store.checkpoint(name),
            store.keys.publisher,
            participations=store.participations(name),
            shufflers=[link(line) for line in manifest.settings.aggregation.shufflers],
        )
        self.coordinator.enrolled = store.enrolled(name)
        self._held: dict[bytes, _Held] = {}
        self._epoch = self.coordinator.epoch
        self._closing = asyncio.Event()

    def part(self, sha256: bytes) -> bytes | None:
        """The running round's model, or a part of the plan."""
        publication = self.coordinator.publication
        if publication and publication.announcement.model.sha256 == sha256:
            return publication.model
        if any(part.sha256 == sha256 for part in self.coordinator.manifest.parts):
            return self.store.blobs.get(sha256)
        return None

    def submit(self, device: bytes, request: m.Request, size: int) -> "asyncio.Future[m.Reply]":
        """The answer, which is held back while it would only be `Wait`. The request itself is not kept."""
        now = clock()
        answer: asyncio.Future[m.Reply] = asyncio.get_running_loop().create_future()
        reply = self.coordinator.handle(device, request, now, size)
        if not isinstance(request, m.Heartbeat):
            self._release(device, m.Wait())
        if isinstance(reply, m.Wait) and not isinstance(request, m.Heartbeat | m.Leave):
            again = request if isinstance(request, m.CheckIn) else m.Poll(request.attempt)
            self._held[device] = _Held(again, now + HOLD_SECONDS, answer)
        else:
            answer.set_result(reply)
        self._settle(now)
        return answer

    def hung_up(self, device: bytes, answer: "asyncio.Future[m.Reply]") -> None:
        if device in self._held and self._held[device].answer is answer:
            self._release(device, m.Wait())
            self.coordinator.disconnected(device)

    def release_all(self) -> None:
        for device in list(self._held):
            self._release(device, m.Wait())

    def _release(self, device: bytes, reply: m.Reply) -> None:
        if (held := self._held.pop(device, None)) and not held.answer.done():
            held.answer.set_result(reply)

    def _settle(self, now: float, *, refresh: bool = False) -> None:
        """Answer the held requests that now have an answer. Asking again also shows that their devices are there."""
        self.coordinator.advance(now)
        while refresh or self._epoch != self.coordinator.epoch:
            refresh, self._epoch = False, self.coordinator.epoch
            for device, held in list(self._held.items()):
                reply = self.coordinator.handle(device, held.request, now)
                if not isinstance(reply, m.Wait) or now >= held.until:
                    self._release(device, reply)
        if self.coordinator.closing:
            self._closing.set()

    async def keep_time(self) -> None:
        period, refreshed = min(self.coordinator.settings.rounds.silence / 4, 5.0), clock()
        while True:
            await asyncio.sleep(min(_TICK_SECONDS, period))
            refresh = (now := clock()) - refreshed >= period
            refreshed = now if refresh else refreshed
            self._settle(now, refresh=refresh)

    async def keep_status(self) -> None:
        noted = None
        while True:
            if (activity := self.coordinator.activity) != noted:
                await asyncio.to_thread(self.store.note_activity, self.name, noted := activity)
                if self.coordinator.finished:
                    log.info("%s: %s", self.name, activity)
            await asyncio.sleep(_ACTIVITY_SECONDS)

    async def close_rounds(self) -> None:
        while True:
            await self._closing.wait()
            result = await asyncio.to_thread(self._close)
            self._closing.clear()
            self.coordinator.finish(result, now := clock())
            self._settle(now)

    def _close(self) -> Result:
        with single_threaded():
            result = self.coordinator.close(clock())
        self.store.commit(self.name, result)
        report = result.report
        if report.committed:
            log.info(
                "round %d: %d devices, loss %.4f, %.1f s",
                report.round,
                report.contributors,
                report.loss,
                report.seconds,
            )
        else:
            log.warning("round %d abandoned: %s", report.round, report.abandoned)
        return result
