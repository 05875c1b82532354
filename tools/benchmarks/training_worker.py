"""Times `Trainer.step` in a process without torch, on request. `training.py` starts one for each engine.

The folder holds data.npz, and either model.plan or, for onnxruntime-training, model.onnx and options.json.
Each line of input asks for one pass over the batches; each line of output is a JSON report.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np

from edge_sdk import EdgefedError, Plan, Trainer


def peak_mebibytes() -> float:
    """The most resident memory that this process has had. Unlike `getrusage`, it leaves out the parent's."""
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def load(folder: Path, engine: str) -> Plan:
    if engine == "edgefed":
        return Plan.load(folder / "model.plan")
    from edge_sdk.export.from_onnx import plan_from_onnx

    return plan_from_onnx(folder / "model.onnx", **json.loads((folder / "options.json").read_text()))


def main(folder: Path, engine: str) -> None:
    plan = load(folder, engine)
    trainer, size = Trainer(plan, threads=1), plan.model.batch_size
    with np.load(folder / "data.npz") as data:
        x, y = data["x"], data["y"]
    batches = [(x[start : start + size], y[start : start + size]) for start in range(0, len(x), size)]
    for _ in sys.stdin:
        seconds, losses = [], []
        for batch in batches:
            start = time.process_time()
            loss = trainer.step(*batch)
            seconds.append(time.process_time() - start)
            losses.append(loss)
        print(json.dumps({"seconds": seconds, "losses": losses, "peak": peak_mebibytes()}), flush=True)


if __name__ == "__main__":
    try:
        main(Path(sys.argv[1]), sys.argv[2])
    except EdgefedError as error:
        print(json.dumps({"error": str(error)}), flush=True)
        sys.stdin.read()
