"""Tells the server that a device is alive while it works, and learns early when the work is no longer wanted."""

import threading
from contextlib import suppress

from edge_sdk.device.transport import Transport
from edge_sdk.errors import EdgefedError
from edge_sdk.wire import messages as m


class Heartbeat:
    def __init__(self, transport: Transport, attempt: bytes, period: float) -> None:
        self.dismissed: m.Dismissed | None = None
        self.resting = False
        """Set while the server holds one of the device's requests, which shows life well enough."""
        self._done = threading.Event()
        threading.Thread(target=self._beat, args=(transport, attempt, period), daemon=True).start()

    def stop(self) -> None:
        self._done.set()

    def _beat(self, transport: Transport, attempt: bytes, period: float) -> None:
        while self.dismissed is None and not self._done.wait(period):
            if not self.resting:
                with suppress(EdgefedError):
                    reply = transport.call(m.ROUND_PATH, m.Heartbeat(attempt), m.Wait | m.Dismissed)
                    self.dismissed = reply if isinstance(reply, m.Dismissed) else None
