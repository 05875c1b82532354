"""From the evaluation graph's outputs, batch by batch, to a device's counts."""

from collections.abc import Sequence

import numpy as np

from edge_sdk.arrays import Array
from edge_sdk.errors import DataError
from edge_sdk.metrics.counters import COUNTED, OWN, SCORES
from edge_sdk.metrics.declared import MetricSet

_GATHERED_VALUES = 1 << 17  # Counting has a cost of its own, which small batches share.


class BatchCounter:
    """The counts are the number of rows, and then those of each of the metrics' countings."""

    def __init__(self, metrics: MetricSet) -> None:
        self._metrics, self._counts = metrics, np.zeros(metrics.size, np.int64)
        self._gathered: list[Sequence[Array]] = []
        self._gathered_values = 0

    def add(self, rows: int, outputs: Sequence[Array]) -> None:
        if [output.shape for output in outputs] != self._shapes(rows, outputs):
            raise DataError("the plan's evaluation graph does not give what its metrics need: export it again")
        self._counts[0] += rows
        self._gathered.append(outputs)
        self._gathered_values += sum(output.size for output in outputs)
        if self._gathered_values >= _GATHERED_VALUES:
            self._count_gathered()

    def counts(self) -> Array:
        if self._gathered:
            self._count_gathered()
        return self._counts

    def _shapes(self, rows: int, outputs: Sequence[Array]) -> list[tuple[int, ...]]:
        named = dict(zip(self._metrics.outputs, outputs, strict=False))
        labels = named[COUNTED].size if COUNTED in named else 0
        shapes: dict[str, tuple[int, ...]] = {SCORES: (labels, self._metrics.classes)}
        shapes |= {OWN + own.name: (rows,) for own in self._metrics.own}
        return [shapes.get(name, (labels,)) for name in self._metrics.outputs]

    def _count_gathered(self) -> None:
        joined = map(np.concatenate, zip(*self._gathered, strict=True))
        outputs = dict(zip(self._metrics.outputs, joined, strict=True))
        self._gathered, self._gathered_values = [], 0
        for counting, counts in self._metrics.split(self._counts).items():
            counts += counting.count(outputs)
