"""What a user can read from each stored thing, as JSON.

The release that made a fixture runs these to give the expected results, and the tests run them with today's code.
"""

import io
import json
import tempfile
from collections.abc import Mapping
from contextlib import closing, redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np

from edge_sdk import ExampleStore, Plan, Predictor, Release, Trainer
from edge_sdk.arrays import Array
from edge_server.storage import Store
from edge_tools import cli
from edge_tools.emulator import Summary

Reading = dict[str, Any]


def edgefed(*arguments: object) -> str:
    """What a command prints. It runs in this process, which is quicker."""
    with redirect_stdout(io.StringIO()) as output:
        status = cli.main([str(argument) for argument in arguments])
    if status:
        raise RuntimeError(f"edgefed {arguments[0]} ended with status {status}")
    return output.getvalue().strip()


def listing(command: str, folder: Path, *names: str) -> list[Reading]:
    """The named fields of each line that a command prints as JSON."""
    rows = map(json.loads, edgefed(command, "--state", folder, "--json").splitlines())
    return [{name: row[name] for name in names} for row in rows]


def as_lists(arrays: Mapping[str, Array]) -> Reading:
    return {name: array.tolist() for name, array in arrays.items()}


def read_plan(path: Path, x: Any, y: Any) -> Reading:
    plan = Plan.load(path)
    trainer = Trainer(plan, seed=0)
    reading = {
        "sha256": plan.manifest.sha256.hex(),
        "settings": json.loads(json.dumps(plan.settings.flat())),
        "roles": {tensor.name: tensor.role for tensor in plan.model.tensors},
        "weights": as_lists(trainer.weights()),
        "predictions": trainer.predict(x).tolist(),
        "correct": trainer.evaluate(x, y).correct,
        "loss": trainer.evaluate(x, y).loss,
    }
    losses = [trainer.step(x, y) for _ in range(3)]
    return reading | {"training_losses": losses, "trained_weights": as_lists(trainer.weights())}


def read_release(path: Path, x: Any) -> Reading:
    release = Release.load(path)
    with tempfile.TemporaryDirectory() as folder:
        predictor = Predictor(folder)
        predictor.install(path)
        predictions = predictor.predict(x).tolist()
    return {"round": release.round, "weights": as_lists(release.weights()), "predictions": predictions}


def read_weights(server: Path, round: int) -> Reading:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "weights.npz")
        edgefed("weights", path, "--state", server, "--round", round)
        with np.load(path) as arrays:
            return as_lists(arrays)


def read_optimizer(server: Path, round: int) -> Reading:
    with closing(Store(server)) as store:
        memory = store.checkpoint(round=round).memory
    return as_lists({name: memory[name] for name in ("velocity", "energy", "steps") if name in memory})


def read_server(folder: Path) -> Reading:
    [status] = listing("status", folder, "plan", "round", "rounds", "devices", "epsilon", "totals", "checkpoints")
    return {
        "status": status,
        "publisher": edgefed("publisher", "--state", folder),
        "token": edgefed("token", "--state", folder),
        "weights": {str(round): read_weights(folder, round) for round in status["checkpoints"]},
        "optimizer": read_optimizer(folder, status["round"]),
        "releases": listing("releases", folder, "sequence", "round", "int8", "accuracy", "restores"),
        "invites": listing("invites", folder, "id", "state", "used", "uses"),
        "devices": listing("devices", folder, "id", "invite", "participations", "revoked"),
    }


def read_device(folder: Path, plan: Path, x: Any) -> Reading:
    counts = ("examples", "contributions", "round", "sent_bytes", "received_bytes")
    privacy = ("aggregation", "smallest_sum", "noised_uploads", "epsilon", "epsilon_budget", "delta")
    [status] = listing("status", folder, "plan", "server", "policy", *counts, *privacy)
    reading = {"status": status, "examples": [array.tolist() for array in ExampleStore(folder).read(Plan.load(plan))]}
    if (model := Predictor(folder).model) is None:
        return reading
    predictions = model.predict(x).tolist()
    return reading | {"release": model.release.sequence, "personal": model.personal, "predictions": predictions}


def read_summary(folder: Path) -> Reading:
    summary = Summary.load(folder)
    figures = ("round", "days", "total_upload_bytes", "total_download_bytes", "epsilon", "test_accuracy")
    return {
        "devices": summary.devices,
        "reached": summary.reached,
        "attempts": summary.attempts,
        "rounds": [{name: getattr(point, name) for name in figures} for point in summary.course],
    }
