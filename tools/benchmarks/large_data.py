"""What much data costs a device that trains on 64 examples a round. Linux only, all on loopback.

python -m benchmarks.large_data WORK_FOLDER [CASE ...] [--scale S]

Each case runs on its made-up data and on a tenth of it, with a real server and three real devices, of which one is
measured. A log or text grows while the device runs. Times are that device's CPU time. The data is removed afterwards.
"""

import argparse
import os
import runpy
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import torch
import torch.nn.functional as F

from benchmarks.device import Programs, free_port
from benchmarks.media import CLOTHES, EXAMPLES, camera_photo
from edge_models import keyboard
from edge_sdk import features
from edge_sdk.export import export_plan
from edge_sdk.plan import Plan

WARM_UP, ROUNDS = 2, 10
SETTINGS = {"max_examples": 64, "holdout": 0.1, "rounds": 10_000, "cohort": 3, "require_idle": False}
SENSORS = ["temperature", "humidity", "light", "co2"]


@dataclass(frozen=True)
class Case:
    """`write` makes `size` units of data at a path that ends in `name`. If it `grows`, a second call adds to them."""

    name: str
    size: int
    unit: str
    plan: Callable[[], Plan]
    write: Callable[[Path, float], None]
    grows: bool = True


def plan_of(model: torch.nn.Module, steps: features.Features, loss: Any = F.cross_entropy) -> Plan:
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    return export_plan(model, name="large", features=steps, loss=loss, optimizer=optimizer, batch_size=16)


def log_plan() -> Plan:
    numbers = {name: {"count": 1000, "missing": 0.0, "mean": 500.0, "deviation": 290.0} for name in SENSORS}
    statistics = {"version": 1, "numbers": numbers}
    windows = features.Windows(
        time="time", interval=1, length=30, numbers=SENSORS, statistics=statistics, forecast=["co2"]
    )
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(windows.width, 1))
    return plan_of(model, windows, F.mse_loss)


def write_log(path: Path, megabytes: float) -> None:
    """A row a second, of 56 bytes."""
    rng = np.random.default_rng(0)
    readings = [",".join(f"{value:08.4f}" for value in row) for row in rng.uniform(0, 999, (10_000, len(SENSORS)))]
    with path.open("a") as file:
        if not file.tell():
            print("time", *SENSORS, sep=",", file=file)
        first = file.tell() // 56
        last = first + int(megabytes * 1e6 / 56)
        for start in range(first, last, len(readings)):
            times = np.datetime64("2026-01-01", "s") + np.arange(start, min(start + len(readings), last))
            file.writelines(f"{time},{row}\n" for time, row in zip(times.astype(str), readings, strict=False))


def text_plan() -> Plan:
    import tokenizers
    import transformers

    tokenizer = tokenizers.ByteLevelBPETokenizer()
    tokenizer.train_from_iterator(_words(), vocab_size=4000, special_tokens=["<|endoftext|>"], show_progress=False)
    text = features.Text(tokenizer, length=32)
    sizes = {"n_embd": 32, "n_layer": 2, "n_head": 2, "n_positions": 32, "bos_token_id": 0, "eos_token_id": 0}
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(vocab_size=text.vocabulary_size, **sizes))
    return plan_of(model, text, lambda output, y: F.cross_entropy(output.logits.flatten(0, 1), y.flatten()))


def write_text(path: Path, megabytes: float) -> None:
    """Lines of 3 to 30 words."""
    words = np.array(_words())
    with path.open("a") as file:
        rng, end = np.random.default_rng(file.tell()), file.tell() + megabytes * 1e6
        lines = [" ".join(rng.choice(words, length)) for length in rng.integers(3, 31, 100)]
        while file.tell() < end:
            opening = " ".join(rng.choice(words, 2))
            file.writelines(f"{opening} {line}.\n" for line in lines)


def _words() -> list[str]:
    return list(keyboard.Vocabulary.from_plan(keyboard.demo_plan()).words[3:])


