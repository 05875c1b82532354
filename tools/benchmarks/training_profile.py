"""Where a plan's training step spends its time, by operator and shape, from onnxruntime's profiler.

python tools/benchmarks/training_profile.py MODEL --mnist FOLDER [--top N]
"""

import argparse
import json
import tempfile
from collections import Counter
from pathlib import Path
from unittest import mock

import torch
from training_cases import BATCHES, load_case

from edge_sdk import Trainer
from edge_sdk.export import export_plan
from edge_sdk.training import runner


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--mnist", type=Path, required=True)
    parser.add_argument("--top", type=int, default=20)
    arguments = parser.parse_args()
    case = load_case(arguments.model, arguments.mnist, 1)
    size, optimizer = case.batch_size, torch.optim.SGD(case.model.parameters(), lr=0.05)
    example = (case.x[:size], case.y[:size])
    plan = export_plan(
        case.model, name="profile", example=example, loss=case.loss, optimizer=optimizer, batch_size=size
    )
    with tempfile.TemporaryDirectory() as folder:
        options = runner.session_options(1)
        options.enable_profiling, options.profile_file_prefix = True, f"{folder}/profile"
        with mock.patch.object(runner, "session_options", lambda threads: options):
            Trainer(plan).fit((case.x, case.y), range(len(case.x)))
        events = [e for file in Path(folder).iterdir() for e in json.loads(file.read_text()) if e["cat"] == "Node"]
    for detailed in (False, True):
        times, counts = Counter(), Counter()
        for event in events:
            shapes = [next(iter(entry.values())) for entry in event["args"]["input_type_shape"]]
            key = event["args"]["op_name"] + (f" {shapes!s:.70}" if detailed else "")
            times[key] += event["dur"] / BATCHES
            counts[key] += 1 / BATCHES
        print(f"{times.total():8.0f} µs in {counts.total():.0f} operators, with the profiler's own overhead")
        for key, taken in times.most_common(arguments.top):
            print(f"{taken:8.0f} µs {counts[key]:5.0f} × {key}")


if __name__ == "__main__":
    main()
