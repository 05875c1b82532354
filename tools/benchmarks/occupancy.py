"""F1 on windows of an office's unchanged sensor logs: federated, beside pooled training in plain PyTorch.

python -m benchmarks.occupancy FOLDER

The folder has datatraining.txt, datatest.txt and datatest2.txt of "Occupancy Detection" (Candanedo and Feldheim, 2016),
from the UCI Machine Learning Repository. The pooled side reads them with pandas, and scikit-learn scores both.
"""

import argparse
import runpy
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.metrics import f1_score

from edge_sdk.arrays import Array
from edge_sdk.device.data import ExampleFile
from edge_sdk.prediction import load_model
from edge_tools.emulator import partition, simulate

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "sensor_log.py"))
SENSORS, MINUTES = EXAMPLE["SENSORS"], EXAMPLE["MINUTES"]
TESTS = ("datatest.txt", "datatest2.txt")
SEEDS, DEVICES, EPOCHS = range(3), 10, 10


def windows(log: pd.DataFrame, training: pd.DataFrame) -> tuple[torch.Tensor, Array]:
    """These logs have no gaps."""
    scaled = (log[SENSORS] - training[SENSORS].mean()) / training[SENSORS].std()
    x = np.lib.stride_tricks.sliding_window_view(scaled.to_numpy(np.float32), MINUTES, axis=0)
    return torch.tensor(x.reshape(len(x), -1)), log["Occupancy"].to_numpy()[MINUTES - 1 :]


def pooled(training: pd.DataFrame, tests: list[pd.DataFrame], seed: int) -> list[Array]:
    torch.manual_seed(seed)
    x, y = windows(training, training)
    model = torch.nn.Linear(x.shape[1], 2)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.02)
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(x)).split(32):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(x[batch]), torch.tensor(y)[batch]).backward()
            optimizer.step()
    return [model(windows(test, training)[0]).argmax(1).numpy() for test in tests]


def federated(folder: Path, statistics: dict[str, Any], scheme: str, seed: int) -> list[Array]:
    plan = EXAMPLE["occupancy_plan"](statistics, seed)
    examples = ExampleFile(folder / "datatraining.txt", once=True).examples(plan)
    with closing(simulate(plan, partition(examples, DEVICES, scheme, seed=seed), seed=seed, workers=1)) as run:
        list(run)
    model = load_model(run.trained_plan())
    return [np.array([int(answer.label) for answer in model.answer(folder / name)[MINUTES - 1 :]]) for name in TESTS]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    training, *tests = (pd.read_csv(folder / name) for name in ("datatraining.txt", *TESTS))
    statistics = {
        "numbers": {name: {"mean": training[name].mean(), "deviation": training[name].std()} for name in SENSORS},
        "categories": {"Occupancy": {"values": training["Occupancy"].value_counts().to_dict()}},
    }
    truths = [windows(test, training)[1] for test in tests]
    runs = {"pooled, in PyTorch": [pooled(training, tests, seed) for seed in SEEDS]}
    for scheme in ("iid", "dirichlet:0.5"):
        runs[f"{DEVICES} devices, {scheme}"] = [federated(folder, statistics, scheme, seed) for seed in SEEDS]
    print(f"{'F1 for each seed':<28}", *(f"{name:<22}" for name in TESTS))
    for title, seeds in runs.items():
        scores = [[f1_score(truth, found[index]) for found in seeds] for index, truth in enumerate(truths)]
        print(f"{title:<28}", *(" ".join(f"{score:.4f}" for score in each).ljust(22) for each in scores))


if __name__ == "__main__":
    main()