def photos_plan() -> Plan:
    plan: Plan = runpy.run_path(str(EXAMPLES / "images.py"))["sorter_plan"](CLOTHES)
    return plan


def write_photos(folder: Path, count: float) -> None:
    """Each of a hundred photos has many names, as hard links, so that they fit on a disk. A device cannot tell."""
    photos = [camera_photo(seed) for seed in range(4)]
    paths = [folder / CLOTHES[number % len(CLOTHES)] / f"IMG_{number:05}.JPG" for number in range(round(count))]
    for number, path in enumerate(paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        if number < 100:
            path.write_bytes(photos[number % len(photos)])
        else:
            path.hardlink_to(paths[number % 100])


CASES = {
    "photos": Case("photos", 10_000, "photos", photos_plan, write_photos, grows=False),
    "log": Case("log.csv", 1000, "MB", log_plan, write_log),
    "text": Case("text.txt", 200, "MB", text_plan, write_text),
    "keyboard": Case("text.txt", 200, "MB", keyboard.demo_plan, write_text),
}


@contextmanager
def growing(case: Case, path: Path) -> Iterator[None]:
    def grow() -> None:
        while case.grows and not done.wait(0.5):
            case.write(path, 0.001)

    done, writer = threading.Event(), threading.Thread(target=grow)
    writer.start()
    try:
        yield
    finally:
        done.set()
        writer.join()


def measure(case: Case, plan: Plan, size: float, work: Path) -> dict[str, float]:
    with tempfile.TemporaryDirectory(dir=work) as name, Programs(Path(sys.executable), Path(name)) as programs:
        folder = programs.folder
        large, small = folder / f"large-{case.name}", folder / f"small-{case.name}"
        case.write(large, size)
        case.write(small, case.size / 1000)
        plan.with_settings(**SETTINGS).save(folder / "large.plan")
        programs.start("edgefed", "serve", "large.plan", "--state", "server", "--port", free_port())
        programs.wait(lambda: "listening" in (folder / "others.log").read_text())
        command = ["edgefed", "invite", "--state", str(folder / "server"), "--devices", "3"]
        invites = subprocess.check_output(command, env=programs.variables, text=True).splitlines()
        joins = [("edgefed", "join", invite, "--state", n, "--ignore-conditions") for n, invite in enumerate(invites)]
        for join in joins[1:]:
            programs.start(*join, "--data", small)
        with growing(case, large):
            device = programs.start(*joins[0], "--data", large, measured=True)
            programs.wait(lambda: "contributed" in programs.log.read_text(), 1200)
            first = sum(psutil.Process(device.pid).cpu_times()[:2])
            later, peak = programs.measure(device.pid, WARM_UP, ROUNDS, 1200)
            device.terminate()
            device.wait()
            _, status, usage = os.wait4(programs.start(*joins[0], "--data", large, "--once", measured=True).pid, 0)
        if status:
            raise SystemExit(programs.log.read_text())
        return {"peak": peak, "first": first, "later": later, "restart": usage.ru_utime + usage.ru_stime}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="a folder with room for the data")
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(CASES)} (default: all)")
    parser.add_argument("--scale", type=float, default=1.0, help="a factor on every size")
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    print(f"{'':<26}{'peak MiB':>9}{'first round s':>15}{'later round s':>15}{'ratio':>7}{'after a restart s':>19}")
    for name in options.cases or CASES:
        case = CASES[name]
        plan, size = case.plan(), case.size * options.scale
        results = {share: measure(case, plan, size * share, options.work.absolute()) for share in (0.1, 1)}
        for share, result in results.items():
            title, ratio = f"{name}, {size * share:,g} {case.unit}", result["later"] / results[0.1]["later"]
            times = f"{result['first']:>15.1f}{result['later']:>15.3f}{ratio:>7.2f}{result['restart']:>19.1f}"
            print(f"{title:<26}{result['peak']:>9.1f}{times}", flush=True)


if __name__ == "__main__":
    main()
