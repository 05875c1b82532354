"""Seeded runs whose weights and byte counts are pinned. `python -m tests.pinned.runs` writes them anew.

Every device takes part in every round, so the results do not depend on who is selected.
"""

from pathlib import Path

import numpy as np

from edge_sdk.plan import Plan
from edge_tools.emulator import simulate
from tests import toy

FOLDER = Path(__file__).parent
RUNS = {
    "default": {},
    "compressed": {"upload_bits": 10, "cohort": 4},
    "noised": {"epsilon": 8},
    "robust": {"combine": "robust", "aggregation": "plain", "cohort": 5},
    "robust groups": {"combine": "robust", "cohort": 9, "groups": 3},
    "fragments": {"aggregation": "fragments", "shufflers": ["one", "two"], "server_optimizer": "adam"},
    "cross-silo": {"members": ["north", "south", "east"], "server_optimizer": "momentum"},
}


def results(name, **options):
    """The last round's weights, and each round's bytes up and down for one device."""
    plan = Plan.load(FOLDER / "toy.plan").with_settings(rounds=4, **RUNS[name])
    devices = [toy.examples(8 + 5 * seed, seed) for seed in range(plan.settings.rounds.cohort)]
    reports = list(simulate(plan, devices, seed=7, **{"workers": 1} | options))
    weights = np.concatenate([value.reshape(-1) for value in reports[-1].weights.values()])
    return weights, np.array([(report.upload_bytes, report.download_bytes) for report in reports])


if __name__ == "__main__":
    pinned = {}
    for name in RUNS:
        pinned[f"{name}: weights"], pinned[f"{name}: bytes"] = results(name)
    np.savez_compressed(FOLDER / "results.npz", **pinned)
