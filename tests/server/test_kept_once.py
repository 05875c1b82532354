"""A kept update, with its one-time key, goes into one upload, whatever is restored or copied."""

import shutil
from collections import Counter
from contextlib import closing

import pytest

from edge_sdk import Client
from edge_sdk.device.net.pacing import Retries
from edge_sdk.device.net.transport import Transport
from edge_sdk.device.visit import Visit
from edge_sdk.errors import InviteError, NetworkError
from edge_sdk.wire import messages as m
from edge_sdk.wire.contact import MOST_MARKS, Hello
from tests import toy
from tests.server import stored
from tests.server.helpers import invite, status


class Devices:
    """Three that keep running. It notes each one-time key that has masked an upload which was then sent."""

    def __init__(self, site, monkeypatch):
        self.site, self.line, self.running = site, invite(site.state), {}
        self.keys, self.sent = {}, set()
        mask, send = Visit._mask, Visit._send

        def noted_mask(visit, seat, kept):
            upload = mask(visit, seat, kept)
            self.keys[upload] = kept.card.key
            return upload

        def noted_send(visit, request):
            if isinstance(request, m.Upload):
                self.sent.add(request)
            return send(visit, request)

        monkeypatch.setattr(Visit, "_mask", noted_mask)
        monkeypatch.setattr(Visit, "_send", noted_send)

    def visit(self, name):
        if name not in self.running:
            examples = toy.examples(40, seed=len(self.running))
            self.running[name] = Client(self.line, self.site.folder / name, examples, ignore_conditions=True)
        return self.running[name].run_once().status

    def copy(self, source, target):
        if target in self.running:
            self.running.pop(target).close()
        stored.copy_running(self.site.folder / source, self.site.folder / target)

    def finish_a_round(self):
        before = status(self.site.state)["round"]
        for name in "abc" * 5:
            self.visit(name)
            if status(self.site.state)["round"] > before:
                assert max(Counter(self.keys[upload] for upload in self.sent).values()) == 1
                return
        raise AssertionError("no round was committed")

    def close(self):
        for client in self.running.values():
            client.close()


@pytest.fixture
def server(site):
    return site.serve(toy.plan(schedule="buffered", cohort=3, rounds=100))


@pytest.fixture
def devices(site, server, monkeypatch):
    with closing(Devices(site, monkeypatch)) as devices:
        assert [devices.visit(name) for name in "ab"] == ["kept"] * 2
        devices.copy("a", "image")
        yield devices


def serve_again(site):
    site.start("serve", "serve", "--state", site.state).wait_for_log("listening")


def test_a_backup_of_a_running_device_is_put_back_after_a_rewind(site, server, devices, edgefed, monkeypatch):
    devices.finish_a_round()
    server.destroy()
    edgefed("rewind", "--round", 0)
    serve_again(site)
    devices.copy("image", "a")
    call = Transport.call

    def lose_the_answer(transport, path, request, *others):
        reply = call(transport, path, request, *others)
        if isinstance(request, Hello) and reply.stamp:
            raise NetworkError("cut")
        return reply

    with monkeypatch.context() as patch:
        patch.setattr(Transport, "call", lose_the_answer)
        assert devices.visit("a") == "unreachable"
    devices.running.pop("a").close()
    devices.finish_a_round()


def test_a_device_and_its_server_are_restored_to_one_moment(site, server, devices, edgefed):
    edgefed("backup", site.folder / "backup")
    devices.finish_a_round()
    server.destroy()
    shutil.rmtree(site.state)
    edgefed("restore", site.folder / "backup")
    devices.copy("image", "a")
    serve_again(site)
    devices.finish_a_round()


def test_many_starts_without_a_network_cost_no_update(site, devices, monkeypatch):
    [file] = (site.folder / "a").glob("kept-*")
    kept = file.read_bytes()

    def offline(*_):
        raise NetworkError("no route")

    with monkeypatch.context() as patch:
        patch.setattr(Transport, "_exchange", offline)
        patch.setattr(Retries, "pause_after", lambda *_: None)
        for _ in range(MOST_MARKS + 1):
            devices.running.pop("a").close()
            assert devices.visit("a") == "unreachable"
    devices.running.pop("a").close()
    assert devices.visit("a") == "kept" and file.read_bytes() == kept


def test_a_copy_is_called_into_the_same_sum_and_uploads_first(devices, monkeypatch):
    assert devices.visit("c") == "contributed"
    mask = Visit._mask

    def let_the_copy_in(visit, seat, kept):
        monkeypatch.setattr(Visit, "_mask", mask)
        assert devices.visit("image") == "contributed"
        return mask(visit, seat, kept)

    monkeypatch.setattr(Visit, "_mask", let_the_copy_in)
    devices.finish_a_round()
    with pytest.raises(InviteError, match="a copy of another device's"):
        devices.visit("image")
