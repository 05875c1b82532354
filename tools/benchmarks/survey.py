"""Statistics beside pandas' on the pooled data: exactly, under noise, and the memory and time that a device takes."""

import argparse
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd

from edge_sdk.device.data import as_source
from edge_sdk.plan.survey import SurveyColumn
from edge_server.rounds.survey.plan import SurveyRequest
from edge_tools.statistics.files import survey_sources

ROWS, DEVICES = 100_000, 20
NOISED_DEVICES = 2000
FILE_ROWS = (200_000, 2_000_000)
MEASURED = """
import re, time
from edge_tools.cli import main
main()
peak = int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
print(f"{time.process_time():.1f} s of CPU, peak {peak / 1024:.0f} MiB")
"""


def awkward_columns(rng):
    normal = rng.normal(size=ROWS)
    return {
        "around 1e-6": 1e-6 * (1 + normal / 10),
        "up to 1e9": 1e9 * rng.random(ROWS),
        "from 1e-6 to 1e9, both signs": 10 ** rng.uniform(-6, 9, ROWS) * rng.choice([-1, 1], ROWS),
        "negative": -rng.exponential(50, ROWS),
        "constant": np.full(ROWS, 0.25),
        "tied": rng.choice([0, 1 / 3, 2.5, 7], ROWS, p=[0.6, 0.2, 0.19, 0.01]),
        "Cauchy": rng.standard_cauchy(ROWS),
        "1e9 give or take 0.001": 1e9 + 1e-3 * normal,
        "sorted across devices": 5 + np.sort(normal),
    }


def rank_error(values, quantiles):
    return max(
        max(np.mean(values < value) - float(share), float(share) - np.mean(values <= value), 0)
        for share, value in quantiles.items()
    )


def exact(rng):
    frame = pd.DataFrame(awkward_columns(rng))
    owners = np.sort(rng.choice(DEVICES, ROWS, p=rng.dirichlet(np.full(DEVICES, 0.5))))
    sources = [as_source(part) for _, part in frame.groupby(owners)]
    result = survey_sources(SurveyRequest(tuple(SurveyColumn(name, "numbers") for name in frame)), sources)
    print(f"{ROWS:,} rows on {len(sources)} uneven devices, in {result['sums']} sums; differences from pandas")
    print(f"{'':<30}{'mean':>10}{'deviation':>11}{'rank':>8}")
    for name, figures in result["numbers"].items():
        column = frame[name]
        mean = abs(figures["mean"] / column.mean() - 1)
        deviation = abs(figures["deviation"] - column.std()) / (column.std() or 1)
        print(f"{name:<30}{mean:>10.0e}{deviation:>11.0e}{rank_error(column, figures['quantiles']):>8.2%}")


def noised(rng):
    sizes = rng.integers(20, 60, NOISED_DEVICES)
    devices = [
        {"age": rng.normal(50, 10, rows), "ill": rng.choice(["no", "yes"], rows, p=[0.8, 0.2])} for rows in sizes
    ]
    ages, ill = (np.concatenate([device[name] for device in devices]) for name in ("age", "ill"))
    print(
        f"\n{NOISED_DEVICES:,} devices: mean {ages.mean():.2f}, deviation {ages.std():.2f}, {np.sum(ill == 'yes')} ill"
    )
    for epsilon, known in ((1.0, ("no", "yes")), (1.0, ()), (4.0, ())):
        columns = SurveyColumn("age", "numbers"), SurveyColumn("ill", "categories", known)
        result = survey_sources(SurveyRequest(columns, epsilon=epsilon), list(map(as_source, devices)))
        age = {key: result["numbers"]["age"][key] for key in ("mean", "deviation", "margins")}
        print(f"epsilon {epsilon:g}, values named: {bool(known)}: {age}, {result['categories']['ill']['values']}")


def large_files(rng, folder):
    print()
    folder.mkdir(parents=True, exist_ok=True)
    for rows in FILE_ROWS:
        path = folder / f"{rows}.csv"
        with path.open("w") as file:
            file.write("x,kind\n")
            for _ in range(rows // 10_000):
                file.writelines(f"{value:.5f},{'ab'[int(value > 0)]}\n" for value in rng.normal(size=10_000))
        asked = ["--data", str(path), "--numbers", "x", "--categories", "kind"]
        lines = subprocess.check_output([sys.executable, "-c", MEASURED, "stats", *asked], text=True).splitlines()
        print(f"{lines[0]}: {lines[-1]}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="a folder for the large files")
    large_files(np.random.default_rng(0), parser.parse_args().work)
    exact(np.random.default_rng(0))
    noised(np.random.default_rng(0))
