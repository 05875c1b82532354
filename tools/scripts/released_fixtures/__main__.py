"""From tools/scripts, with the Python of a release: python -m released_fixtures ../../tests/released/VERSION"""

import argparse
import json
import sys
import tarfile
import tempfile
from contextlib import chdir
from pathlib import Path

import edge_sdk
from released_fixtures import fleets, offline


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a new folder, for an archive and a JSON file of each fixture")
    folder = parser.parse_args().folder.absolute()
    if folder.exists():
        parser.error(f"{folder} exists, and what a release has stored is never made again")
    folder.mkdir(parents=True)
    print(f"using {Path(edge_sdk.__file__).parents[1]}")
    for make in (offline.files, offline.runs, fleets.plain, fleets.noised, fleets.fragments):
        with tempfile.TemporaryDirectory() as work, chdir(work):
            expected = make()
            _refuse_local_paths(Path(work))
            with tarfile.open(folder / f"{make.__name__}.tar.xz", "w:xz") as archive:
                archive.add(".", filter=_without_owner)
        (folder / f"{make.__name__}.json").write_text(json.dumps(expected) + "\n")


def _refuse_local_paths(work: Path) -> None:
    local = [str(path).encode() for path in (work, sys.prefix, Path(edge_sdk.__file__).parent, Path(__file__).parent)]
    for file in work.rglob("*"):
        if file.is_file() and any(path in file.read_bytes() for path in local):
            raise RuntimeError(f"{file} holds a path of this machine")


def _without_owner(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    return member


if __name__ == "__main__":
    main()
