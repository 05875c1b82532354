"""Offices learn to tell from their sensors' logs whether somebody is in the room.

edgefed stats --data LOG... --numbers Temperature,Humidity,Light,CO2 --categories Occupancy --save stats.json
python examples/sensor_log.py occupancy.plan stats.json
edgefed simulate occupancy.plan --data datatraining.txt --devices 10 --test datatest.txt --save trained.plan
edgefed predict --model trained.plan datatest2.txt

The files are those of "Occupancy Detection" by Candanedo and Feldheim, from the UCI Machine Learning Repository.
"""

import sys

import torch
from torch import nn

from edge_sdk.export import export_plan
from edge_sdk.features import Windows
from edge_sdk.features.statistics import GivenStatistics
from edge_sdk.plan import Plan

SENSORS = ["Temperature", "Humidity", "Light", "CO2"]
MINUTES = 10


def occupancy_plan(statistics: GivenStatistics, seed: int = 0) -> Plan:
    torch.manual_seed(seed)
    features = Windows(
        time="date", interval=60, length=MINUTES, numbers=SENSORS, label="Occupancy", statistics=statistics
    )
    model = nn.Sequential(nn.Flatten(), nn.Linear(features.width, features.outputs))
    return export_plan(
        model,
        name="occupancy",
        features=features,
        loss=nn.functional.cross_entropy,
        optimizer=torch.optim.SGD(model.parameters(), lr=0.02),
        batch_size=32,
        rounds=40,
        metrics=["f1"],
    )


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    occupancy_plan(sys.argv[2]).save(sys.argv[1])
