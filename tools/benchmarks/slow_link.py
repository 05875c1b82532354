"""One round of a large model under default deadlines, with one device on a slow link that keeps being cut.

python -m benchmarks.slow_link [--parameters N] [--kbits RATE] [--cut SECONDS]

The server and four devices are real processes on loopback. Three would be enough for a sum, so the server could go
on without the slow one. It fails unless the first attempt commits with all four.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import torch

from benchmarks.link import Link
from edge_sdk.export import export_plan
from edge_sdk.plan import Plan

EDGEFED = (sys.executable, "-m", "edge_tools")
DEVICES, FEATURES, CLASSES = 4, 989, 10


def examples(seed: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(seed)
    return rng.normal(size=(32, FEATURES)).astype(np.float32), rng.integers(CLASSES, size=32)


def wide_plan(parameters: int) -> Plan:
    hidden = parameters // (FEATURES + 1 + CLASSES)
    model = torch.nn.Sequential(torch.nn.Linear(FEATURES, hidden), torch.nn.ReLU(), torch.nn.Linear(hidden, CLASSES))
    optimizer, loss = torch.optim.SGD(model.parameters(), lr=0.01), torch.nn.functional.cross_entropy
    plan = export_plan(model, name="wide", example=examples(0), loss=loss, optimizer=optimizer, batch_size=16)
    # The longer window only lets the slow device fetch its graphs before the round begins.
    return plan.with_settings(cohort=DEVICES, rounds=1, selection_window=120)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--parameters", type=int, default=5_000_000)
    parser.add_argument("--kbits", type=float, default=256, help="the slow link's rate each way, in kbit/s")
    parser.add_argument("--cut", type=float, default=20, help="the seconds between two cuts")
    options = parser.parse_args()
    plan, rate = wide_plan(options.parameters), options.kbits * 125
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))

        def start(*arguments: object) -> subprocess.Popen[str]:
            process = subprocess.Popen([*EDGEFED, *map(str, arguments)], stderr=subprocess.PIPE, text=True)
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        def ask(*arguments: str) -> str:
            return subprocess.check_output([*EDGEFED, *arguments, "--state", folder / "server"], text=True).strip()

        plan.save(folder / "plan")
        server = start("serve", folder / "plan", "--state", folder / "server", "--port", 0)
        next(line for line in server.stderr or () if "listening" in line)
        invites = [ask("invite") for _ in range(DEVICES)]
        link = stack.enter_context(Link(invites[0], up=rate, down=rate))
        link.cut_every(options.cut)
        devices = []
        for number, invite in enumerate([link.invite, *invites[1:]]):
            x, y = examples(number)
            np.savez(data := folder / f"{number}.npz", x=x, y=y)
            state = folder / f"device{number}"
            devices.append(start("join", invite, "--state", state, "--data", data, "--ignore-conditions", "--once"))
        for device in devices:
            print(device.communicate()[1].splitlines()[-1])
        report = json.loads(ask("status", "--json"))["last_round"]
    if any(device.returncode for device in devices):
        return 1
    needed = report["download_bytes"] + report["upload_bytes"]
    print(f"{plan.model.size('shared'):,} parameters at {options.kbits:g} kbit/s, cut every {options.cut:g} s")
    print(f"committed with {report['contributors']} of {DEVICES} devices after {report['seconds']:.0f} s")
    print(f"its {needed / 1e6:.2f} MB alone take {needed / rate:.0f} s at that rate")
    print(f"the link carried {sum(link.carried.values()) / 1e6:.2f} MB, and was cut {link.cuts} times")
    return 0


if __name__ == "__main__":
    sys.exit(main())
