"""One SGD step on one thread: edgefed, PyTorch and onnxruntime-training, taking turns in one run. Linux only.

Times are CPU time, which equals elapsed time on an idle machine and stays comparable on a busy one.

python tools/benchmarks/training.py --mnist FOLDER --peer PYTHON [--models NAME ...] [--batch-scale F] [--passes N]
"""

import argparse
import copy
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode
from training_cases import HELD_OUT, TUNED, Case, load_case

from edge_sdk.export import export_plan
from edge_sdk.export.ir.arithmetic import matmul
from edge_sdk.export.ir.emit import to_onnx
from edge_sdk.export.ir.graph import placeholder
from edge_sdk.training.runner import OnnxRunner

RATE = 0.05
OURS, PYTORCH, UNPADDED, PEER = "edgefed", "PyTorch", "PyTorch unpadded", "onnxruntime-training"
Objective = Callable[[nn.Module, Tensor, Tensor], Tensor]
Pass = Callable[[], dict[str, Any]]


def matrix_peak() -> float:
    """The best FLOP/s that NumPy, PyTorch or onnxruntime reaches on a product of two 1024 × 1024 matrices."""
    a = np.random.default_rng(0).random((1024, 1024), np.float32)
    tensor, matrix = torch.tensor(a), placeholder("a", a.shape)
    graph = OnnxRunner().open(to_onnx({"product": matmul(matrix, matrix)}))
    products = (lambda: a @ a, lambda: tensor @ tensor, lambda: graph({"a": a}))
    return (
        2
        * 1024**3
        / min(min(timeit.repeat(product, timer=time.process_time, number=1, repeat=10)) for product in products)
    )


def batches(case: Case) -> list[tuple[Tensor, Tensor]]:
    return list(zip(case.x.split(case.batch_size), case.y.split(case.batch_size), strict=True))


def operations(case: Case, objective: Objective) -> float:
    """A step's mean FLOPs in matrix products and convolutions, as PyTorch counts them."""
    sample = batches(case) if case.unpadded else batches(case)[:1]
    model = copy.deepcopy(case.model)
    plain = torch.backends.mkldnn.flags(enabled=False, allow_tf32=None)
    with plain, sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        for batch in sample:
            objective(model, *batch).backward()
    return counter.get_total_flops() / len(sample)


def in_pytorch(case: Case, objective: Objective) -> Pass:
    model = copy.deepcopy(case.model)
    optimizer = torch.optim.SGD(model.parameters(), lr=RATE)

    def run() -> dict[str, Any]:
        seconds, losses = [], []
        for batch in batches(case):
            start = time.process_time()
            optimizer.zero_grad()
            loss = objective(model, *batch)
            loss.backward()
            optimizer.step()
            seconds.append(time.process_time() - start)
            losses.append(loss.item())
        return {"seconds": seconds, "losses": losses}

    return run


@contextmanager
def in_worker(python: str, folder: Path, engine: str) -> Iterator[Pass]:
    command = [python, str(Path(__file__).with_name("training_worker.py")), str(folder), engine]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as worker:

        def run() -> dict[str, Any]:
            print(file=worker.stdin, flush=True)
            return json.loads(worker.stdout.readline() or '{"error": "the process died"}')

        yield run


def write_files(case: Case, folder: Path) -> float:
    """Everything that the workers read. Returns the seconds that our export took."""
    example = batches(case)[0]
    np.savez(folder / "data.npz", x=case.x.numpy(), y=case.y.numpy())
    optimizer = torch.optim.SGD(case.model.parameters(), lr=RATE)
    common = {"name": "benchmark", "batch_size": case.batch_size}
    start = time.process_time()
    export_plan(case.model, example=example, loss=case.loss, optimizer=optimizer, **common).save(folder / "model.plan")
    seconds = time.process_time() - start
    options = {"loss": "cross_entropy", "learning_rate": RATE, "ignore_index": case.ignore_index, **common}
    (folder / "options.json").write_text(json.dumps(options))
    # The export that onnxruntime-training's documentation prescribes.
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            copy.deepcopy(case.model),
            example[:1],
            folder / "model.onnx",
            input_names=["x"],
            dynamic_axes={"x": {0: "rows"}},
            dynamo=False,
            opset_version=17,
            training=torch.onnx.TrainingMode.TRAINING,
            do_constant_folding=False,
        )
    return seconds


