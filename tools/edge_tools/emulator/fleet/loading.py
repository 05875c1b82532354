"""What a caller gives the emulator as devices or as a test set: arrays, raw columns, files or folders."""

import os
from collections.abc import Sequence
from typing import Any

from edge_sdk.device.data import ExampleFile, Source, as_source
from edge_sdk.errors import DataError
from edge_sdk.plan import Plan
from edge_sdk.tasks.examples import ArrayExamples, Examples
from edge_tools.emulator.fleet.population import Population, one_each


def population_of(plan: Plan, devices: Population | Sequence[Any]) -> Population:
    if isinstance(devices, Population):
        return devices
    if _is_raw(devices):
        raise DataError("devices must be a list with each device's data; `partition` deals one file to many")
    if not _are_raw(devices):
        return Population.of(devices)
    return one_each([_examples(plan, data) for data in devices])


def load_examples(plan: Plan, data: Any) -> ArrayExamples:
    """One device's kind of data, or a list of files, folders or raw columns, which are joined."""
    if not _are_raw(data):
        return _examples(plan, data).in_memory()
    return ArrayExamples.joined([_examples(plan, each).in_memory() for each in data])


def _examples(plan: Plan, data: Any) -> Examples:
    if isinstance(data, Examples):
        return data
    if isinstance(data, str | os.PathLike):
        data = ExampleFile(data, once=True)
    return as_source(data).examples(plan)


def _is_raw(data: Any) -> bool:
    return isinstance(data, str | os.PathLike | Source | Examples) or hasattr(data, "keys")


def _are_raw(items: Any) -> bool:
    return isinstance(items, list | tuple) and len(items) > 0 and all(map(_is_raw, items))
