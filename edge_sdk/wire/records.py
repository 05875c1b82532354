"""Frozen dataclasses as FlatBuffers tables: the one description that the codec and `schema.fbs` both come from.

A field's position is its FlatBuffers id. So that stored records keep opening, add fields only at the end, with a
default that means what their absence meant, and never remove or reorder one.
"""

import dataclasses
import types
import typing
from collections.abc import Callable
from functools import cache
from typing import Any, Literal, NamedTuple, TypeVar

T = TypeVar("T")

ROOTS: dict[int, type] = {}
TAGS: dict[type, int] = {}


def root(tag: int) -> Callable[[type[T]], type[T]]:
    """Let a record travel or be stored alone, as member `tag` of the envelope's union."""

    def register(record: type[T]) -> type[T]:
        if ROOTS.setdefault(tag, record) is not record:
            raise TypeError(f"tag {tag} belongs to {ROOTS[tag].__name__}")
        TAGS[record] = tag
        return record

    return register


class Field(NamedTuple):
    name: str
    kind: Any  # bool, int, float, str, bytes or a record
    repeated: bool
    optional: bool
    choices: tuple[str, ...]
    default: Any


def _fields_of(record: type) -> tuple[Field, ...]:
    hints = typing.get_type_hints(record)
    return tuple(_describe(field, hints[field.name]) for field in dataclasses.fields(record))


fields_of: Callable[[type], tuple[Field, ...]] = cache(_fields_of)


def _describe(field: "dataclasses.Field[Any]", kind: Any) -> Field:
    optional = typing.get_origin(kind) in (types.UnionType, typing.Union)
    if optional:
        kind = typing.get_args(kind)[0]
    repeated = typing.get_origin(kind) is tuple
    if repeated:
        kind = typing.get_args(kind)[0]
    choices = typing.get_args(kind) if typing.get_origin(kind) is Literal else ()
    default = field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
    return Field(field.name, str if choices else kind, repeated, optional, choices, default)
