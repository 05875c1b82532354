from contextlib import suppress

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from edge_models import keyboard
from edge_sdk.errors import EdgefedError, PlanError
from edge_sdk.plan.settings import Conditions
from edge_tools.emulator import Kind, Profile, summarize
from edge_tools.emulator.fleet.availability import DAY, HOUR, Availability
from edge_tools.emulator.fleet.cost import flops_per_example
from edge_tools.emulator.fleet.profile import SHIPPED
from tests import toy
from tests.emulator.helpers import population, run

NIGHT = (1.0,) * 6 + (0.0,) * 18
MANY = np.arange(20_000)


def fleet(*kinds, **keywords):
    return Availability(Profile(kinds, **keywords), Conditions(), b"seed")


def finished(**keywords):
    whole = run(masked=False, **keywords)
    return list(whole), summarize(whole)


def test_devices_follow_the_profile():
    two = fleet(Kind("a", share=3, gflops=2, spread=2, powered=0.3), Kind("b", idle=0.6, upload_mbps=8))
    a, met = two.kinds(MANY) == 0, two.meets(MANY, 0.0)
    np.testing.assert_allclose([a.mean(), met[1, a].mean(), met[3, ~a].mean()], [0.75, 0.3, 0.6], atol=0.02)
    doublings = np.log2([one.flops / 2e9 for one in two.traits(MANY[a], 0.0, 1)])
    np.testing.assert_allclose([doublings.mean(), doublings.std()], [0, 1], atol=0.03)
    assert {one.upload for one in two.traits(MANY[~a], 0.0, 1)} == {1e6}


@pytest.mark.parametrize(("habit", "both_nights"), [(0, 0.25), (1, 0.5)])
def test_a_device_charges_all_night_and_habits_last(habit, both_nights):
    charging = fleet(Kind(powered=0.5, habit=habit))
    evening, morning, next_night = (charging.meets(MANY, hour * HOUR)[1] for hour in (22, 29, 48))
    assert np.array_equal(evening, morning)
    assert (evening & next_night).mean() == pytest.approx(both_nights, abs=0.02)


def test_a_round_takes_as_long_as_its_parts():
    def report(**figures):
        return next(run(fleet=Profile((Kind(**figures),)), masked=False))

    assert report(latency_ms=1000).seconds == pytest.approx(6)  # The model, and five messages.
    assert (one := report(upload_mbps=0.008)).seconds == pytest.approx(one.upload_bytes / 1000)
    assert (one := report(download_mbps=0.008)).seconds > one.download_bytes / 1000
    slow = Profile((Kind(gflops=1),))
    once, often = (next(run(fleet=slow, epochs=epochs)).seconds for epochs in (1, 11))
    assert often - once == pytest.approx(10 * 16 * 6 * (12 * 16 + 16 * 3) / 1e9)


def test_rounds_wait_for_the_night_unless_the_plan_allows_batteries():
    nightly = Profile((Kind(powered=NIGHT),), start_hour=12, pause_seconds=4 * HOUR)
    reports, _ = finished(fleet=nightly)
    assert all((12.5 + report.started / HOUR) % 24 < 7 for report in reports) and 1.5 < reports[-1].days < 2
    assert finished(fleet=nightly, require_power=False)[0][-1].days == 0.5


def test_rounds_keep_to_the_plans_hours():
    reports, summary = finished(fleet=Profile(pause_seconds=2 * HOUR), window="02:00-05:00")
    assert [report.started / HOUR for report in reports] == [2, 4, 26, 28]
    assert summary.turnout[0].off_hours == 21 / 24


def test_a_device_that_is_unplugged_while_it_trains_leaves():
    dawn, seen = Profile((Kind(powered=NIGHT, latency_ms=50_000),), start_hour=6), []
    finished(fleet=dawn, rounds=1, cohort=60, devices=population(400, rows=2), observe=seen.append)
    assert seen[0].result.report.dropped["left: conditions"] > 0


def test_those_who_vanish_in_training_are_replaced():
    reports, _ = finished(fleet=Profile((Kind(latency_ms=30_000, dropout=0.5),)), aggregation="plain")
    assert max(report.selected for report in reports) > 13


