"""Cameras learn to sort photos that each has in a folder for each class.

python examples/images.py sorter.plan cardboard glass metal plastic
edgefed serve sorter.plan --state server --cohort 3
edgefed join "$(edgefed invite --state server)" --state camera --data photos    # photos/glass/0001.jpg, ...
edgefed release --state server                                                  # when training is finished
edgefed predict --state camera new/
"""

import sys
from collections.abc import Sequence

import torch
from torch import nn

from edge_sdk.export import export_plan
from edge_sdk.features import Images
from edge_sdk.plan import Plan


def sorter_plan(classes: Sequence[str]) -> Plan:
    torch.manual_seed(0)
    features = Images(classes, size=64, flip=True, crop=0.8, jitter=0.2)
    layers: list[nn.Module] = []
    for inputs, outputs in ((3, 16), (16, 32), (32, 64)):
        layers += [nn.Conv2d(inputs, outputs, 3, stride=2, padding=1), nn.GroupNorm(4, outputs), nn.ReLU()]
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(4 * 64, len(classes)))
    return export_plan(
        model,
        name="sorter",
        features=features,
        loss=nn.functional.cross_entropy,
        optimizer=torch.optim.SGD(model.parameters(), lr=0.05),
        batch_size=16,
        max_examples=256,
    )


if __name__ == "__main__":
    if len(sys.argv) < 4:
        sys.exit(__doc__)
    sorter_plan(sys.argv[2:]).save(sys.argv[1])
