"""Run one guard's check with the guard edited out of the source, in memory. It exits with 0 only if the check fails.

Usage: python -m tests.privacy.without_guard FILE CODE REPLACEMENT CHECK
"""

import sys
from importlib.machinery import SourceFileLoader

import pytest

file, code, replacement, check = sys.argv[1:]
get_code, edited = SourceFileLoader.get_code, []


def get_edited_code(loader, name):
    if not loader.path.endswith(file):
        return get_code(loader, name)
    source = loader.get_source(name)
    edited.append(source.count(code))
    return compile(source.replace(code, replacement), loader.path, "exec")


SourceFileLoader.get_code = get_edited_code

from tests.privacy import checks  # noqa: E402

assert edited and edited[0], f"{file} does not contain {code!r}"
try:
    getattr(checks, check)()
except (AssertionError, pytest.fail.Exception):
    sys.exit(0)
sys.exit("the check passes without the guard")