def test_devices_rest_between_rounds():
    reports, _ = finished(fleet=Profile((Kind(rest_minutes=60),)), devices=population(26))
    assert [report.started for report in reports] == [0, 0, HOUR, HOUR]


def test_the_summary_says_who_was_left_out():
    kinds = Kind("quick", 8), Kind("slow", 1, latency_ms=100), Kind("metered", 3, unmetered=0)
    reports, summary = finished(fleet=Profile(kinds, pause_seconds=DAY), devices=population(120), rounds=10)
    quick, slow, metered = summary.turnout
    assert (metered.never_eligible, metered.metered, metered.reached, metered.late) == (1, 1, 0, 0)
    assert quick.never_eligible == 0 and quick.contributed + slow.contributed == 100
    assert slow.late > 3 * slow.contributed and quick.late < quick.contributed
    assert summary.never_eligible == metered.devices / 120 and summary.last.days == reports[-1].days >= 9


def test_a_fleet_that_never_qualifies_is_reported():
    with pytest.raises(EdgefedError, match="never met the plan's conditions"):
        finished(fleet=Profile((Kind(idle=0),)))


def test_arithmetic_is_counted_as_pytorch_counts_it():
    model = nn.Sequential(nn.Unflatten(1, (1, 3, 4)), nn.Conv2d(1, 32, 3, padding=1), nn.Flatten(), nn.Linear(384, 3))
    with FlopCounterMode(display=False) as counter:
        model(torch.zeros(1, toy.FEATURES))
    assert flops_per_example(toy.export(model), toy.examples(5)) == 3 * counter.get_total_flops()
    plan = keyboard.demo_plan()
    sentence = keyboard.Vocabulary.from_plan(plan).encode(["my lord " * 4 + "my"])
    rough = np.count_nonzero(sentence.y != plan.model.targets[0].padding) * 6 * plan.model.size("shared")
    assert flops_per_example(plan, sentence) == pytest.approx(rough, rel=0.1)


@pytest.mark.parametrize("name", SHIPPED)
def test_profiles_load_however_they_were_saved(name, tmp_path):
    text = SHIPPED[name].read_text().replace("gflops", "GFLOPS").replace("\n", "\r\n")
    (tmp_path / "mine.toml").write_bytes(text.encode("utf-8-sig"))
    assert Profile.load(tmp_path / "mine.toml") == Profile.load(name.upper()) != Profile()
    assert "assumptions" in text


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        ("", "needs 1 to 100"),
        ("[[kind]", "not TOML"),
        ("version = 2\n[[kind]]", "version 2 is not supported"),
        ("[kind]", "must be a .*kind.* table"),
        ("[[kind]]\ngflop = 1", "kind 1: there is no field 'gflop'; did you mean gflops"),
        ("[[kind]]\n[[kind]]\npowered = 70", "kind 2: powered must be a number from 0 to 1, not 70"),
        ("[[kind]]\nidle = [1, 0]", "24 hours, not 2"),
        ("[[kind]]\nshare = nan", "share must be a number"),
        ("[[kind]]\ngflops = '5'", "gflops must be a number"),
        ("[[kind]]\nname = 'a'\n[[kind]]\nname = 'a'", "a name of its own"),
        ("a = " + "[" * 5000, "not TOML"),
        ("#" * 2**21, "at most 1,048,576 bytes"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_profiles_are_refused(text, phrase, tmp_path):
    (tmp_path / "bad.toml").write_text(text)
    with pytest.raises(PlanError, match=phrase):
        Profile.load(tmp_path / "bad.toml")


@given(st.integers(0, 700), st.integers(0, 9), st.binary(max_size=4))
def test_a_damaged_profile_is_refused_or_usable(tmp_path, at, cut, junk):
    content = SHIPPED["pis"].read_bytes()
    (tmp_path / "damaged.toml").write_bytes(content[:at] + junk + content[at + cut :])
    with suppress(PlanError):
        traits = Availability(Profile.load(tmp_path / "damaged.toml"), Conditions(), b"").traits(MANY[:9], 0.0, 1)
        assert min(one.flops for one in traits) > 0
