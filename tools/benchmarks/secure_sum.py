"""The secure round with no training: beside Flower's SecAgg+, or at growing sizes.

    python -m benchmarks.secure_sum flower PEERS_FOLDER
    python -m benchmarks.secure_sum scale [DEVICES ...]

Server and devices run in one process on one thread, through the tests' in-memory network, which encodes every message.
"""

import argparse
import resource
import statistics
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

from benchmarks import peers
from edge_sdk.aggregate.path import UpdatePath
from edge_sdk.threads import single_threaded
from edge_server.rounds import Close
from tests.parties import Federation, bare_plan, update

DEVICES, PARAMETERS, REPEATS = 20, 1_400_000, 5
FLOWER_SHARES = (11, DEVICES - 1)  # A sparse graph, and nearly as many neighbours as ours.
SCALE_PARAMETERS, SCALE_DROPOUTS = 20_000, 0.1


def beside_flower(folder: Path, shares: int) -> None:
    python = peers.environment(folder / "flower", *peers.FLOWER)
    command = [
        python,
        Path(__file__).with_name("secure_sum_flower.py"),
        *map(str, (DEVICES, PARAMETERS, shares)),
    ]
    deltas = np.random.default_rng(0).standard_normal((DEVICES, PARAMETERS), np.float32) / 100
    rounds: dict[str, list[list[float]]] = {"Flower": [], "edgefed": []}
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=peers.variables(python), **pipes) as flower:
        assert flower.stdin and flower.stdout
        for _ in range(REPEATS):
            print(file=flower.stdin, flush=True)
            rounds["Flower"].append([float(figure) for figure in flower.stdout.readline().split()])
            federation = Federation(bare_plan(PARAMETERS, cohort=DEVICES, clip_norm=18))
            start = time.perf_counter()
            report = federation.round([update(delta) for delta in deltas]).report
            seconds, wanted = time.perf_counter() - start, deltas.mean(axis=0)
            error = float(np.linalg.norm(federation.weights - wanted) / np.linalg.norm(wanted))
            rounds["edgefed"].append([seconds, report.upload_bytes, error])
    medians = {name: [statistics.median(column) for column in zip(*rows, strict=True)] for name, rows in rounds.items()}
    for name, (seconds, sent, error) in medians.items():
        print(
            f"{name:8} {seconds:5.2f} s a round, {sent / PARAMETERS:.2f} bytes a parameter, relative error {error:.1e}"
        )
    print(f"edgefed takes {medians['edgefed'][0] / medians['Flower'][0]:.2f} of Flower's time with {shares} shares")


def at_scale(devices: int) -> str:
    """One round in which a tenth of the devices share their keys and never upload, the costliest way to drop out."""
    # A clip norm that suits the updates, or the first attempt would only find their scale.
    federation = Federation(bare_plan(SCALE_PARAMETERS, cohort=devices, clip_norm=SCALE_PARAMETERS**0.5))
    rng, dropouts = np.random.default_rng(0), int(SCALE_DROPOUTS * devices)
    expected, opened, server = np.zeros(SCALE_PARAMETERS, np.int64), [], {"handle": 0.0, "close": 0.0}
    encode, decode = UpdatePath.encode, UpdatePath.decode

    def adding(path: UpdatePath, given: Any, stream: Any) -> Any:
        vector = encode(path, given, stream)
        np.add(expected, vector.signed()[1] * (given.examples == 1), out=expected)
        return vector

    def noting(path: UpdatePath, total: Any, *rest: Any) -> Any:
        opened.append(total.signed()[1])
        return decode(path, total, *rest)

    def timed(name: str, method: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            start = time.process_time()
            result = method(*arguments)
            server[name] += time.process_time() - start
            return result

        return call

    federation.coordinator.handle = timed("handle", federation.coordinator.handle)
    # Dropouts are told apart by their number of examples.
    updates = [lambda _, n=n: update(rng.standard_normal(SCALE_PARAMETERS), 1 + (n < dropouts)) for n in range(devices)]
    start = time.process_time()
    with (
        patch.multiple(UpdatePath, encode=adding, decode=noting),
        patch.object(Close, "open", timed("close", Close.open)),
    ):
        report = federation.round(updates, stop_after=dict.fromkeys(range(dropouts), 2)).report
    each = (time.process_time() - start - sum(server.values())) / devices
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    exact = "yes" if np.array_equal(opened[0], expected) else "NO"
    return (
        f"| {devices:,} | {report.contributors:,} | {exact} | {server['handle']:.2f} s | {server['close']:.2f} s "
        f"| {1000 * each:.0f} ms | {report.upload_bytes - 2 * SCALE_PARAMETERS:,} | {peak:.0f} MiB |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("job", choices=["flower", "scale"])
    parser.add_argument("arguments", nargs="*")
    options = parser.parse_args()
    with single_threaded():
        if options.job == "flower":
            for shares in FLOWER_SHARES:
                beside_flower(Path(*options.arguments), shares)
            return
        print("| Devices | Summed | Exact | Server: messages | Server: unmasking | A device | Protocol bytes | Peak |")
        for devices in map(int, options.arguments or (50, 500, 5000)):
            with ProcessPoolExecutor(1) as fresh:
                print(fresh.submit(at_scale, devices).result(), flush=True)


if __name__ == "__main__":
    main()
