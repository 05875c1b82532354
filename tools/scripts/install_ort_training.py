"""Make a virtual environment in which edgefed trains with onnxruntime-training.

    python3 tools/scripts/install_ort_training.py FOLDER

That package takes the import name of onnxruntime, which edgefed depends on, so no extra can install it.
"""

import argparse
import os
import subprocess
import sys
import tomllib
import venv
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[2]
# The same engine as `onnxruntime-training`, without 780 MB of CUDA kernels.
ENGINE = ["onnxruntime-training-cpu==1.19.2", "onnx==1.16.2", "numpy<2"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    if sys.version_info[:2] > (3, 12):
        sys.exit("onnxruntime-training has no build for Python 3.13 or later: run this with Python 3.11 or 3.12")
    if any(folder.glob("**/site-packages/onnxruntime-*.dist-info")):
        sys.exit(f"{folder} holds onnxruntime, which cannot share an environment with onnxruntime-training")
    declared = tomllib.loads((PROJECT / "pyproject.toml").read_text("utf-8"))["project"]["dependencies"]
    others = [requirement for requirement in declared if not requirement.startswith("onnxruntime")]
    python = folder / ("Scripts" if os.name == "nt" else "bin") / "python"
    # On a second run, pip would warn that onnxruntime is missing, as it is meant to be.
    install = [str(python), "-m", "pip", "install", "--quiet", "--no-warn-conflicts"]
    try:
        venv.create(folder, with_pip=True, symlinks=os.name != "nt")
        subprocess.run([*install, *ENGINE, *others], check=True)
        subprocess.run([*install, "--no-deps", str(PROJECT)], check=True)
    except OSError as error:
        sys.exit(f"cannot make an environment in {folder}: {error.strerror}")
    except subprocess.CalledProcessError:
        sys.exit("the install failed. Note that onnxruntime-training has no build for a Raspberry Pi")
    print(f"ready: {python.with_name('edgefed')}")


if __name__ == "__main__":
    main()
