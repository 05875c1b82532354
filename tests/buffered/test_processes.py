"""With a real server, over TLS."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from edge_sdk import Client, Trainer
from edge_sdk.device.state.files import KEPT
from edge_sdk.device.visit import Visit
from edge_sdk.errors import NetworkError
from edge_sdk.wire import messages as m
from edge_server.storage import Store
from tests import toy
from tests.processes import run


def accuracy(site, plan):
    with closing(Store(site.state)) as store:
        result = Trainer(plan, weights=store.checkpoint().weights(plan.model)).evaluate(*toy.examples(300, seed=77))
    return result.correct / result.count


def client(site, invite, number):
    return Client(invite, site.folder / f"device{number}", toy.examples(40, seed=number), ignore_conditions=True)


def test_three_devices_that_never_run_at_once_train_a_model(site):
    plan = toy.plan(schedule="buffered", cohort=3, rounds=1, epochs=20)
    server, invite = site.serve(plan, "--exit-when-done"), site.invite()
    said = []
    for visit in range(5):
        device = site.join(invite, visit % 3, "--once")
        assert device.wait(60) == 0, device.log
        said.append(device.log)
    assert "its update is kept for a later visit" in said[0]
    assert "its sum opens when 2 more have uploaded" in said[2]
    assert "if the server gives all devices the same models" in run("status", "--state", site.folder / "device0").stdout
    assert server.wait(60) == 0
    assert accuracy(site, plan) > 0.95


def test_compressed_and_noised_updates_outlast_a_killed_server_and_forget_erases_one(site):
    plan = toy.plan(hidden=4000, schedule="buffered", cohort=3, rounds=2, epsilon=50, participations=4, upload_bits=4)
    server, invite = site.serve(plan), site.invite()

    def visit(number):
        with client(site, invite, number) as device:
            return device.run_once()

    assert [visit(number).status for number in range(3)] == ["kept", "kept", "contributed"]
    [file] = (site.folder / "device0").glob(f"{KEPT}*")
    kept = file.read_bytes()
    server.destroy()
    site.serve(plan)
    assert visit(0).status == "kept" and file.read_bytes() == kept
    outcomes = [(outcome.status, outcome.round) for outcome in map(visit, (1, 2, 0, 1))]
    assert outcomes == [("kept", None), *[("contributed", 1)] * 3]
    assert site.status()["round"] == 1

    assert list((site.folder / "device1").glob(f"{KEPT}*"))
    with client(site, invite, 1) as device:
        device.forget()
    assert not list((site.folder / "device1").glob(f"*{KEPT}*"))


def test_an_upload_that_could_not_be_sent_counts_at_the_next_visit(site, monkeypatch):
    site.serve(toy.plan(schedule="buffered", cohort=3, rounds=1, epsilon=50))
    invite, send = site.invite(), Visit._send

    def visit(number):
        with client(site, invite, number) as device:
            return device.run_once().status

    def without_uploads(self, request):
        if isinstance(request, m.Upload):
            raise NetworkError("the link is down")
        return send(self, request)

    with monkeypatch.context() as patch:
        patch.setattr(Visit, "_send", without_uploads)
        assert [visit(number) for number in range(3)] == ["kept", "kept", "unreachable"]
    assert [visit(number) for number in (2, 0, 1)] == ["contributed"] * 3
    assert site.status()["round"] == 1


def test_devices_that_never_meet_finish_two_buffered_plans(site):
    plan = toy.plan(schedule="buffered", cohort=3, rounds=2)
    site.serve(plan)
    site.output("add", site.folder / "served.plan", "--name", "variant", "--set", "epochs=2")
    invite, statuses = site.invite(), []
    while statuses[-3:] != ["finished"] * 3:
        with client(site, invite, len(statuses) % 3) as device:
            statuses.append(device.run_once().status)
        assert len(statuses) < 40, statuses
    for name in ("toy", "variant"):
        assert json.loads(site.output("status", "--json", "--plan", name))["round"] == 2


def test_devices_that_stay_online_overlap_their_sums(site):
    plan = toy.plan(hidden=2000, schedule="buffered", cohort=3, rounds=10, holdout=0.2, learning_rate=0.01)
    site.serve(plan)
    invite = site.invite()

    def take_part(number):
        with client(site, invite, number) as device:
            return [outcome.status for outcome in device.run()]

    with ThreadPoolExecutor(6) as threads:
        statuses = list(threads.map(take_part, range(6)))
    assert all(own[-1] == "finished" and "failed" not in own for own in statuses)
    status = site.status()
    assert (status["round"], status["evaluation"]["round"]) == (10, 10)
    assert accuracy(site, plan) > 0.9
