"""The state of the author's Python objects: saved and put back around each call, and described, to see what changed."""

import enum
import functools
import numbers
import operator
import os
import pickle
import random
import threading
import types
import zlib
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from unittest import mock

import numpy as np
import torch

from edge_sdk.export.graph import UnsupportedError
from edge_sdk.export.reachable import Holder, Place, Reachable, Scalars

_GLOBAL_GENERATORS = {"Python's random module": random.random, "np.random": np.random.random}
_ENTROPY: Place = ("a random generator that the operating system seeds", 1)
_PLAIN = (numbers.Number, str, bytes, bytearray, enum.Enum, np.generic, torch.SymInt, torch.SymFloat, torch.dtype)
_Cached = type(functools.cache(len))


@dataclass(frozen=True)
class Drawn:
    """The description of a source of random numbers."""

    state: Hashable


class PythonState:
    """All that `roots` can reach, as it was when this was made."""

    def __init__(self, roots: Mapping[str, Any]) -> None:
        self._roots = {**roots, **_GLOBAL_GENERATORS}
        reached = Reachable(self._roots)
        self._contents = [(holder, holder.read()) for holder in reached.holders]
        self._paths = {id(value): path for (path, _), value in reversed(reached.values.items())}
        distinct = {id(value): value for value in reached.values.values()}.values()
        self._resets = [reset for value in distinct if (reset := _saved(value))]
        self.torch_generators = [value for value in distinct if isinstance(value, torch.Generator)]
        self._replaced = [(holder, held) for holder, held in self._contents if self._needs_stand_ins(held)]
        self._entropy_draws = 0

    @contextmanager
    def borrowed(self) -> Iterator[None]:
        """Whatever the code inside does to these objects is undone."""
        self._entropy_draws = 0
        try:
            for holder, contents in self._replaced:
                _write(holder, {key: self._stand_in(value) for key, value in contents.items()})
            with (
                mock.patch.object(os, "urandom", self._counted(os.urandom)),
                mock.patch.object(random, "_urandom", self._counted(os.urandom)),
                mock.patch.object(random.Random, "seed", self._counted(random.Random.seed, _has_no_seed)),
            ):
                yield
        finally:
            for holder, contents in self._contents:
                _write(holder, contents)
            for reset in self._resets:
                reset()

    def described(self, describe_tensor: Callable[[torch.Tensor], Any]) -> dict[Place, Any]:
        """For each place that can be reached now, something that is equal whenever its content is."""
        values = Reachable(self._roots).values
        places = {place: _described(value, describe_tensor) for place, value in values.items()}
        return places | {_ENTROPY: Drawn(self._entropy_draws)}

    def _counted(self, function: Callable[..., Any], counts: Callable[..., bool] | None = None) -> Callable[..., Any]:
        thread = threading.get_ident()

        def counted(*arguments: Any, **options: Any) -> Any:
            if threading.get_ident() == thread and (counts is None or counts(*arguments, **options)):
                self._entropy_draws += 1
            return function(*arguments, **options)

        return counted

    def _needs_stand_ins(self, contents: dict[Any, Any]) -> bool:
        return any(self._stand_in(value) is not value for value in contents.values())

    def _stand_in(self, value: Any) -> Any:
        """Iterators and caches cannot be put back, so the code gets others."""
        owner = value.__self__ if isinstance(value, types.MethodWrapperType) else value
        if id(value) in self._paths and isinstance(owner, Iterator) and not hasattr(owner, "__dict__"):
            return _RefusingIterator(self._paths[id(value)])
        if isinstance(value, _Cached):
            return _with_new_cache(value.__wrapped__)
        if type(value) is tuple:
            items = tuple(map(self._stand_in, value))
            return value if all(new is old for new, old in zip(items, value, strict=True)) else items
        return value


class _RefusingIterator:
    def __init__(self, path: str) -> None:
        self._path = path

    def __iter__(self) -> "_RefusingIterator":
        return self

    def __next__(self) -> Any:
        raise UnsupportedError(
            f"it advances the iterator {self._path}, which is state kept in Python; count in a buffer of the model"
        )

    __call__ = __next__


def _with_new_cache(function: Callable[..., Any]) -> Callable[..., Any]:
    results: dict[Any, Any] = {}

    def cached(*arguments: Any, **options: Any) -> Any:
        key = (arguments, tuple(options.items()))
        if key not in results:
            results[key] = function(*arguments, **options)
        return results[key]

    return cached


def _has_no_seed(generator: random.Random, a: Any = None, version: int = 2) -> bool:
    return a is None


def _write(holder: Holder, contents: dict[Any, Any]) -> None:
    present = holder.read()
    if present.keys() != contents.keys() or any(map(operator.is_not, map(present.get, contents), contents.values())):
        holder.write(contents)


def _generator_state(value: Any) -> tuple[Any, Callable[[Any], Any]] | None:
    """The state of one of Python's or NumPy's random generators, and the function that sets it."""
    if isinstance(value, np.random.Generator):
        value = value.bit_generator
    if isinstance(value, np.random.BitGenerator):
        return value.state, functools.partial(setattr, value, "state")
    if isinstance(value, np.random.RandomState):
        return value.get_state(legacy=False), value.set_state
    if isinstance(value, random.Random) and not isinstance(value, random.SystemRandom):
        return value.getstate(), value.setstate
    return None


def _is_changeable_array(value: Any) -> bool:
    return type(value) is np.ndarray and value.flags.writeable


def _saved(value: Any) -> Callable[[], Any] | None:
    """A function that puts back the content of a generator, an array or a tensor."""
    if generator := _generator_state(value):
        return functools.partial(generator[1], generator[0])
    if isinstance(value, torch.Generator):
        return functools.partial(value.set_state, value.get_state())
    if _is_changeable_array(value):
        return functools.partial(np.copyto, value, value.copy())
    if type(value) in (torch.Tensor, torch.nn.Parameter) and value.layout == torch.strided and not value.is_meta:
        return functools.partial(_reset_tensor, value, value.data, value.detach().clone())
    return None


def _reset_tensor(tensor: torch.Tensor, memory: torch.Tensor, content: torch.Tensor) -> None:
    if not tensor.is_set_to(memory):
        tensor.data = memory
    if not torch.equal(memory, content):
        memory.copy_(content)


def _described(value: Any, describe_tensor: Callable[[torch.Tensor], Any]) -> Any:
    if isinstance(value, torch.Tensor):
        return describe_tensor(value)
    if generator := _generator_state(value):
        return Drawn(pickle.dumps(generator[0]))
    if _is_changeable_array(value):
        return value.shape, zlib.crc32(value.tobytes())
    if isinstance(value, Scalars):
        return value
    if isinstance(value, _PLAIN):
        return repr(value)
    if isinstance(value, types.FunctionType):
        return value.__code__
    if isinstance(value, dict | list | deque | set | tuple):
        return type(value), len(value)
    return type(value)
