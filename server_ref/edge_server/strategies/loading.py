"""An operator's own strategy: finding it, and keeping its mistakes out of the model and the store."""

import runpy
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from edge_sdk.arrays import Array, Weights
from edge_sdk.plan import Settings
from edge_server.errors import StrategyError
from edge_server.strategies.strategy import OpenedRound, Strategy

if TYPE_CHECKING:
    from edge_server.rounds import RoundReport


def load_strategy(given: Strategy | type[Strategy] | str) -> Strategy:
    """From an instance, a class that takes no arguments, or `FILE.py:CLASS`. The file runs as a script would."""
    found: object = given
    with _blamed(given if isinstance(given, str) else "given"):
        if isinstance(given, str):
            file, _, name = given.rpartition(":")
            if not (Path(file).is_file() and name.isidentifier()):
                raise StrategyError(f"a strategy is FILE.py:CLASS, in a file that exists, not {given!r}")
            found = runpy.run_path(file, run_name="edgefed_strategy").get(name)
        found = found() if isinstance(found, type) and issubclass(found, Strategy) else found
    if not isinstance(found, Strategy):
        raise StrategyError(f"{given} is not a subclass of edge_server.strategies.Strategy")
    return _Checked(found)


@contextmanager
def _blamed(name: str) -> Iterator[None]:
    try:
        yield
    except StrategyError:
        raise
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        where = "" if isinstance(error, SyntaxError) else f" at {Path(place.filename).name}, line {place.lineno}"
        raise StrategyError(f"the strategy {name} failed{where}: {type(error).__name__}: {error}") from error


class _Checked(Strategy):
    def __init__(self, own: Strategy) -> None:
        self._own, self.name, self.default_rate = own, own.name or type(own).__name__, own.default_rate

    def combine(self, means: Array, settings: Settings) -> Array:
        with _blamed(self.name):
            return self._shaped(self._own.combine(means, settings), means.shape[1:])

    def step(self, opened: OpenedRound) -> tuple[Array, Weights]:
        for array in (opened.weights, opened.update, *opened.state.values()):
            array.flags.writeable = False
        with _blamed(self.name):
            step, state = self._own.step(opened)
            # In the types that a checkpoint stores, so that a restart changes nothing.
            arrays = {str(name): np.asarray(value) for name, value in state.items()}
            stored = {name: a.astype(np.int64 if a.dtype.kind in "biu" else np.float32) for name, a in arrays.items()}
            return self._shaped(step, opened.weights.shape), stored

    def round_finished(self, report: "RoundReport") -> None:
        with _blamed(self.name):
            self._own.round_finished(report)

    def _shaped(self, values: ArrayLike, shape: tuple[int, ...]) -> Array:
        array = np.array(values, np.float32)
        if array.shape != shape:
            raise StrategyError(f"the strategy {self.name} returned an array of shape {array.shape}, not {shape}")
        return array
