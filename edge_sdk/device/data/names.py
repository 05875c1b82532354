"""Which of a file's columns fill which of the model's. Names decide, never the order, which differs between files."""

import dataclasses
import itertools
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
_TEXTS = ("text", "message", "sentence")
_REST = "*"


@dataclass(frozen=True)
class RowPlaces:
    """Places in a row: those of each of the model's columns, or else of the text; and that of the owner."""

    names: Sequence[str]
    sources: Sequence[Sequence[int]] = ()
    text: int | None = None
    owner: int | None = None

    @property
    def used(self) -> set[int]:
        return {place for place in (*itertools.chain(*self.sources), self.text, self.owner) if place is not None}


@dataclass(frozen=True)
class Request:
    """What is wanted from a file."""

    model: Model
    given: dict[str, list[str]]
    owner: str | None
    text: bool
    unread: tuple[Column, ...] = ()
    """The targets, when predicting. A file need not have them, and where it does they are no inputs."""

    @classmethod
    def of(cls, model: Model, columns: str, owner: str | None, *, text: bool) -> "Request":
        """`columns` is like "x=temperature,humidity; y=state"."""
        known = [plain(column.name) for column in model.columns] + ["text"] * text
        given = {}
        for entry in filter(str.strip, columns.split(";")):
            name, _, sources = entry.partition("=")
            if plain(name) not in known or not sources.strip():
                raise DataError(f"columns must be like 'x=a,b;y=c' and fill {' or '.join(known)}, not {entry!r:.80}")
            given[plain(name)] = [source.strip() for source in sources.split(",")]
        return cls(model, given, owner, text)

    def unlabelled(self) -> "Request":
        return dataclasses.replace(self, model=dataclasses.replace(self.model, targets=()), unread=self.model.targets)

    def layout(self, names: Sequence[str]) -> RowPlaces:
        texts = [name for name in self.given.get("text", _TEXTS) if plain(name) in map(plain, names)]
        if self.text and (texts or "text" in self.given):
            sources, text = [], find(names, (texts or self.given["text"])[0])
        else:
            sources, text = self.sources(names), None
        return RowPlaces(names, sources, text, find(names, self.owner) if self.owner else None)

    def sources(self, names: Sequence[str], kind: str = "column") -> list[list[int]]:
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
                    found[column.name] = [find(names, name, kind) for name in wanted]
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
            f"it has no {kind} {'text' if self.text and kind == 'column' else column.name + numbered}, "
            f"only {_listed(names)}: say which to use, as in --columns '{'text=NAME' if self.text else example}'"
        )


def find(names: Sequence[str], name: str, kind: str = "column") -> int:
    wanted = plain(name)
    places = [index for index, other in enumerate(names) if plain(other) == wanted]
    if len(places) > 1:
        raise DataError(f"it has {len(places)} {kind}s named {name!r}")
    if not places:
        raise MissingColumn(f"it has no {kind} {name!r}, only {_listed(names)}")
    return places[0]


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
