"""The dashboard on this machine alone, from a thread. It does nothing until a browser asks."""

import hmac
import secrets
import socketserver
import threading
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from typing import Any, Self, TypeVar
from urllib.parse import parse_qs, urlsplit

from edge_sdk.errors import EdgefedError, NetworkError
from edge_sdk.plan import Manifest
from edge_server.dashboard import charts, page
from edge_server.dashboard.view import RECENT, Figures, View, render
from edge_server.rounds import RoundReport

R = TypeVar("R", bound=RoundReport)


class LocalDashboard(socketserver.ThreadingTCPServer):
    """`view` gives the HTML for a plan's name, or for None. Only those who have `link` can see it."""

    daemon_threads = allow_reuse_address = True

    def __init__(self, view: Callable[[str | None], str], port: int = 0) -> None:
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except (OSError, OverflowError) as error:
            raise NetworkError(f"cannot show the dashboard on port {port}: {error.args[-1]}") from None
        self.view, self.token = view, secrets.token_hex(16)
        self.link = f"http://127.0.0.1:{self.server_address[1]}/#{self.token}"

    def in_background(self) -> Self:
        """Serve for as long as the process lives."""
        threading.Thread(target=self.serve_forever, args=(60,), daemon=True).start()
        return self


class _Handler(BaseHTTPRequestHandler):
    server: LocalDashboard
    timeout = 10

    def handle(self) -> None:
        with suppress(OSError, ValueError):
            super().handle()

    def do_GET(self) -> None:
        status, text = self._answer()
        content = text.encode(errors="replace")
        kind = f"text/{'html' if status == 200 else 'plain'}; charset=utf-8"
        self.send_response_only(status)
        for name, value in {**page.HEADERS, "Content-Type": kind, "Content-Length": str(len(content))}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def _answer(self) -> tuple[int, str]:
        url = urlsplit(self.path)
        if url.path != page.VIEW_PATH:
            return (200, page.login_page()) if url.path == "/" else (404, "there is no such page")
        if not hmac.compare_digest(
            self.headers.get("Authorization", "").encode(), f"Bearer {self.server.token}".encode()
        ):
            return 401, "this needs the token in the link that the command printed"
        try:
            return 200, self.server.view(parse_qs(url.query).get("plan", [None])[0])
        except EdgefedError as error:
            return 400, str(error)

    def log_message(self, format: str, *args: Any) -> None:
        pass


class Feed:
    """An emulated run's reports, thinned so that memory stays flat however long it is."""

    def __init__(self, manifest: Manifest) -> None:
        self._manifest, self._lock = manifest, threading.Lock()
        self._curve: list[Figures] = []
        self._recent: deque[Figures] = deque(maxlen=RECENT)
        self._totals: Counter[str] = Counter()
        self._step, self._ended = 1, False

    def watching(self, reports: Iterable[R]) -> Iterator[R]:
        for report in reports:
            figures = {name: value for name, value in vars(report).items() if name != "weights"}
            with self._lock:
                self._recent.appendleft(figures)
                self._totals += report.totals() + Counter(abandoned=figures.get("retries", 0))
                if report.committed:
                    self._add(figures)
            yield report
        self._ended = True

    def _add(self, figures: Figures) -> None:
        """Of each stretch of rounds one stays: the last that was tested, or else the last."""
        if len(self._curve) >= charts.MAX_POINTS - 2:
            self._step *= 2
        kept: dict[int, Figures] = {}
        crowded = self._curve if len(self._curve) >= charts.MAX_POINTS - 2 else self._curve[-1:]
        for one in [*crowded, figures]:
            if _tested(one) or not _tested(kept.get(one["round"] // self._step, {})):
                kept[one["round"] // self._step] = one
        self._curve[len(self._curve) - len(crowded) :] = kept.values()

    def view(self, _: str | None = None) -> str:
        with self._lock:
            curve, recent, totals = list(self._curve), list(self._recent), dict(self._totals)
        last = next((figures for figures in recent if not figures["abandoned"]), None)
        if last and curve and curve[-1] is not last:
            curve.append(last)
        number = last["round"] if last else 0
        epsilon = recent[0]["epsilon"] if recent else self._manifest.settings.privacy.epsilon and 0.0
        activity = "finished" if self._ended else f"round {number + 1} is running on emulated devices"
        return render(View(self._manifest, activity, number, epsilon, totals, curve, recent))


def _tested(figures: Figures) -> bool:
    return figures.get("test_accuracy") is not None or figures.get("test_loss") is not None
