"""Buffered against synchronous rounds on the `mixed` fleet: emulated time to the same MNIST accuracy, and who counts.

python -m benchmarks.buffered_speed --mnist FOLDER [--devices N] [--split iid|shards] [--pause SECONDS]

Both schedules try the same server rates, and every other setting has its default. The target is the best accuracy with
which a synchronous run ends. Accuracy is the mean of the last few rounds', so that no lucky round sets or meets it.
"""

import argparse
import dataclasses
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from benchmarks.digits import digits_plan, read_mnist
from edge_sdk.errors import EdgefedError
from edge_tools.emulator import Profile, partition, simulate

RATES = (1.0, 2.0, 3.0, 4.0)
SMOOTHED = 5


@dataclass(frozen=True)
class Ending:
    accuracy: float
    seconds: float
    rounds: int
    updates: list[int]
    """How many of each kind of device are in the model."""
    devices: list[int]

    def __str__(self) -> str:
        return f"{self.accuracy:.2%} after {self.rounds} rounds and {self.seconds:,.0f} s"


def train(arguments: dict[str, Any], target: float = 2.0, seconds: float = np.inf, **settings: Any) -> Ending:
    """Until the run ends, reaches the target, or has used up these emulated seconds."""
    accuracies: list[float] = []
    with closing(simulate(**arguments, **settings)) as run:
        try:
            for report in run:
                accuracies.append(report.test_accuracy or 0.0)
                elapsed = report.started + report.seconds
                if fmean(accuracies[-SMOOTHED:]) >= target or elapsed > seconds:
                    break
        except EdgefedError as error:  # Too high a rate can make the weights infinite.
            print(f"  {error}")
    emulation = run.recorder.emulation
    kinds = emulation.fleet.kinds(np.arange(len(emulation.rows)))
    devices = np.bincount(kinds, minlength=len(emulation.state.fates)).tolist()
    return Ending(
        fmean(accuracies[-SMOOTHED:]), elapsed, len(accuracies), emulation.state.fates[:, 0].tolist(), devices
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mnist", type=Path, required=True, metavar="FOLDER")
    parser.add_argument("--devices", type=int, default=1000)
    parser.add_argument("--split", choices=("iid", "shards"), default="iid")
    parser.add_argument("--network", choices=("mlp", "cnn"), default="mlp")
    parser.add_argument("--rounds", type=int, default=100, help="of a synchronous run")
    parser.add_argument("--rates", type=float, nargs="+", default=RATES, metavar="RATE")
    parser.add_argument("--pause", type=float, help="in place of the fleet's pause between synchronous rounds")
    parser.add_argument("--concurrency", type=int)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    examples, fleet = read_mnist(options.mnist), Profile.load("mixed")
    if options.pause is not None:
        fleet = dataclasses.replace(fleet, pause_seconds=options.pause)
    arguments = {
        "plan": digits_plan(options.network, *examples),
        "devices": partition(examples, options.devices, options.split, seed=options.seed),
        "test": read_mnist(options.mnist, "t10k"),
        "test_every": 1,
        "fleet": fleet,
        "seed": options.seed,
        "masked": False,
        "workers": 1,
    }
    endings = {}
    for rate in options.rates:
        endings[rate] = train(arguments, rounds=options.rounds, server_rate=rate)
        print(f"synchronous, server rate {rate:g}: {endings[rate]}", flush=True)
    best_first = sorted(endings, key=lambda rate: -endings[rate].accuracy)
    synchronous, buffered = endings[best_first[0]], None
    for rate in best_first:  # Each is given up once it cannot win.
        settings = {"schedule": "buffered", "concurrency": options.concurrency, "server_rate": rate, "rounds": 10**6}
        ending = train(arguments, synchronous.accuracy, (buffered or synchronous).seconds, **settings)
        print(f"buffered, server rate {rate:g}: {ending}", flush=True)
        if ending.accuracy >= synchronous.accuracy and not (buffered and buffered.seconds <= ending.seconds):
            buffered = ending
    if not buffered:
        raise SystemExit(f"No buffered run reached {synchronous.accuracy:.2%} in the synchronous run's time")
    share = buffered.seconds / synchronous.seconds
    print(f"\nTo reach {synchronous.accuracy:.2%}, buffered rounds take {share:.2f} of the time")
    print(f"{'Share of':<14}{'GFLOP/s':>8}{'devices':>9}{'synchronous updates':>21}{'buffered updates':>18}")
    for number, kind in enumerate(fleet.kinds):
        counts = (buffered.devices, synchronous.updates, buffered.updates)
        devices, before, now = (count[number] / sum(count) for count in counts)
        print(f"{kind.name:<14}{kind.gflops:>8g}{devices:>9.1%}{before:>21.1%}{now:>18.1%}")


if __name__ == "__main__":
    main()
