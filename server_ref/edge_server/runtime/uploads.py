"""Messages that are still arriving: kept in bounded memory, and across cut connections."""

import hashlib
import io
import shutil
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from starlette.exceptions import HTTPException
from starlette.requests import Request

from edge_sdk.wire.transfer import Piece
from edge_server import limits


class Body:
    """The first `received` bytes of a message of `size`. Several requests may add to it, even at once."""

    def __init__(self, size: int, file: IO[bytes], give_back: Callable[[], None]) -> None:
        self.size, self._file, self._give_back = size, file, give_back
        self.received = 0
        self.moved_at = time.monotonic()

    @property
    def closed(self) -> bool:
        return self._file.closed

    async def read(self, request: Request, start: int, progress: Callable[[int], None]) -> None:
        """Keep what is new in a request whose body begins at `start`, and tell `progress` how much is here."""
        async for chunk in request.stream():
            if start <= self.received and not self.closed:
                self.received += self._file.write(chunk[self.received - start :])
                self.moved_at = time.monotonic()
                progress(self.received)
            start += len(chunk)

    def take(self) -> bytes:
        try:
            self._file.seek(0)
            return self._file.read()
        finally:
            self.close()

    def close(self) -> None:
        if not self.closed:
            self._file.close()
            self._give_back()


class Spool:
    """Room for bodies, of which thousands may be under way at once.

    An upload can only be added to a sum once it is whole, and making slow devices queue would cost them the round.
    So what does not fit in memory arrives in a file without a name, which is gone as soon as it is closed.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.reserved = {"memory": 0, "disk": 0}

    def reserve(self, size: int) -> Body:
        file: IO[bytes]
        if size <= limits.SMALL_BODY_BYTES or self.reserved["memory"] + size <= limits.BODIES_IN_MEMORY_BYTES:
            place, file = "memory", io.BytesIO()
        elif self.reserved["disk"] + size <= shutil.disk_usage(self._folder).free:
            place, file = "disk", tempfile.TemporaryFile(dir=self._folder, buffering=0)  # noqa: SIM115
        else:
            raise HTTPException(503, "it has no room for more uploads at once")

        def give_back() -> None:
            self.reserved[place] -= size

        self.reserved[place] += size
        return Body(size, file, give_back)


@dataclass(eq=False)
class PartialUpload:
    sha256: bytes
    body: Body
    requests: int = 0
    accepted: bool = False
    """Whether the whole message is in the round, so that a device that missed the answer need not send it again."""

    def take(self) -> bytes:
        """TLS protects a message that came in one request. One that was put together is checked against its hash."""
        content = self.body.take()
        if self.requests > 1 and hashlib.sha256(content).digest() != self.sha256:
            raise HTTPException(400, "the pieces of this message do not match its hash")
        return content


class PartialUploads:
    """The running attempt's messages that come in pieces: at most one for each of its devices."""

    def __init__(self) -> None:
        self._by_device: dict[bytes, PartialUpload] = {}

    def resume(self, device: bytes, piece: Piece, spool: Spool) -> PartialUpload | None:
        """The upload that a piece belongs to. A first piece begins one, in place of the device's last."""
        upload = self._by_device.get(device)
        known = upload is not None and (upload.sha256, upload.body.size) == (piece.sha256, piece.size)
        if not (upload and known and (upload.accepted or not upload.body.closed)):
            if piece.start:
                return None
            if upload:
                upload.body.close()
            upload = self._by_device[device] = PartialUpload(piece.sha256, spool.reserve(piece.size))
        upload.requests += 1
        return upload

    def discard_idle(self, seconds: float) -> None:
        oldest = time.monotonic() - seconds
        for upload in self._by_device.values():
            if upload.body.moved_at < oldest:
                upload.body.close()

    def clear(self, keep: Callable[[bytes], bool] = lambda device: False) -> None:
        for device in [device for device in self._by_device if not keep(device)]:
            self._by_device.pop(device).body.close()
