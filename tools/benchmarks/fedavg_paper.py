"""The MNIST comparison of McMahan et al. (2017) through the default private path: rounds to 97% test accuracy.

python -m benchmarks.fedavg_paper --mnist FOLDER [--skip-masks] [--workers N]
"""

import argparse
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import numpy as np

from benchmarks.digits import digits_plan, read_mnist
from edge_sdk.arrays import Array
from edge_sdk.training import Trainer
from edge_tools.emulator import partition, simulate

TARGET = 0.97
DEVICES = 100
FEDSGD_RATES = (1.0, 0.7, 0.5, 1.4)
FEDAVG_RATES = (0.2, 0.3, 0.4)
PAPER = {"FedSGD, IID": 1474, "FedAvg, IID": 87, "FedAvg, two shards": 664}


class Reached:
    """A test that gives 1 at the target and 0 below it. The rows that failed last go first, so a 0 comes quickly."""

    def __init__(self, x: Array, y: Array) -> None:
        self.x, self.y, self.wrong = x, y, np.zeros(len(y), bool)

    def __call__(self, trainer: Trainer) -> float:
        errors, allowed = 0, round((1 - TARGET) * len(self.y))
        for rows in np.array_split(np.argsort(~self.wrong, kind="stable"), 20):
            self.wrong[rows] = trainer.predict(self.x[rows]).argmax(axis=1) != self.y[rows]
            errors += np.count_nonzero(self.wrong[rows])
            if errors > allowed:
                return 0.0
        return 1.0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mnist", type=Path, required=True, metavar="FOLDER")
    parser.add_argument("--skip-masks", action="store_true", help="faster, with the same weights")
    parser.add_argument("--workers", type=int)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--fedsgd-rates", type=float, nargs="+", default=FEDSGD_RATES, metavar="RATE")
    options = parser.parse_args()
    train, test = read_mnist(options.mnist), read_mnist(options.mnist, "t10k")
    fedavg = digits_plan("mlp", *train)
    # One batch holds all of a device's examples, so a gradient is a single step.
    fedsgd = digits_plan("mlp", *train, batch_size=len(train[0]) // DEVICES).with_settings(algorithm="fedsgd")

    def best(title: str, rates: Sequence[float], reached: int | None = None, epochs: int = 1) -> int | None:
        """The fewest rounds over the rates. A rate is given up once it cannot win."""
        for rate in rates:
            limit = reached or (2000 if "FedSGD" in title else PAPER[title])
            run = simulate(
                fedsgd if "FedSGD" in title else fedavg,
                partition(train, DEVICES, "shards" if "shards" in title else "iid", seed=options.seed),
                test=Reached(*test),
                test_every=1,
                seed=options.seed,
                masked=not options.skip_masks,
                workers=options.workers,
                learning_rate=rate,
                rounds=limit,
                epochs=epochs,
            )
            with closing(run):
                first = next((report.round for report in run if report.test_accuracy), None)
            accuracy = Trainer(run.trained_plan()).evaluate(*test).correct / len(test[1])
            print(f"  {title}, rate {rate:g}: {accuracy:.2%} in round {len(run.history)}", flush=True)
            reached = first or reached
        return reached

    print(f"Rounds to {TARGET:.0%}, with {DEVICES} devices and 10 a round")
    default = best("FedAvg, IID", [0.1])
    results = {
        "FedAvg, IID": best("FedAvg, IID", FEDAVG_RATES, default),
        "FedAvg, two shards": best("FedAvg, two shards", [0.1]),
        "FedSGD, IID": best("FedSGD, IID", options.fedsgd_rates),
    }
    longer = best("FedAvg, IID, five epochs", [0.1], PAPER["FedAvg, IID"], epochs=5)
    print(f"\nEvery default, rate 0.1: first at {TARGET:.0%} in round {default}")
    for title, rounds in results.items():
        print(f"{title}: {rounds} rounds; the paper has {PAPER[title]}")
    if (slow := results["FedSGD, IID"]) and (quick := results["FedAvg, IID"]) and default and longer:
        print(f"FedAvg needs {slow / quick:.1f}x fewer rounds than FedSGD, or {slow / default:.1f}x at rate 0.1")
        print(f"With five epochs at rate 0.1 it needs {longer} rounds, or {slow / longer:.1f}x fewer")


if __name__ == "__main__":
    main()
