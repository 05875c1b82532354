"""Releases after a server's folder has been restored from a backup."""

from contextlib import closing

import pytest

from edge_sdk import Client, Predictor
from edge_sdk.errors import ProtocolError
from edge_sdk.wire import messages as m
from edge_server.storage import releases
from tests import toy
from tests.server import stored
from tests.server.helpers import RawDevice, invite, operating


def test_devices_take_releases_whose_numbers_are_used_again_and_refuse_the_lost_ones(site, caplog):
    server = site.serve(toy.plan())
    for name in ("level", "ahead"):
        with closing(Client(invite(site.state), site.folder / name, toy.examples(5))) as client:
            client.enrol()
    level, ahead = Predictor(site.folder / "level"), Predictor(site.folder / "ahead")
    with operating(site.state) as operator:
        operator.release(round=0)
        backup = stored.copy(site.state, site.folder / "backup")
        lost = []
        for predictor in (level, ahead):
            operator.release(round=0)
            lost.append(operator.newest_release())
            assert predictor.update()
    server.destroy()
    stored.copy(backup, site.state)
    site.serve(toy.plan())

    assert not ahead.update() and ahead.model.release.sequence == 3
    assert "release 3 is newer than any on its server" in caplog.text
    caplog.clear()
    assert RawDevice(invite(site.state)).send(m.ReleaseQuery(3), m.RELEASE_PATH).sequence == 1

    with operating(site.state) as operator:
        assert operator.release(round=0, int8=True)["sequence"] == 2
        assert level.update() and level.model.release.description.int8
        assert operator.rollback()["sequence"] == 3
    for predictor in (level, ahead):
        assert predictor.update() and not predictor.update()
        assert (predictor.model.release.sequence, predictor.model.release.description.int8) == (3, False)
        for release in lost:
            with pytest.raises(ProtocolError, match="not newer"):
                predictor.install(release)
    assert not caplog.text


def test_a_clock_that_is_set_back_does_not_reorder_releases(site, monkeypatch):
    stored.start(site.state, toy.plan())
    times = []
    with operating(site.state) as operator:
        for now in (2e9, 1e9):
            monkeypatch.setattr(releases.time, "time", lambda now=now: now)
            operator.release(round=0)
            times.append(operator.newest_release().description.issued)
    assert times == [2e12, 2e12 + 1]
