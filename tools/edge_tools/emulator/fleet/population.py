"""Which examples each emulated device holds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from edge_sdk.arrays import Array
from edge_sdk.errors import DataError
from edge_sdk.plan import Plan
from edge_sdk.tasks.examples import ArrayExamples, Examples
from edge_sdk.training.examples import check_examples

MAX_DEVICES = 20_000_000
MAX_EXAMPLES = 1_000_000
MAX_IMBALANCE = 5.0
_MAX_DIRICHLET_DRAWS = 200_000_000


@dataclass(frozen=True)
class Population:
    """Each device's number of rows, and a function that gives its arrays when it works."""

    sizes: Array
    examples: Callable[[int], Sequence[Any]]
    prepared: bool = field(default=False, kw_only=True)
    """Whether the arrays are as the plan's features prepare them, and not the model's inputs and targets."""

    def checked(self, plan: Plan, arrays: Sequence[Any]) -> ArrayExamples:
        """Some of this population's rows."""
        if self.prepared:
            return ArrayExamples(plan.model, arrays, plan.features)
        return ArrayExamples(plan.model, check_examples(plan.model, arrays))

    @classmethod
    def of(cls, devices: Sequence[Sequence[Any]]) -> "Population":
        """From each device's own arrays."""
        try:
            return Population(np.array([len(arrays[0]) for arrays in devices], np.int64), devices.__getitem__)
        except (TypeError, LookupError):
            raise DataError("devices must be a list with each device's arrays, as in [(x, y), (x, y)]") from None


@dataclass(frozen=True)
class Dealt(Population):
    """Devices whose examples are rows of one pool. Workers get the pool once, and then only row numbers."""

    pool: Sequence[Array]
    rows: Callable[[int], Array]


def partition(
    arrays: Sequence[Any] | Examples,
    devices: int | None,
    scheme: str = "iid",
    *,
    owners: Array | None = None,
    examples: int | None = None,
    imbalance: float = 0.0,
    seed: int = 0,
) -> Dealt:
    """Deal rows to devices: at random, in two shards sorted by label, by `dirichlet:A`, or by each row's owner.

    With `examples`, each device instead draws about that many rows when it works, so there can be more devices than
    rows. `imbalance` is the standard deviation of the logarithm of the devices' sizes.
    """
    if isinstance(arrays, Examples):
        held = arrays.in_memory()
        dealt = partition(
            held.arrays, devices, scheme, owners=owners, examples=examples, imbalance=imbalance, seed=seed
        )
        return replace(dealt, prepared=held.features is not None)
    pool = [np.asarray(array) for array in arrays]
    rng, rows = np.random.default_rng(abs(seed)), len(pool[0])
    kind, _, argument = (part.strip() for part in scheme.lower().partition(":"))
    if not rows:
        raise DataError("there are no examples to deal to the devices")
    if devices is not None and not 1 <= devices <= MAX_DEVICES:
        raise DataError(f"the number of devices must be from 1 to {MAX_DEVICES:,}, not {devices}")
    if owners is not None:
        if examples is not None or imbalance:
            raise DataError("each owner keeps its own rows, so leave out examples and imbalance")
        return _dealt(pool, *_by_owner(np.asarray(owners), rows, devices))
    if kind not in ("iid", "shards", "dirichlet") or (argument and kind != "dirichlet"):
        raise DataError(f"the partition must be iid, shards, dirichlet:A or by:COLUMN, not {scheme!r}")
    if devices is None:
        raise DataError("say how many devices share the examples, as in --devices 50")
    if not 0 <= imbalance <= MAX_IMBALANCE:
        raise DataError(f"imbalance must be from 0 to {MAX_IMBALANCE:g}, not {imbalance}")
    labels = np.zeros(rows, np.int64) if kind == "iid" else _labels(pool, kind)
    concentration = _concentration(argument) if kind == "dirichlet" else None
    shares = rng.lognormal(0, imbalance, devices) if imbalance else np.ones(devices)
    shares /= shares.sum()
    if examples is not None:
        if not 1 <= examples <= MAX_EXAMPLES:
            raise DataError(f"examples must be from 1 to {MAX_EXAMPLES:,} a device, not {examples}")
        sizes = np.clip(np.rint(shares * (devices * examples)), 1, MAX_EXAMPLES).astype(np.int64)
        return _drawn(pool, sizes, labels, concentration, abs(seed))
    if concentration:
        return _dealt(pool, _dirichlet(labels, shares, concentration, rng), devices)
    # Rows stand in a line, by label if they have one, and each device takes two stretches of it.
    shards = rng.permutation(2 * devices) // 2 if kind == "shards" else np.arange(2 * devices) // 2
    ends = np.cumsum(shares[shards]) * (rows / 2)
    device_of = np.empty(rows, np.int64)
    device_of[np.lexsort((rng.permutation(rows), labels))] = shards[np.searchsorted(ends, np.arange(rows) + 0.5)]
    return _dealt(pool, device_of, devices)


