"""Devices that enrol once, and work for each of a real server's plans in turn."""

import json

import numpy as np

from edge_sdk import Client, Policy, Predictor, __version__
from edge_sdk.device.status import device_status
from edge_sdk.prediction.current import ReleaseFetcher
from tests import toy
from tests.processes import wait_for
from tests.server import stored
from tests.server.helpers import invite, operating, renamed, status, told


def add(site, plan, name, **keywords):
    with operating(site.state) as operator:
        return operator.add(renamed(plan, name), **keywords)


def test_plans_take_turns_on_one_ledger_and_one_that_cannot_start_holds_nobody_up(site, threads, edgefed):
    site.start("serve", "serve", "--state", site.state, "--port", 0).wait_for_log("listening")
    outcomes = threads.start(edgefed("invite", "--uses", 3, "--epsilon", 8))
    wait_for(lambda: len(told(outcomes, "no_plan")) >= 3)
    assert json.loads(edgefed("status", "--json"))["devices"] == 3

    # Each of the two could spend the whole budget by itself.
    noised = toy.plan(cohort=3, rounds=8, epsilon=8)
    add(site, toy.plan(cohort=10, epsilon=8), "large")
    assert "adds no noise" in add(site, toy.plan(cohort=3), "bare")["refused"]
    with operating(site.state) as operator:
        for name in ("large", "bare"):
            operator.pause(name)
        for name in ("first", "second"):
            operator.add(renamed(noised, name))
        for name in ("large", "bare"):
            operator.resume(name)
    wait_for(lambda: sum(status(site.state, name)["round"] for name in ("first", "second")) == 8)
    wait_for(lambda: "budget is spent" in status(site.state, "first")["activity"])

    assert min(status(site.state, name)["round"] for name in ("first", "second")) >= 3
    assert status(site.state, "bare")["round"] == status(site.state, "large")["round"] == 0
    for number in range(3):
        device = device_status(site.folder / f"thread{number}")
        assert device["noised_uploads"] == 8 and 7.9 < device["epsilon"] <= 8
    assert not [outcome for outcome in outcomes if isinstance(outcome, Exception)]


def test_a_plan_releases_by_itself_and_devices_follow_each_plan_under_their_owners_rules(site, threads, edgefed):
    gate = {"release_when": "accuracy>=0.6", "holdout": 0.3, "release_interval": 3600}
    server = site.serve(toy.plan(cohort=3, rounds=6, **gate))
    add(site, toy.plan(32, cohort=3, rounds=2, release_when="loss<=0.000001", holdout=0.3), "strict")
    add(site, toy.plan(8, cohort=3, rounds=2, release_when="always"), "eager")
    line = invite(site.state)
    threads.start(line)
    wait_for(lambda: [(status(site.state, n)["release"] or {}).get("round") for n in ("toy", "eager")] == [6, 2])
    server.wait_for_log("strict: round 2 has held-out loss")
    assert status(site.state, "strict")["release"] is None
    with operating(site.state) as operator:
        assert len(operator.releases("toy")) <= 2 and min(one["accuracy"] for one in operator.releases("toy")) >= 0.6

    folder, examples = site.folder / "late", toy.examples(40)
    with Client(
        line, folder, examples, policy=Policy(min_free_disk_mb=1e9, name="Kitchen é"), ignore_conditions=True
    ) as client:
        client.enrol()
        ReleaseFetcher(client).after(client.run_once())
        assert Predictor(folder).model is None
    with Client(None, folder, examples, policy=Policy(name="Kitchen é"), ignore_conditions=True) as client:
        ReleaseFetcher(client).after(client.run_once())
        assert Predictor(folder, plan="eager").update()
        edgefed("release", "--plan", "eager", "--round", 1)
        ReleaseFetcher(client).after(client.run_once())
    assert (Predictor(folder).model.plan.name, Predictor(folder).model.release.round) == ("toy", 6)
    assert Predictor(folder, plan="eager").model.release.round == 1
    assert device_status(folder)["received_bytes"] > len(Predictor(folder).model.release.parts["infer.onnx"])

    def listed():
        return {row["name"]: row for row in map(json.loads, edgefed("devices", "--json").splitlines())}

    rows = wait_for(lambda: "Kitchen é" in listed() and listed())
    assert sorted(row["contributions"] for row in rows.values()) == [0, 10, 10, 10]
    assert {row["version"] for row in rows.values()} == {__version__}
    assert device_status(site.folder / "thread0")["name"] in rows
    assert "devices 1" in edgefed("revoke", "--device", "kitchen É")


def test_an_owner_can_accept_weaker_terms_and_keeps_the_ledger(site, edgefed):
    site.serve(toy.plan(cohort=10))
    folder = site.folder / "device"
    with Client(invite(site.state), folder) as client:
        client.enrol()
    edgefed("revoke", "--open-invites")
    assert "--accept-terms" in edgefed("add", site.folder / "served.plan", "--cohort", 3, fails=True)
    weaker, identity = edgefed("invite", "--cohort", 3), device_status(folder)["id"]
    with Client(weaker, folder) as client:
        client.enrol()
    assert device_status(folder)["smallest_sum"] == 7
    with Client(weaker, folder, (np.zeros((0, toy.FEATURES)), []), accept_terms=True, ignore_conditions=True) as client:
        assert client.run_once().status == "no_examples"
    assert (device_status(folder)["smallest_sum"], device_status(folder)["id"]) == (3, identity)
    edgefed("add", site.folder / "served.plan", "--cohort", 3)
    wait_for(lambda: "toy: there are no examples" in edgefed("devices"))
    assert status(site.state)["devices"] == 1


def test_a_member_that_waits_for_the_others_gets_new_releases(site, edgefed):
    stored.start(site.state, toy.plan(members=["North", "South", "West"], silence=1))
    stored.train(site.state)
    site.start("serve", "serve", "--state", site.state, "--port", 0).wait_for_log("listening")
    with Client(edgefed("invite", "--member", "North"), site.folder / "north", toy.examples(40)) as client:
        outcome = next(client.run(stay=True))
        assert (outcome.status, outcome.retry_after) == ("too_few", 0) and "South is not enrolled" in outcome.detail
        edgefed("release")
        ReleaseFetcher(client).after(outcome)
    assert Predictor(site.folder / "north").model.release.round == 1
