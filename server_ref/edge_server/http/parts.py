"""Downloads in memory: each is fetched once, however many devices ask for it at the same moment."""

import asyncio
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from functools import partial


class PartCache:
    """Beyond `budget` bytes, those that were asked for longest ago go. The latest always stays."""

    def __init__(self, budget: int) -> None:
        self._budget = budget
        self._held: OrderedDict[bytes, bytes] = OrderedDict()
        self._coming: dict[bytes, asyncio.Future[bytes]] = {}

    async def get(self, sha256: bytes, fetch: Callable[[], Awaitable[bytes]]) -> bytes:
        if sha256 in self._held:
            self._held.move_to_end(sha256)
            return self._held[sha256]
        if sha256 not in self._coming:
            self._coming[sha256] = asyncio.ensure_future(fetch())
            self._coming[sha256].add_done_callback(partial(self._arrived, sha256))
        return await asyncio.shield(self._coming[sha256])

    def _arrived(self, sha256: bytes, fetched: "asyncio.Future[bytes]") -> None:
        del self._coming[sha256]
        if fetched.cancelled() or fetched.exception():
            return
        self._held[sha256] = fetched.result()
        while len(self._held) > 1 and sum(map(len, self._held.values())) > self._budget:
            self._held.popitem(last=False)
