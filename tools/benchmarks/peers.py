"""Environments of their own for the programs that benchmarks compare."""

import os
import subprocess
import venv
from pathlib import Path

FLOWER = ("flwr==1.42.0", "torch==2.13.0")
QUIET = {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1", "ORT_DISABLE_TELEMETRY": "1"}
"""Keeps every peer from calling home."""


def environment(folder: Path, *requirements: str) -> Path:
    """The Python of a virtual environment in `folder` that has these packages. It is made if it is missing."""
    python = folder.absolute() / "bin" / "python"
    if not python.exists():
        venv.create(folder, with_pip=True, symlinks=True)
    installed = subprocess.run([python, "-m", "pip", "install", "-q", *requirements], capture_output=True, text=True)
    if installed.returncode:
        raise SystemExit(installed.stderr)
    return python


def variables(python: Path) -> dict[str, str]:
    """The environment variables for that Python's programs, each on one thread."""
    threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
    return os.environ | QUIET | threads | {"PATH": f"{python.parent}{os.pathsep}{os.environ['PATH']}", "PYTHONPATH": ""}
