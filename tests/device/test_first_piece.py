"""The size of an upload's pieces, on a virtual clock."""

from types import SimpleNamespace

import pytest

from edge_sdk.device.net import pacing, transport
from edge_sdk.device.net.pacing import Retries
from edge_sdk.errors import NetworkError
from edge_sdk.plan import Settings
from edge_sdk.wire import messages as m
from edge_sdk.wire.transfer import PIECE_HEADER, Piece


@pytest.fixture
def upload(monkeypatch):
    """Sends 400 kB at `rate` bytes a second, ten minutes after the last upload. Returns the sizes of its pieces."""
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(pacing, "time", clock)
    monkeypatch.setattr(transport, "time", clock)
    link = transport.Transport("https://127.0.0.1:1", bytes(32))
    link.reconnect_within(Settings().rounds.silence)

    def send(rate):
        sizes = []

        def post(path, body, headers, expected, limit, timeout, retries):
            sizes.append(len(body))
            clock.now += min(len(body) / rate, timeout)
            if len(body) / rate > timeout:
                raise NetworkError("timed out")
            piece = Piece.parse(headers[PIECE_HEADER])
            return m.Received(piece.start + len(body)) if piece.start + len(body) < piece.size else None

        monkeypatch.setattr(link, "_post", post)
        clock.now += 600
        link._upload(m.ROUND_PATH, b"attempt", bytes(400_000), m.Reply, 1000, Retries(4, 0.0))
        return sizes

    return send


def test_three_devices_on_one_slow_link_never_queue_for_as_long_as_the_silence(upload):
    for _ in range(2):
        assert 3 * max(upload(25_000 / 3)) / 25_000 < Settings().rounds.silence / 4


def test_a_fast_link_takes_three_requests_and_then_one(upload):
    assert [len(upload(5e6)) for _ in range(3)] == [3, 1, 1]


def test_a_link_that_has_turned_slow_fails_only_once(upload):
    upload(5e6)
    assert upload(8000)[0] == 400_000
    assert max(upload(8000)) <= 16_000
