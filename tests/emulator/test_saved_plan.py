"""Emulated noise follows from a seed, so weights from the emulator must not pass for private ones."""

import numpy as np

from edge_sdk.plan import Plan
from edge_sdk.privacy.report import privacy_report
from edge_tools.cli import main
from edge_tools.emulator import simulate
from tests import toy

UNPROTECTED = "trained in the emulator, and nothing protects"


def report_of(plan):
    return " ".join(answer for _, answer in privacy_report(plan.manifest))


def test_weights_saved_from_a_noised_run_claim_no_epsilon(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    toy.plan().save("toy.plan")
    np.savez("rows.npz", **dict(zip("xy", toy.examples(200), strict=True)))
    options = "--data rows.npz --devices 10 --rounds 2 --workers 1 --no-dashboard --epsilon 8 --set noise=local"
    assert main(["simulate", "toy.plan", *options.split(), "--save", "trained.plan"]) == 0
    saved = Plan.load("trained.plan")
    assert saved.settings == toy.plan(rounds=2).settings
    assert "epsilon" not in report_of(saved).lower() and UNPROTECTED in report_of(saved)
    assert UNPROTECTED in report_of(saved.with_settings(epsilon=8))


def test_a_plan_that_protects_its_devices_still_does_after_emulated_training():
    plan = toy.plan(epsilon=8, rounds=2)
    run = simulate(plan, [toy.examples(20, seed) for seed in range(10)], workers=1)
    list(run)
    assert run.trained_plan().settings == plan.settings
    assert UNPROTECTED in report_of(run.trained_plan()) and UNPROTECTED not in report_of(plan)
