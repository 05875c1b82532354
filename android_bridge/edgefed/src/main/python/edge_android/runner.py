"""The SDK's `Runner`, on ONNX Runtime's Java API."""

import weakref
from collections.abc import Mapping
from typing import Any

import numpy as np
from java import jclass

from edge_sdk.arrays import Array
from edge_sdk.device.outcome import Declined, Outcome
from edge_sdk.errors import DataError, PlanError
from edge_sdk.training.names import IN_PLACE, NEXT
from edge_sdk.training.runner import Graph, has_fixed_sizes, reason

_GraphRunner = jclass("org.edgefed.core.GraphRunner")
_OrtException = jclass("ai.onnxruntime.OrtException")


def to_array(tensor: Any) -> Array:
    """A copy. Freeing a view calls into Java, which can swallow an exception that is on its way up."""
    return np.frombuffer(tensor.bytes(), tensor.type()).reshape(tuple(tensor.shape())).copy()


def to_fields(value: Array) -> tuple[str, tuple[int, ...], bytes]:
    """What Java takes for a tensor. Chaquopy would copy a mutable argument back after the call, value by value."""
    return value.dtype.name, value.shape, value.tobytes()


class JavaRunner:
    def __init__(self, threads: int = 1) -> None:
        self._java = _GraphRunner(threads)
        self._held: set[str] = set()
        self._cancelled = False
        weakref.finalize(self, self._java.close).atexit = False

    def put(self, name: str, value: Array) -> None:
        self._java.put(name, *to_fields(value))
        self._held.add(name)

    def get(self, name: str) -> Array:
        return to_array(self._java.get(name))

    def erase(self, name: str) -> None:
        self._java.erase(name)

    def cancel(self) -> None:
        """From any thread: stop the run under way before its next operator, and refuse later ones."""
        self._cancelled = True
        self._java.cancel()

    def open(self, graph: bytes) -> Graph:
        try:
            opened = self._java.open(bytes(graph), has_fixed_sizes(graph))
        except _OrtException as error:
            raise PlanError(f"ONNX Runtime cannot load the plan's graph: {reason(error.getMessage())}") from None
        fed = [name for name in opened.inputs() if name not in self._held]
        in_place = set(opened.marked(IN_PLACE))
        for output in opened.outputs():
            if output.startswith(NEXT):
                name = output.removeprefix(NEXT)
                opened.replace(name, output, name in in_place)

        def run(feeds: Mapping[str, Array]) -> list[Array]:
            for name in fed:
                self._java.put(name, *to_fields(feeds[name]))
            try:
                return [to_array(tensor) for tensor in opened.run()]
            except _OrtException as error:
                if self._cancelled:
                    raise Declined(Outcome.declined("stopped")) from None
                raise DataError(f"the model cannot run on this batch: {reason(error.getMessage())}") from None

        return run
