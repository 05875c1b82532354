"""An emulated Cortex-A72 with the real ARM wheels. It shows that they work together, and nothing about speed."""

import os
import sys
from pathlib import Path

import numpy as np
import pytest

from tests import toy

ARM_PYTHON = os.environ.get("EDGEFED_ARM_PYTHON")
TREE = Path(__file__).parents[2]
SPY = TREE / "tests/system/spy.py"


@pytest.mark.skipif(not ARM_PYTHON, reason="needs EDGEFED_ARM_PYTHON, from tools/scripts/install_arm.py")
def test_an_arm_device_completes_a_secure_round_with_x86_devices(site):
    seen = site.folder / "seen"
    seen.mkdir()
    plan = toy.plan(hidden=100, cohort=3, rounds=1, silence=120, require_idle=False)
    site.serve(plan, program=(sys.executable, SPY, seen, 0))
    invite = site.invite()
    others = [site.join(invite, n, program=(sys.executable, SPY, seen, 0)) for n in (1, 2)]
    paths = os.pathsep.join(str(TREE / name) for name in ("", "server_ref", "models", "tools"))
    announce = "import platform, runpy, sys; print(platform.machine()); del sys.argv[0]; runpy.run_path(sys.argv[0])"
    arm = site.start(
        "arm",
        *("join", invite, "--state", site.folder / "arm", "--data", site.data(0), "--once"),
        program=(ARM_PYTHON, "-c", announce, SPY, seen, 0),
        env=os.environ | {"PYTHONPATH": paths},
    )
    assert arm.wait(600) == 0, arm.log
    assert "aarch64" in arm.log and "round 1: contributed" in arm.log
    assert site.status()["last_round"]["contributors"] == 3

    # Masks made on both architectures cancel exactly, and ARM's update is a real one.
    [opened] = seen.glob("1-*-opened.npy")
    parts = [np.load(str(opened).replace("opened", str(device.pid))) for device in (arm, *others)]
    np.testing.assert_array_equal(np.load(opened), np.sum(parts, axis=0))
    tally = plan.manifest.encoding.ring.tally_slots
    assert np.corrcoef(parts[0][tally:], parts[1][tally:])[0, 1] > 0.5
