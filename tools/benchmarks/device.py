"""What a round costs one device, beside Flower: CPU time, memory and install size. Linux only, all on loopback.

python -m benchmarks.device --mnist FOLDER --peers FOLDER [--passes N] [--no-supernode]

The job is the 784-200-200-10 MLP on 600 examples, one epoch at batch 10. edgefed runs as installed, with TLS, its
sensors, and the secure sum over ten real devices. Flower runs plain FedAvg without TLS, over ten warm clients or one
SuperNode. The measured device has one core to itself, and everything else shares the others.
"""

import argparse
import os
import shutil
import socket
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from benchmarks import peers
from benchmarks.digits import digits_plan, read_mnist

COHORT, EXAMPLES = 10, 600
WARM_UP, WARM_ROUNDS, COLD_ROUNDS = 3, 30, 3
*OTHER_CORES, DEVICE_CORE = sorted(os.sched_getaffinity(0))
APP = """\
[project]
name = "mlp"
version = "1.0.0"
dependencies = []
[tool.flwr.app]
publisher = "edgefed"
[tool.flwr.app.components]
serverapp = "device_flower:server_app"
clientapp = "device_flower:client_app"
"""


class Programs(ExitStack):
    """Starts programs from one environment, each with a log, and ends them all on leaving."""

    def __init__(self, python: Path, parent: Path) -> None:
        super().__init__()
        self.folder = Path(tempfile.mkdtemp(dir=parent))
        self.log = self.folder / "device.log"
        self.variables = peers.variables(python) | {
            "FLWR_HOME": str(self.folder),
            "BENCHMARK_DATA": str(parent / "0.npz"),
            "BENCHMARK_LOG": str(self.log),
        }
        self.log.touch()

    def start(self, *command: object, measured: bool = False) -> subprocess.Popen[bytes]:
        cores = [DEVICE_CORE] if measured or not OTHER_CORES else OTHER_CORES
        with (self.log if measured else self.folder / "others.log").open("ab") as log:
            process = subprocess.Popen(
                ["taskset", "-c", ",".join(map(str, cores)), *map(str, command)],
                stdout=log,
                stderr=log,
                env=self.variables,
                cwd=self.folder,
                process_group=0,
            )
        self.callback(_end, process)
        return process

    def wait(self, ready: Callable[[], Any], seconds: float = 120) -> Any:
        deadline = time.monotonic() + seconds
        while not (result := ready()):
            if time.monotonic() > deadline:
                raise SystemExit(
                    "timed out:\n" + "\n".join(log.read_text()[-3000:] for log in self.folder.glob("*.log"))
                )
            time.sleep(0.01)
        return result

    def measure(self, pid: int, skip: int, rounds: int, patience: float = 120) -> tuple[float, float]:
        """The CPU seconds a round and the peak MiB of a process with its children."""
        root, peak = psutil.Process(pid), 0.0

        def reached(count: int) -> tuple[int, float] | None:
            nonlocal peak
            done, seconds, memory = self.log.read_text().count("contributed"), 0.0, 0.0
            for process in (root, *root.children(recursive=True)):
                with suppress(psutil.Error, OSError, IndexError):
                    seconds += sum(process.cpu_times()[:4])
                    memory += int(Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024
            peak = max(peak, memory)
            return (done, seconds) if done >= count else None

        first, before = self.wait(lambda: reached(skip), patience)
        last, after = self.wait(lambda: reached(first + rounds), patience)
        return (after - before) / (last - first), peak


def _end(process: subprocess.Popen[bytes]) -> None:
    with suppress(psutil.Error):
        if process.returncode is None:
            for child in psutil.Process(process.pid).children(recursive=True):
                child.kill()
    process.kill()
    process.wait()


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def is_open(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def edgefed(python: Path, folder: Path) -> dict[str, float]:
    with Programs(python, folder) as programs:
        port = free_port()
        programs.start("edgefed", "serve", folder / "mlp.plan", "--state", "server", "--port", port)
        programs.wait(lambda: "listening" in (programs.folder / "others.log").read_text())
        command = ["edgefed", "invite", "--state", programs.folder / "server", "--devices", str(COHORT)]
        invites = subprocess.check_output(command, env=programs.variables, text=True).splitlines()
        joins = [("edgefed", "join", invites[n], "--state", n, "--data", folder / f"{n}.npz") for n in range(COHORT)]
        for join in joins[1:]:
            programs.start(*join, "--ignore-conditions")
        cold = []
        for _ in range(COLD_ROUNDS):
            _, status, usage = os.wait4(programs.start(*joins[0], "--once", measured=True).pid, 0)
            if status:
                raise SystemExit(programs.log.read_text())
            cold.append(usage.ru_utime + usage.ru_stime)
        warm, peak = programs.measure(programs.start(*joins[0], measured=True).pid, COLD_ROUNDS + WARM_UP, WARM_ROUNDS)
        return {"cold": statistics.median(cold), "warm": warm, "peak": peak}


def start_client(python: Path, folder: Path) -> dict[str, float]:
    with Programs(python, folder) as programs:
        port, script = free_port(), shutil.copy(Path(__file__).with_name("device_flower.py"), programs.folder)
        programs.start(python, script, "server", f"127.0.0.1:{port}", COHORT)
        programs.wait(lambda: is_open(port))
        programs.start(python, script, "clients", f"127.0.0.1:{port}", COHORT - 1)
        client = programs.start(python, script, "clients", f"127.0.0.1:{port}", 1, measured=True)
        warm, peak = programs.measure(client.pid, WARM_UP, WARM_ROUNDS)
        return {"warm": warm, "peak": peak}


def supernode(python: Path, folder: Path) -> float:
    with Programs(python, folder) as programs:
        port, app = free_port(), programs.folder / "mlp"
        app.mkdir()
        shutil.copy(Path(__file__).with_name("device_flower.py"), app)
        (app / "pyproject.toml").write_text(APP)
        (programs.folder / "config.toml").write_text(
            f'[superlink]\ndefault = "here"\n[superlink.here]\naddress = "127.0.0.1:{port}"\ninsecure = true\n'
        )
        local = ("--insecure", "--host", "127.0.0.1", "--port")
        programs.start("flower-superlink", *local, port, "--disable-runtime-dependency-installation")
        programs.wait(lambda: is_open(port))
        node = programs.start(
            "flower-supernode", *local, free_port(), "--superlink", f"127.0.0.1:{port}", measured=True
        )
        programs.start("flwr", "run", app, "here")
        return programs.measure(node.pid, 1, COLD_ROUNDS)[0]


def mebibytes(python: Path) -> float:
    return sum(path.lstat().st_size for path in python.parent.parent.rglob("*") if path.is_file()) / 2**20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mnist", type=Path, required=True, help="a folder with MNIST's gzipped IDX files")
    parser.add_argument("--peers", type=Path, required=True, help="a folder for both programs' environments")
    parser.add_argument("--passes", type=int, default=3, help="how often the warm devices take turns")
    parser.add_argument("--no-supernode", action="store_true", help="leave out the slowest part")
    options = parser.parse_args()
    ours = peers.environment(options.peers / "edgefed", str(Path(__file__).parents[2]))
    flower = peers.environment(options.peers / "flower", *peers.FLOWER)
    x, y = read_mnist(options.mnist)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # Every round waits for all ten. Their load on this one machine must not count as the device being in use.
        settings = {"rounds": 10_000, "min_contributors": COHORT, "require_idle": False}
        digits_plan("mlp", x, y).with_settings(**settings).save(folder / "mlp.plan")
        for n in range(COHORT):
            np.savez(folder / f"{n}.npz", x=x[n * EXAMPLES :][:EXAMPLES], y=y[n * EXAMPLES :][:EXAMPLES])
        passes = [(edgefed(ours, folder), start_client(flower, folder)) for _ in range(options.passes)]
        cold = None if options.no_supernode else supernode(flower, folder)

    def median(side: int, figure: str) -> float:
        return statistics.median(both[side][figure] for both in passes)

    print(f"{'':<44}{'edgefed':>9}{'Flower':>9}{'ratio':>7}")
    for title, mine, theirs in (
        ("CPU ms a round, cold, beside a SuperNode", 1000 * median(0, "cold"), 1000 * (cold or np.nan)),
        ("CPU ms a round, warm, beside start_client", 1000 * median(0, "warm"), 1000 * median(1, "warm")),
        ("peak MiB, beside start_client", median(0, "peak"), median(1, "peak")),
        ("install MiB", mebibytes(ours), mebibytes(flower)),
    ):
        print(f"{title:<44}{mine:>9.1f}{theirs:>9.1f}{mine / theirs:>7.2f}")
    print("warm ms in each pass:", ", ".join(f"{1000 * a['warm']:.1f} and {1000 * b['warm']:.1f}" for a, b in passes))


if __name__ == "__main__":
    main()
