"""Four hospitals' raw CSV files, through a real server and four `join`s, to answers for the test rows.

python -m benchmarks.heart FOLDER [--runs N]

FOLDER has the UCI Heart Disease data (Janosi, Steinbrunn, Pfisterer and Detrano; CC BY 4.0), split as in FLamby:
cleveland.csv, hungarian.csv, switzerland.csv, va.csv and test.csv, each with a header that ends in `disease`.
Every run has new starting weights and new draws. Pooled training is scikit-learn's, on the same columns.
"""

import argparse
import io
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from benchmarks.device import Programs, free_port

HOSPITALS = ("cleveland", "hungarian", "switzerland", "va")
NUMBERS = ["age", "sex", "trestbps", "chol", "fbs", "thalach", "exang", "oldpeak"]
CATEGORIES = ["cp", "restecg"]
EXAMPLE = Path(__file__).parents[2] / "examples" / "heart.py"


def federated(data: Path) -> float:
    with tempfile.TemporaryDirectory() as name, Programs(Path(sys.executable), Path(name)) as programs:

        def output(*command: object) -> str:
            return subprocess.check_output(
                list(map(str, command)), cwd=programs.folder, env=programs.variables, text=True
            )

        server = ("--state", "server")
        programs.start("edgefed", "serve", *server, "--port", free_port())
        programs.wait(lambda: "listening" in (programs.folder / "others.log").read_text())
        invites = output("edgefed", "invite", *server, "--devices", 4, "--cohort", 4).splitlines()
        devices = [
            programs.start(
                "edgefed", "join", invite, "--state", name, "--data", data / f"{name}.csv", "--ignore-conditions"
            )
            for invite, name in zip(invites, HOSPITALS, strict=True)
        ]
        programs.wait(lambda: all((programs.folder / name / "enrolment").exists() for name in HOSPITALS))
        columns = "--numbers", ",".join(NUMBERS), "--categories", ",".join([*CATEGORIES, "disease"])
        output("edgefed", "stats", *server, *columns, "--save", "stats.json")
        output(sys.executable, EXAMPLE)
        output("edgefed", "add", "heart.plan", *server)
        programs.wait(lambda: all(device.poll() is not None for device in devices), 900)
        output("edgefed", "release", *server)
        answers = output("edgefed", "predict", "--state", HOSPITALS[0], "--update", data / "test.csv")
    return float((pd.read_csv(io.StringIO(answers))["label"] == pd.read_csv(data / "test.csv")["disease"]).mean())


def pooled(data: Path) -> float:
    train = pd.concat(pd.read_csv(data / f"{name}.csv", na_values="?") for name in HOSPITALS)
    test = pd.read_csv(data / "test.csv", na_values="?")
    columns = make_column_transformer((StandardScaler(), NUMBERS), (OneHotEncoder(), CATEGORIES))
    return float(make_pipeline(columns, LogisticRegression()).fit(train, train["disease"]).score(test, test["disease"]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--runs", type=int, default=5)
    options = parser.parse_args()
    accuracies = []
    for run in range(1, options.runs + 1):
        accuracies.append(federated(options.folder.absolute()))
        print(f"run {run}: {accuracies[-1]:.1%}", flush=True)
    print(f"federated, mean: {statistics.mean(accuracies):.1%}; pooled: {pooled(options.folder):.1%}")


if __name__ == "__main__":
    main()
