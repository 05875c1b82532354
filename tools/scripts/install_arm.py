"""Unpack Debian's aarch64 Python and the ARM wheels of edgefed's dependencies into a folder, to run under QEMU.

Usage: install_arm.py FOLDER. It writes FOLDER/python, which emulates a Raspberry Pi 4's Cortex-A72 and needs
qemu-user-static. It takes Debian 12, and changes nothing outside the folder.
"""

import os
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

PLATFORMS = ("manylinux_2_34", "manylinux_2_28", "manylinux_2_27", "manylinux2014")
# onnxruntime reads this as it loads, and crashes on an x86 one.
CPUINFO = """\
processor\t: 0
Features\t: fp asimd evtstrm crc32 cpuid
CPU implementer\t: 0x41
CPU architecture: 8
CPU variant\t: 0x0
CPU part\t: 0xd08
CPU revision\t: 3

"""


def unpack_python(root: Path, apt: Path) -> None:
    """With an apt state of its own, in which nothing is installed."""
    for name in ("lists/partial", "archives/partial", "sources"):
        (apt / name).mkdir(parents=True, exist_ok=True)
    (apt / "status").touch()
    sources = Path("/etc/apt/sources.list.d/debian.sources")
    settings = {
        "APT::Architecture": "arm64",
        "APT::Architectures": "arm64",
        "Dir::State": apt,
        "Dir::State::status": apt / "status",
        "Dir::Cache": apt,
        "Dir::Etc::SourceList": sources if sources.exists() else "/etc/apt/sources.list",
        "Dir::Etc::SourceParts": apt / "sources",
    }
    command = ["apt-get", "-qq", *(f"-o{name}={value}" for name, value in settings.items())]
    subprocess.run([*command, "update"], check=True)
    subprocess.run([*command, "install", "-yd", "--no-install-recommends", "python3.11", "libstdc++6"], check=True)
    for package in (apt / "archives").glob("*.deb"):
        subprocess.run(["dpkg-deb", "-x", package, root], check=True)
    loader = root / "lib/ld-linux-aarch64.so.1"
    loader.unlink(missing_ok=True)
    loader.symlink_to("aarch64-linux-gnu/ld-linux-aarch64.so.1")
    (root / "proc").mkdir(exist_ok=True)
    (root / "proc/cpuinfo").write_text(CPUINFO)
    # The host's Python of the same version compiles the library far faster than the emulated one would.
    subprocess.run([sys.executable, "-m", "compileall", "-qq", root / "usr/lib/python3.11"], check=False)


def main(folder: Path) -> None:
    root, wheels, python = folder / "root", folder / "wheels", folder / "python"
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    guest = shlex.join(["-L", str(root), str(root / "usr/bin/python3.11")])
    script = (
        f"#!/bin/sh\n# {' '.join(project['dependencies'])}\nunset OPENBLAS_CORETYPE OPENBLAS_L2_SIZE\n"
        f'export PYTHONHOME={shlex.quote(str(root / "usr"))} PYTHONPATH="$PYTHONPATH":{shlex.quote(str(wheels))}\n'
        f'exec qemu-aarch64-static -cpu cortex-a72 {guest} "$@"\n'
    )
    if python.exists() and python.read_text() == script:
        return
    unpack_python(root, folder / "apt")
    target = ["--target", os.fspath(wheels), "--only-binary=:all:", "--python-version", "3.11"]
    target += [f"--platform={platform}_aarch64" for platform in PLATFORMS]
    subprocess.run([sys.executable, "-m", "pip", "install", "-qqU", *target, *project["dependencies"]], check=True)
    python.write_text(script)
    python.chmod(0o755)


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
