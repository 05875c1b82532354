"""How often a device with far more examples than the others is in the sum, and how long rounds then take.

python -m benchmarks.fairness --mnist FOLDER

The server and four devices, with 300, 300, 300 and 19,000 digits, are real processes on loopback.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from benchmarks.digits import digits_plan, read_mnist
from edge_sdk.plan import Plan

EDGEFED = (sys.executable, "-m", "edge_tools")
ROWS = (300, 300, 300, 19_000)
ROUNDS = 10
CASES = {
    "cohort=3": {"cohort": 3},
    "cohort=4": {"cohort": 4},
    "cohort=4 training_deadline=2": {"cohort": 4, "training_deadline": 2},
}


def run(plan: Plan, images: np.ndarray, labels: np.ndarray) -> str:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))

        def start(name: str, *arguments: object) -> subprocess.Popen[bytes]:
            log = stack.enter_context((folder / f"{name}.log").open("wb"))
            command = [*EDGEFED, *map(str, arguments), "--state", str(folder / name)]
            process = stack.enter_context(subprocess.Popen(command, stderr=log))
            stack.callback(process.kill)
            return process

        def ask(name: str, *arguments: str) -> str:
            return subprocess.check_output([*EDGEFED, *arguments, "--state", folder / name], text=True).strip()

        def log_of(name: str) -> str:
            return (folder / f"{name}.log").read_text()

        plan.save(folder / "plan")
        start("server", "serve", folder / "plan", "--port", 0)
        while "listening" not in log_of("server"):
            time.sleep(0.1)
        invite, devices = ask("server", "invite", "--uses", str(len(ROWS))), []
        for number, end in enumerate(np.cumsum(ROWS)):
            rows = slice(end - ROWS[number], end)
            np.savez(data := folder / f"{number}.npz", x=images[rows], y=labels[rows])
            devices.append(start(f"device{number}", "join", invite, "--data", data, "--ignore-conditions"))
        while ": round 1:" not in log_of("server"):
            time.sleep(0.1)
        began = time.monotonic()
        while f": round {ROUNDS}:" not in log_of("server"):
            time.sleep(0.1)
        seconds = (time.monotonic() - began) / (ROUNDS - 1)
        for device in devices:
            device.wait()
        counts = [json.loads(ask(f"device{number}", "status", "--json"))["contributions"] for number in range(4)]
        early = [line for line in log_of("device3").splitlines() if "stopped" in line]
    return f"in {counts} of {ROUNDS} rounds, {seconds:.1f} s a round\n  {early[-1] if early else 'never stopped early'}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--mnist", type=Path, required=True, metavar="FOLDER")
    options = parser.parse_args()
    images, labels = read_mnist(options.mnist)
    plan = digits_plan("mlp", images, labels, rate=0.05)
    for name, settings in CASES.items():
        print(f"{name}: {run(plan.with_settings(rounds=ROUNDS, epochs=20, **settings), images, labels)}", flush=True)


if __name__ == "__main__":
    main()
