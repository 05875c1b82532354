"""Make up three clinics' CSV files and a test file, in the current folder, for the README's example.

python examples/clinics.py
"""

import csv
from pathlib import Path

import numpy as np

CLINICS = {"north": (400, 45), "south": (250, 55), "east": (150, 65), "test": (300, 55)}
"""Each one's number of patients, and their mean age."""


def patient(rng: np.random.Generator, mean_age: float) -> list[object]:
    age, pressure = round(rng.normal(mean_age, 10)), round(rng.normal(130, 15))
    smoker = rng.choice(["never", "former", "daily"], p=[0.5, 0.3, 0.2])
    score = (age - 55) / 10 + (pressure - 130) / 15 + 2 * (smoker == "daily") + rng.normal(0, 0.3)
    is_measured = rng.random() > 0.05
    return [age, pressure if is_measured else "", smoker, "high" if score > 0.5 else "low"]


def main() -> None:
    rng = np.random.default_rng(0)
    for name, (count, mean_age) in CLINICS.items():
        with Path(f"{name}.csv").open("w", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(["age", "pressure", "smoker", "risk"])
            writer.writerows(patient(rng, mean_age) for _ in range(count))


if __name__ == "__main__":
    main()
