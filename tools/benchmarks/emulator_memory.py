"""A million emulated phones with 500 in a round: the memory of the whole process tree in each round.

python -m benchmarks.emulator_memory --mnist FOLDER [--rounds N] [--skip-masks]
"""

import argparse
import json
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

from benchmarks.digits import digits_plan, read_mnist


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mnist", type=Path, required=True, metavar="FOLDER")
    parser.add_argument("--rounds", default="10")
    parser.add_argument("--skip-masks", action="store_true")
    options = parser.parse_args()
    x, y = read_mnist(options.mnist)
    with tempfile.TemporaryDirectory() as folder:
        np.savez(Path(folder) / "train.npz", x=x, y=y)
        digits_plan("mlp", x, y).save(Path(folder) / "mlp.plan")
        arguments = "mlp.plan --data train.npz --devices 1000000 --cohort 500 --examples 50 --imbalance 1 --json"
        arguments += f" --partition dirichlet:0.5 --fleet phones --rounds {options.rounds}"
        arguments += " --skip-masks" * options.skip_masks
        print("edgefed simulate", arguments)
        command = [sys.executable, "-m", "edge_tools", "simulate", *arguments.split()]
        with psutil.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as run:
            samples: list[int] = []

            def watch() -> None:
                """Resident sizes, which count the pages that workers share once for each."""
                with suppress(psutil.Error):
                    while True:
                        samples.append(sum(one.memory_info().rss for one in [run, *run.children(recursive=True)]))
                        time.sleep(0.05)

            threading.Thread(target=watch, daemon=True).start()
            start = time.perf_counter()
            for report in map(json.loads, run.stdout):
                peak, seconds, start = max(samples), time.perf_counter() - start, time.perf_counter()
                samples.clear()
                print(
                    f"round {report['round']}: {report['contributors']} devices, {seconds:.1f} s, {peak >> 20} MiB",
                    flush=True,
                )
            sys.exit(run.wait())


if __name__ == "__main__":
    main()
