"""The files that a log was rotated into, under the names that logrotate and Python's logging give them."""

import re
from pathlib import Path

from edge_sdk.device.data.files import ROTATED
from edge_sdk.device.data.index.blocks import UNREADABLE, open_bytes

_COMPARED_BYTES = 64 << 10


def rotated_siblings(path: Path) -> list[Path]:
    """Oldest first: `log-20240101` before `log-20240102`, and `log.2.gz` before `log.1`."""
    pattern = re.compile(rf"{re.escape(path.name)}({ROTATED})(\.gz)?")
    by_age = {}
    # While a file is being compressed it has both names, and the plain one is whole.
    for sibling in sorted(path.parent.iterdir(), reverse=True):
        if (found := pattern.fullmatch(sibling.name)) and sibling.is_file():
            by_age[found["date"] or "", -int(found["number"] or 0)] = sibling
    return [by_age[age] for age in sorted(by_age) if not _is_copy(by_age[age], path)]


def _is_copy(sibling: Path, path: Path) -> bool:
    """A backup has such a name too, and its rows are still in the file."""
    try:
        with open_bytes(sibling) as copy, open_bytes(path) as original:
            start = copy.read(_COMPARED_BYTES)
            return start == original.read(len(start))
    except UNREADABLE:
        return False
