"""Three real devices, never two running at once, train MNIST under the buffered schedule.

python -m benchmarks.buffered_turns --mnist FOLDER [--rounds N] [--sorted]

The server and each `edgefed join --once` are processes on loopback, and each device holds a third of the images.
It fails unless the last checkpoint is right on 95% of the test images.
"""

import argparse
import itertools
import json
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np

from benchmarks.digits import digits_plan, read_mnist
from edge_sdk import Trainer
from edge_server.storage import Store

EDGEFED = (sys.executable, "-m", "edge_tools")
DEVICES, TARGET = 3, 0.95


def edgefed(*arguments: object) -> str:
    result = subprocess.run([*EDGEFED, *map(str, arguments)], capture_output=True, text=True)
    if result.returncode not in (0, 3):  # A visit that had nothing to do ends with 3.
        raise SystemExit(result.stderr)
    return result.stdout.strip() or result.stderr.strip()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mnist", type=Path, required=True, metavar="FOLDER")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--sorted", action="store_true", help="give each device its own digits")
    options = parser.parse_args()
    (x, y), test = read_mnist(options.mnist), read_mnist(options.mnist, "t10k")
    plan = digits_plan("mlp", x, y).with_settings(schedule="buffered", cohort=DEVICES, rounds=options.rounds)
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        folder, state = Path(name), Path(name) / "server"
        plan.save(folder / "digits.plan")
        order = np.argsort(y, kind="stable") if options.sorted else np.arange(len(y))
        for number, rows in enumerate(np.array_split(order, DEVICES)):
            np.savez(folder / f"{number}.npz", x=x[rows], y=y[rows])
        command = [*EDGEFED, "serve", str(folder / "digits.plan"), "--state", str(state), "--port", "0"]
        log = stack.enter_context((folder / "log").open("w"))
        server = stack.enter_context(subprocess.Popen(command, stdout=log, stderr=log))
        stack.callback(server.terminate)
        while "listening" not in (folder / "log").read_text() and server.poll() is None:
            time.sleep(0.1)
        invites = edgefed("invite", "--state", state, "--devices", DEVICES).splitlines()
        for visit in itertools.count(1):
            number = (visit - 1) % DEVICES
            own = ("--state", folder / f"device{number}", "--data", folder / f"{number}.npz")
            said = edgefed("join", invites[number], *own, "--once", "--ignore-conditions").splitlines()[-1]
            print(f"visit {visit}, device {number + 1}: {said}", flush=True)
            committed = json.loads(edgefed("status", "--state", state, "--json"))["round"]
            if committed == options.rounds or visit > 10 * options.rounds:
                break
        with closing(Store(state)) as store:
            result = Trainer(plan, weights=store.checkpoint().weights(plan.model)).evaluate(*test)
    accuracy = result.correct / result.count
    print(f"\n{accuracy:.2%} on the test images after {committed} rounds, which took {visit} visits")
    sys.exit(accuracy < TARGET)


if __name__ == "__main__":
    main()