def one_each(devices: Sequence[Examples]) -> Dealt:
    """A device for each of these."""
    held = [examples.in_memory() for examples in devices]
    pool = ArrayExamples.joined(held)
    device_of = np.repeat(np.arange(len(held)), [len(examples) for examples in held])
    return replace(_dealt(pool.arrays, device_of, len(held)), prepared=pool.features is not None)


def _population(pool: Sequence[Array], sizes: Array, rows: Callable[[int], Array]) -> Dealt:
    def examples(device: int) -> list[Array]:
        own = rows(device)
        return [array[own] for array in pool]

    return Dealt(sizes, examples, pool, rows)


def _dealt(pool: Sequence[Array], device_of: Array, devices: int) -> Dealt:
    order, sizes = np.argsort(device_of, kind="stable"), np.bincount(device_of, minlength=devices)
    ends = np.cumsum(sizes)
    return _population(pool, sizes, lambda device: order[ends[device] - sizes[device] : ends[device]])


def _drawn(pool: Sequence[Array], sizes: Array, labels: Array, concentration: float | None, seed: int) -> Dealt:
    """A device's rows follow from the seed and its number, so nothing is stored for it."""
    order, counts = np.argsort(labels, kind="stable"), np.bincount(labels)
    starts, frequency = np.cumsum(counts) - counts, counts / len(labels)

    def rows(device: int) -> Array:
        rng, size = np.random.default_rng([seed, device]), sizes[device]
        if concentration:
            own = rng.choice(len(counts), size, p=rng.dirichlet(concentration * len(counts) * frequency))
        else:
            own = rng.choice(len(counts), 2, p=frequency)[np.arange(size) % 2]
        return np.asarray(order[starts[own] + rng.integers(counts[own])])

    return _population(pool, sizes, rows)


def _by_owner(owners: Array, rows: int, devices: int | None) -> tuple[Array, int]:
    if owners.shape != (rows,):
        raise DataError(f"the owners must be one value for each of the {rows} rows, not of shape {owners.shape}")
    names, device_of = np.unique(owners, return_inverse=True)
    devices = min(devices or len(names), len(names))
    return device_of % devices, devices


def _dirichlet(labels: Array, shares: Array, concentration: float, rng: np.random.Generator) -> Array:
    order, counts = np.argsort(labels, kind="stable"), np.bincount(labels)
    if len(counts) * len(shares) > _MAX_DIRICHLET_DRAWS:
        raise DataError(f"{len(counts):,} labels are too many to deal to {len(shares):,} devices: set examples")
    alpha = concentration * len(shares) * shares
    device_of = np.empty(len(labels), np.int64)
    device_of[order] = np.concatenate([rng.choice(len(shares), count, p=rng.dirichlet(alpha)) for count in counts])
    return device_of


def _labels(arrays: Sequence[Array], kind: str) -> Array:
    """Each row's class, counted from 0."""
    if arrays[-1].ndim != 1 or arrays[-1].dtype.kind == "f":
        raise DataError(f"the {kind} partition needs one class label a row: use iid or by:COLUMN")
    return np.unique(arrays[-1], return_inverse=True)[1]


def _concentration(text: str) -> float:
    try:
        if 1e-6 <= float(text) <= 1e9:
            return float(text)
    except ValueError:
        pass
    raise DataError(f"dirichlet needs a positive concentration, as in dirichlet:0.5, not {text!r}")
