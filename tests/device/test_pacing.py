"""When a call gives up, on a virtual clock."""

from types import SimpleNamespace

import pytest

from edge_sdk.device.net import pacing
from edge_sdk.errors import NetworkError


def seconds_until_it_gives_up(monkeypatch, durations, under_way):
    """Each try fails after the next of `durations`, and then after the last for ever."""
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(pacing, "time", clock)
    retries, pause = pacing.Retries(tries=4, patience=12), 0.0
    while pause is not None:
        clock.now += pause + (durations.pop(0) if len(durations) > 1 else durations[0])
        pause = retries.pause_after(NetworkError("failed"), under_way)
    return clock.now


@pytest.mark.parametrize(
    ("durations", "under_way", "seconds"),
    [([0], 400_000, 12), ([4, 4, 4, 6, 2, 0], 400_000, 32), ([4], 400_000, 112), ([4], 0, 12)],
    ids=["refused", "cut while its piece was in a queue", "never answered", "never answered, with nothing queued"],
)
def test_patience_runs_from_when_bytes_may_last_have_moved(monkeypatch, durations, under_way, seconds):
    assert seconds <= seconds_until_it_gives_up(monkeypatch, durations, under_way) < seconds + 6.5
