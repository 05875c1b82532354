"""How `frozen` and `local` name tensors: by a tensor's name, a layer's name or a glob."""

from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase


def matches(names: Iterable[str], patterns: Collection[str]) -> bool:
    return any(fnmatchcase(name, p) or fnmatchcase(name, p.rstrip(".") + ".*") for name in names for p in patterns)
