import re
import sys
from pathlib import Path

from edge_sdk import ExampleStore, Plan
from tests.processes import run, wait_for

EXAMPLE = (sys.executable, Path(__file__).parents[2] / "examples/sensor.py")


def test_three_fans_learn_their_faults_while_they_go_on_recording(site):
    fans = [f"fan{number}" for number in range(3)]
    for fan in fans:
        site.start("record", "record", fan, program=EXAMPLE, cwd=site.folder)
    assert run("plan", site.folder / "fan.plan", program=EXAMPLE).returncode == 0
    site.serve(Plan.load(site.folder / "fan.plan"), "--cohort", 3)
    wait_for(lambda: all(len(ExampleStore(site.folder / fan)) for fan in fans))
    invite = site.invite()
    devices = [site.start(fan, "join", invite, "--state", site.folder / fan, "--ignore-conditions") for fan in fans]
    assert [device.wait(120) for device in devices] == [0, 0, 0]
    site.output("release")
    predicted = run("predict", fans[0], program=EXAMPLE, cwd=site.folder)
    assert int(re.search(r"right in (\d+)%", predicted.stdout + predicted.stderr)[1]) > 85, predicted.stdout
    assert "predicts with  release 1" in run("status", "--state", site.folder / fans[0]).stdout
