"""Which of a file's columns fill which of the model's. Names decide, never the order, which differs between files."""

import dataclasses
import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from edge_sdk.errors import DataError, MissingColumn
from edge_sdk.features.cells import plain_name as plain
from edge_sdk.plan.model import Column, Model

_NUMBERED = re.compile(r"(.*?)[ _.\[(]*(\d{1,9})[\])]?")
_LABELS = ("label", "labels", "target", "class")
_REST = "*"


def parse_columns(columns: str) -> tuple[dict[str, list[str]], tuple[str, ...]]:
    """From "x=heat,damp; y=state", each name's sources. An entry without `=` lists the columns of a headerless file."""
    given: dict[str, list[str]] = {}
    header: tuple[str, ...] = ()
    for entry in filter(str.strip, columns.split(";")):
        name, is_assignment, sources = entry.partition("=")
        if is_assignment and sources.strip():
            given[plain(name)] = [source.strip() for source in sources.split(",")]
        elif not is_assignment and "," in entry:
            header = tuple(source.strip() for source in entry.split(","))
        else:
            raise DataError(f"columns must be like 'x=a,b;y=c', or 'a,b,c' for a missing header, not {entry!r:.80}")
    return given, header


@dataclass(frozen=True)
class Request:
    """What a plan without features wants from a file."""

    model: Model
    given: dict[str, list[str]]
    header: tuple[str, ...]
    owner: str | None
    unread: tuple[Column, ...] = ()
    """The targets, when predicting. A file need not have them, and where it does they are no inputs."""

    @classmethod
    def of(cls, model: Model, columns: str, owner: str | None) -> "Request":
        known = [plain(column.name) for column in model.columns]
        given, header = parse_columns(columns)
        if unknown := [name for name in given if name not in known]:
            raise DataError(f"columns must be like 'x=a,b;y=c' and fill {' or '.join(known)}, not {unknown[0]!r:.80}")
        return cls(model, given, header, owner)

    def unlabelled(self) -> "Request":
        return dataclasses.replace(self, model=dataclasses.replace(self.model, targets=()), unread=self.model.targets)

    @property
    def unread_names(self) -> frozenset[str]:
        """The plain names that the `unread` columns may have in a file."""
        keys = [plain(column.name) for column in self.unread]
        names = {plain(name) for key in keys for name in self.given.get(key, [key, *_LABELS])}
        return frozenset(names)

    def sources(self, names: Sequence[str], kind: str = "column") -> list[list[int]]:
        """For each of the model's columns, the places of those that fill it."""
        keys = list(map(plain, names))
        families: dict[str, list[tuple[int, int]]] = defaultdict(list)
        for index, key in enumerate(keys):
            if numbered := _NUMBERED.fullmatch(key):
                families[numbered[1]].append((int(numbered[2]), index))
        found: dict[str, list[int]] = {}
        targets = self.model.targets + self.unread
        for column in self.model.inputs + targets:
            key = plain(column.name)
            labels = [label for label in _LABELS if label in keys] if targets == (column,) else []
            if key in self.given:
                if self.given[key] != [_REST]:
                    wanted = [name for name in self.given[key] if column not in self.unread or plain(name) in keys]
                    found[column.name] = find_all(names, wanted, kind)
            elif key in keys:
                found[column.name] = [find(names, key, kind)]
            elif key in families:
                found[column.name] = _in_order(key, families.pop(key))
            elif len(labels) == 1:
                found[column.name] = [find(names, labels[0], kind)]
        missing = [column for column in self.model.columns if column.name not in found]
        if len(missing) == 1 and (found or self.unread):
            column, taken = missing[0], {index for indices in found.values() for index in indices}
            rest = [i for i, key in enumerate(keys) if key and i not in taken and key != plain(self.owner or "")]
            fitting = [item for item in families.items() if item[0] and len(item[1]) == math.prod(column.shape) > 1]
            if plain(column.name) in self.given and rest:
                found[column.name] = rest
            elif len(fitting) == 1:
                found[column.name] = _in_order(*fitting[0])
        if missing := [column for column in missing if column.name not in found]:
            raise MissingColumn(self._advice(missing[0], names, kind))
        return [found[column.name] for column in self.model.columns]

    def _advice(self, column: Column, names: Sequence[str], kind: str) -> str:
        numbered = f" (or {column.name}0, {column.name}1, ...)" if column.shape and kind == "column" else ""
        example = ";".join(f"{c.name}={'NAME,NAME' if math.prod(c.shape) > 1 else 'NAME'}" for c in self.model.columns)
        return (
            f"it has no {kind} {column.name}{numbered}, "
            f"only {_listed(names)}: say which to use, as in --columns '{example}'"
        )


def find(names: Sequence[str], name: str, kind: str = "column") -> int:
    return find_all(names, [name], kind)[0]


def find_all(names: Sequence[str], wanted: Sequence[str], kind: str = "column") -> list[int]:
    places = defaultdict(list)
    for index, name in enumerate(names):
        places[plain(name)].append(index)
    for name in wanted:
        if not places[plain(name)]:
            raise MissingColumn(f"it has no {kind} {name!r}, only {_listed(names)}")
        if len(places[plain(name)]) > 1:
            raise DataError(f"it has {len(places[plain(name)])} {kind}s named {name!r}")
    return [places[plain(name)][0] for name in wanted]


def _in_order(stem: str, members: list[tuple[int, int]]) -> list[int]:
    members = sorted(members)
    for expected, (number, _) in enumerate(members, members[0][0]):
        if number != expected:
            fault = f"has {stem}{number} twice" if number < expected else f"lacks {stem}{expected}"
            raise DataError(f"its header {fault}")
    return [index for _, index in members]


def _listed(names: Sequence[str]) -> str:
    shown = [f"{name!r:.40}" for name in names if name.strip()]
    return ", ".join(shown if len(shown) <= 14 else [*shown[:10], "...", *shown[-3:]]) or "nothing"