def measure(case: Case, peer: str, passes: int) -> dict[str, Any]:
    def padded(model: nn.Module, x: Tensor, y: Tensor) -> Tensor:
        return case.loss(model(x), y)

    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        result: dict[str, Any] = {
            "export": write_files(case, folder),
            "flops": operations(case, case.unpadded or padded),
        }
        runs = {PYTORCH: in_pytorch(case, padded)} | (
            {UNPADDED: in_pytorch(case, case.unpadded)} if case.unpadded else {}
        )
        runs[OURS] = stack.enter_context(in_worker(sys.executable, folder, OURS))
        runs[PEER] = stack.enter_context(in_worker(peer, folder, PEER))
        # The first pass warms each up, and shows that all compute the same thing.
        first = {name: run() for name, run in runs.items()}
        if "error" in first[PEER]:
            print(f"{PEER}: {first.pop(PEER)['error']}", file=sys.stderr)
        for name, report in first.items():
            np.testing.assert_allclose(report["losses"][:5], first[PYTORCH]["losses"][:5], rtol=1e-2, err_msg=name)
        reports = [{name: runs[name]() for name in first} for _ in range(passes)]
    result["seconds"] = {
        name: statistics.median(s for turn in reports for s in turn[name]["seconds"]) for name in first
    }
    return result | {"peak": reports[-1][OURS]["peak"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mnist", type=Path, required=True, help="a folder with MNIST's t10k-*.gz files")
    parser.add_argument("--peer", required=True, help="the python of an environment with onnxruntime-training")
    parser.add_argument("--models", nargs="+", choices=(*TUNED, *HELD_OUT, "mobilenet"), default=TUNED)
    parser.add_argument("--batch-scale", type=float, default=1.0, help="multiplies each model's batch size")
    parser.add_argument("--passes", type=int, default=5, help="turns of 32 steps that each engine takes")
    arguments = parser.parse_args()
    os.environ.update(OPENBLAS_NUM_THREADS="1", PYTHONPATH=str(Path(__file__).resolve().parents[2]))
    torch.set_num_threads(1)
    threadpool_limits(1)
    peak = matrix_peak()
    print(f"Matrix-product peak: {peak / 1e9:.0f} GFLOP/s. Median ms a step, share of that peak, and our speed-up.\n")
    print(f"| Model | Batch | {OURS} | {PYTORCH} | {UNPADDED} | {PEER} | Export, s | Peak MiB |\n" + "|---" * 8 + "|")
    gains = []
    for name in arguments.models:
        case = load_case(name, arguments.mnist, arguments.batch_scale)
        result = measure(case, arguments.peer, arguments.passes)
        seconds, cells = result["seconds"], dict.fromkeys((OURS, PYTORCH, UNPADDED, PEER), "-")
        for engine, taken in seconds.items():
            gain = "" if engine == OURS else f" {taken / seconds[OURS]:.2f}×"
            cells[engine] = f"{taken * 1e3:.3g} ({result['flops'] / taken / peak:.0%}){gain}"
        gains += [seconds[PEER] / seconds[OURS]] if PEER in seconds else []
        row = [name, case.batch_size, *cells.values(), f"{result['export']:.1f}", f"{result['peak']:.0f}"]
        print("".join(f"| {cell} " for cell in row) + "|", flush=True)
    if gains:
        print(f"\nGeometric mean over {PEER}, on {len(gains)} models: {statistics.geometric_mean(gains):.2f}×")


if __name__ == "__main__":
    main()
