"""The file that `edgefed stats` writes, as the scales and categories of a table's columns."""

import json
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from edge_sdk.errors import PlanError
from edge_sdk.features.cells import numbers, plain_name
from edge_sdk.features.columns import CategoryColumn, NumberColumn

VERSION = 1

GivenStatistics = str | os.PathLike[str] | Mapping[str, Any] | None


class KnownColumns:
    """From a path, or the same content as a dict. Without either, nothing is known."""

    def __init__(self, given: GivenStatistics) -> None:
        self._content = _load(given) if isinstance(given, str | os.PathLike) else given
        if self._content is None:
            return
        if not isinstance(self._content, Mapping):
            raise PlanError("statistics must be a file that `edgefed stats --save` wrote, or its content as a dict")
        if (version := self._content.get("version", VERSION)) != VERSION:
            raise PlanError(f"the statistics have version {version!r:.20}, and this edgefed reads {VERSION}")

    def has(self, kind: str, name: str) -> bool:
        return self._find(kind, name) is not None

    def check_all_classes(self, label: str) -> None:
        """A model that lacked a class would skip its rows, and never predict it."""
        entry = self._find("categories", label)
        if isinstance(entry, Mapping) and entry.get("other"):
            raise PlanError(
                f"{entry['other']} rows have a class of {label!r} that too few devices hold for the statistics to "
                f"show. Name it with `edgefed stats --known {label}=NAME`, or list the model's classes with "
                f"classes=[...], which skips the rows of any other. Shown are {list(entry.get('values') or ())!r:.200}"
            )

    def number(self, name: str) -> NumberColumn:
        entry = self._require("numbers", name, f"{{{name!r}: (MEAN, DEVIATION)}}")
        try:
            mean, deviation, is_missed = float(entry["mean"]), float(entry["deviation"]), _is_missed(entry)
        except (KeyError, TypeError, ValueError):
            raise PlanError(f"the statistics have no scale of {name!r}: it has no numbers, or noise hid them") from None
        return NumberColumn(name, mean, deviation or abs(mean) or 1.0, is_missed)

    def category(self, name: str) -> CategoryColumn:
        entry = self._require("categories", name, f"{{{name!r}: [VALUE, ...]}}")
        try:
            values, is_missed = sorted(map(str, entry["values"]), key=_numbers_first), _is_missed(entry)
        except (KeyError, TypeError, ValueError):
            raise PlanError(f"the statistics have no values of {name!r}") from None
        return CategoryColumn(name, tuple(values), is_missed)

    def _find(self, kind: str, name: str) -> Any:
        entries = (self._content or {}).get(kind)
        if not isinstance(entries, Mapping):
            return None
        if name in entries:
            return entries[name]
        return next((entry for key, entry in entries.items() if plain_name(str(key)) == plain_name(name)), None)

    def _require(self, kind: str, name: str, directly: str) -> Any:
        if (entry := self._find(kind, name)) is not None:
            return entry
        cause = "there are no statistics of" if self._content is None else f"the statistics' {kind} lack"
        raise PlanError(
            f"{cause} {name!r}: run `edgefed stats --{kind} NAME,... --save FILE` with it and pass statistics=FILE, "
            f"or give {directly}"
        )


def _load(path: str | os.PathLike[str]) -> Any:
    try:
        return json.loads(Path(path).read_bytes())
    except OSError as error:
        raise PlanError(f"cannot read the statistics {path}: {error.strerror}") from None
    except (ValueError, RecursionError):
        raise PlanError(f"{path} is not a file that `edgefed stats --save` wrote") from None


def _is_missed(entry: Mapping[str, Any]) -> bool:
    return float(entry.get("missing") or 0) > 0


def _numbers_first(value: str) -> tuple[float, str]:
    number = float(numbers([value])[0]) if value[-1:].isdigit() else math.nan
    return math.inf if math.isnan(number) else number, value
