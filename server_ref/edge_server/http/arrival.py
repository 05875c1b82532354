"""One request to a round, from its first byte to the coordinator: a whole message, or a piece of one."""

from contextlib import closing

from starlette.exceptions import HTTPException
from starlette.requests import Request

from edge_sdk.wire import messages as m
from edge_sdk.wire.codec import decode
from edge_sdk.wire.transfer import PIECE_HEADER, Piece
from edge_server.http.dispatch import Dispatch
from edge_server.rounds.events import Transferred
from edge_server.runtime.plan_runner import HeldRequest, PlanRunner, clock
from edge_server.runtime.supervisor import ServedPlan
from edge_server.runtime.uploads import Spool

Answer = HeldRequest | m.Reply | m.Received


class Arrival:
    """Bytes show that their device is there as they arrive. None of them is kept while an answer is held."""

    def __init__(
        self, request: Request, device: bytes, hosted: ServedPlan, run: PlanRunner, spool: Spool, dispatch: Dispatch
    ) -> None:
        self._request, self._device, self._hosted, self._run, self._spool = request, device, hosted, run, spool
        self._began, self._dispatch = clock(), dispatch

    async def submit(self, length: int, limit: int) -> Answer:
        if PIECE_HEADER not in self._request.headers:
            with closing(self._spool.reserve(length)) as body:
                await body.read(self._request, 0, self._progress)
                message = decode(body.take(), m.Request)
            return await self._dispatch.divert(message, self._hosted) or self._hand_over(message, length)
        piece = Piece.parse(self._request.headers[PIECE_HEADER])
        if piece.size > limit:
            raise HTTPException(413, f"the message has {piece.size:,} bytes and the limit is {limit:,}")
        if piece.start + length > piece.size:
            raise HTTPException(400, "the piece ends after its message")
        return await self._add(piece)

    async def _add(self, piece: Piece) -> Answer:
        """Only a device that the running attempt still counts on is given room."""
        run, device = self._run, self._device
        dismissed = run.dismissal(device, piece.attempt)
        upload = None if dismissed else run.uploads.resume(device, piece, self._spool)
        if upload is None:
            async for _ in self._request.stream():  # A caller that is still sending would miss the answer.
                pass
            return dismissed or m.Received(0)
        await upload.body.read(self._request, piece.start, self._progress)
        if upload.accepted:
            return self._hand_over(m.Poll(piece.attempt), 0)
        if upload.body.closed:
            return run.dismissal(device, piece.attempt) or m.Received(0)
        if upload.body.received < piece.size:
            return m.Received(upload.body.received)
        answer = self._hand_over(decode(upload.take(), m.Step), piece.size)
        upload.accepted = True
        return answer

    def _progress(self, position: int) -> None:
        self._run.tell(Transferred(self._device, "upload", position))

    def _hand_over(self, message: m.Request, size: int) -> HeldRequest:
        if self._hosted.run is not self._run or self._device in self._hosted.revoked:
            raise HTTPException(503, "things have changed while this message was arriving")
        return self._run.submit(self._device, message, size, self._began)
