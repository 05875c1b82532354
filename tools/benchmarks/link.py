"""A bad link on loopback: slow, with one queue of unlimited depth each way, and easy to cut."""

import dataclasses
import queue
import socket
import socketserver
import threading
import time
from contextlib import suppress
from urllib.parse import urlsplit

from edge_sdk.privacy.invite import Invite
from edge_sdk.wire.lines import from_line, to_line

_PACKET_BYTES = 4096


@dataclasses.dataclass(eq=False)
class _Flow:
    device: socket.socket
    server: socket.socket
    lost: bool = False

    def reset(self) -> None:
        self.lost = True
        for end in (self.device, self.server):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)


class Link(socketserver.ThreadingTCPServer):
    """Devices that join with `invite` reach their server through it. `rates` are in bytes a second.

    It takes all that a sender offers at once, as a bloated buffer does, and all connections wait in the same queue.
    """

    daemon_threads = True

    def __init__(self, invite: str, *, up: float, down: float) -> None:
        super().__init__(("127.0.0.1", 0), socketserver.BaseRequestHandler)
        real = from_line(invite, Invite)
        self.invite = to_line(dataclasses.replace(real, address=f"https://127.0.0.1:{self.server_address[1]}"))
        self.rates, self.carried, self.cuts = {"up": up, "down": down}, {"up": 0, "down": 0}, 0
        self._upstream = ("127.0.0.1", urlsplit(real.address).port)
        self._queues = {way: queue.SimpleQueue[tuple[_Flow, socket.socket, bytes] | None]() for way in self.rates}
        self._flows: list[_Flow] = []
        self._closed = threading.Event()
        for way in self.rates:
            threading.Thread(target=self._deliver, args=(way,), daemon=True).start()
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def cut(self) -> None:
        """Reset every connection, and lose what is queued."""
        self.cuts += 1
        for flow in list(self._flows):
            flow.reset()

    def go_dead(self) -> None:
        """Lose all that today's connections send, and tell neither end, as when a router forgets them."""
        for flow in list(self._flows):
            flow.lost = True

    def cut_every(self, seconds: float) -> None:
        def keep_cutting() -> None:
            while not self._closed.wait(seconds):
                self.cut()

        threading.Thread(target=keep_cutting, daemon=True).start()

    def finish_request(self, request: socket.socket, client_address: object) -> None:
        with suppress(OSError), socket.create_connection(self._upstream) as server:
            self._flows.append(flow := _Flow(request, server))
            back = threading.Thread(target=self._accept, args=(flow, server, request, "down"), daemon=True)
            back.start()
            self._accept(flow, request, server, "up")
            back.join()
            self._flows.remove(flow)

    def server_close(self) -> None:
        self._closed.set()
        self.shutdown()
        for flow in list(self._flows):
            flow.reset()
        for waiting in self._queues.values():
            waiting.put(None)
        super().server_close()

    def _accept(self, flow: _Flow, source: socket.socket, sink: socket.socket, way: str) -> None:
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while packet := source.recv(_PACKET_BYTES):
                self._queues[way].put((flow, sink, packet))
        self._queues[way].put((flow, sink, b""))  # A hang-up waits its turn too.

    def _deliver(self, way: str) -> None:
        while item := self._queues[way].get():
            flow, sink, packet = item
            if flow.lost:
                continue
            time.sleep(len(packet) / self.rates[way])
            self.carried[way] += len(packet)
            with suppress(OSError):
                if packet:
                    sink.sendall(packet)
                else:
                    flow.reset()
