"""Fans learn together to tell their faults from their vibration, and no recording leaves its device.

    python examples/sensor.py plan fan.plan             # once, on a machine with torch
    edgefed serve fan.plan --state server --cohort 3
    python examples/sensor.py record fan1 &             # on each device, beside its service
    edgefed join "$(edgefed invite --state server)" --state fan1
    edgefed release --state server                      # when training is finished
    python examples/sensor.py predict fan1

The signal is made up, so that this runs anywhere. For a real fan, replace `Fan.measure` with a read of your
accelerometer, and take the label from whatever knows it, such as a maintenance record.
"""

import argparse
import time
import zlib

import numpy as np

import edge_sdk
from edge_sdk.arrays import Array

STATES = ("fine", "unbalanced", "worn bearing")
SAMPLES = 64


class Fan:
    """Each fan has a speed and a mounting of its own."""

    def __init__(self, name: str) -> None:
        own = np.random.default_rng(zlib.crc32(name.encode()))
        self._turns, self._gain = own.uniform(3, 6), own.uniform(0.8, 1.2)
        self._rng = np.random.default_rng()

    def measure(self, count: int) -> tuple[Array, Array]:
        """Windows of shape (1, SAMPLES), and the fan's state during each."""
        states = self._rng.integers(len(STATES), size=count)
        angle = 2 * np.pi * (self._turns * np.arange(SAMPLES) / SAMPLES + self._rng.random((count, 1)))
        wobble = np.where(states == 1, 1.5, 0.5)[:, None] * np.sin(angle)
        rattle = np.where(states == 2, 0.8, 0.0)[:, None] * np.sin(4.3 * angle)
        signal = self._gain * (wobble + rattle) + self._rng.normal(0, 0.2, angle.shape)
        return signal[:, None].astype(np.float32), states


def plan(path: str) -> None:
    import torch
    from torch import nn

    from edge_sdk.export import export_plan

    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Conv1d(1, 16, 9), nn.ReLU(), nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(16, len(STATES))
    )
    export_plan(
        model,
        name="fan",
        example=Fan("example").measure(16),
        loss=nn.functional.cross_entropy,
        optimizer=torch.optim.SGD(model.parameters(), lr=0.3),
        batch_size=16,
        rounds=15,
        max_examples=256,
    ).save(path)


def record(state: str) -> None:
    """Append for ever. The store drops what is old, and keeps nothing once the owner has opted out."""
    fan, store = Fan(state), edge_sdk.ExampleStore(state, max_age_days=14, max_bytes=5_000_000)
    while True:
        store.append(*fan.measure(200))
        time.sleep(1)


def predict(state: str) -> None:
    predictor = edge_sdk.Predictor(state)
    predictor.update()
    windows, states = Fan(state).measure(200)
    guesses = predictor.predict(windows).argmax(1)
    print(f"right in {np.mean(guesses == states):.0%} of 200 new windows; the last says: {STATES[guesses[-1]]}")


if __name__ == "__main__":
    steps = {step.__name__: step for step in (plan, record, predict)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("step", choices=steps)
    parser.add_argument("path", help="the plan's file, or the device's state folder")
    options = parser.parse_args()
    steps[options.step](options.path)
