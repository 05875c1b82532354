"""Every setting of a plan, with its default and the values that it allows. docs/settings.md explains each."""

import dataclasses
import difflib
import math
import numbers
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from edge_sdk.errors import PlanError
from edge_sdk.wire.records import fields_of

T = TypeVar("T")

MAX_COHORT = 5000
_DAYS_30 = 30 * 86400
_KINDS: dict[type, tuple[type, str]] = {
    bool: (bool, "true or false"),
    int: (numbers.Integral, "a whole number"),
    float: (numbers.Real, "a number"),
    str: (str, "text"),
}


def between(low: float, high: float, *, default: T) -> T:
    """A setting that must lie from `low` to `high`."""
    return dataclasses.field(default=default, metadata={"range": (low, high)})


@dataclass(frozen=True)
class Group:
    """A group of settings that checks its own types and ranges."""

    def __post_init__(self) -> None:
        for field, declared in zip(fields_of(type(self)), dataclasses.fields(self), strict=True):
            value = getattr(self, field.name)
            if field.repeated or (value is None and field.optional):
                continue
            kind, described = _KINDS[field.kind]
            if not isinstance(value, kind) or (isinstance(value, bool) and kind is not bool):
                raise PlanError(f"{field.name} must be {described}, not {value!r}")
            if field.choices and value not in field.choices:
                raise PlanError(f"{field.name} must be one of {', '.join(field.choices)}, not {value!r}")
            if "range" in declared.metadata:
                low, high = declared.metadata["range"]
                if not low <= value <= high:
                    raise PlanError(f"{field.name} must be from {low:g} to {high:g}, not {value}")


@dataclass(frozen=True)
class Training(Group):
    """What a device does with its examples in one round."""

    algorithm: Literal["fedavg", "fedsgd"] = "fedavg"
    epochs: int = between(1, 10_000, default=1)
    max_examples: int | None = between(1, 1e9, default=None)
    learning_rate: float | None = between(0, 1e6, default=None)
    learning_rate_decay: float = between(0.01, 1, default=1.0)
    holdout: float = between(0, 0.9, default=0.0)


@dataclass(frozen=True)
class Rounds(Group):
    """How many devices make a round, and how long the server waits for them, in seconds."""

    rounds: int = between(1, 1e7, default=100)
    cohort: int = between(3, MAX_COHORT, default=10)
    over_selection: float = between(1, 3, default=1.3)
    selection_window: float = between(0, _DAYS_30, default=5.0)
    training_deadline: float = between(0.1, _DAYS_30, default=600.0)
    phase_deadline: float = between(0.1, _DAYS_30, default=120.0)
    silence: float = between(0.1, _DAYS_30, default=12.0)

    @property
    def selected(self) -> int:
        """How many devices the server asks to train."""
        return math.ceil(round(self.cohort * self.over_selection, 6))

    @property
    def minimum(self) -> int:
        """The fewest devices whose sum is ever opened."""
        return max(3, 2 * self.cohort // 3 + 1)


@dataclass(frozen=True)
class ServerStep(Group):
    """How the server applies a round's mean update."""

    server_optimizer: Literal["average", "momentum", "adam"] = "average"
    server_rate: float | None = between(0, 1e6, default=None)
    server_schedule: Literal["constant", "cosine"] = "constant"
    server_momentum: float = between(0, 0.9999, default=0.9)
    server_beta2: float = between(0, 0.99999, default=0.99)
    server_tau: float = between(1e-12, 1, default=1e-5)


@dataclass(frozen=True)
class Conditions(Group):
    """When a device may train."""

    require_power: bool = True
    require_unmetered: bool = True
    require_idle: bool = True


@dataclass(frozen=True)
class Privacy(Group):
    """What bounds and hides one device's update."""

    weight_cap: int | None = between(1, 1e9, default=None)
    clip_norm: float = between(1e-9, 1e9, default=1.0)
    adaptive_clip: bool = True


@dataclass(frozen=True)
class Settings:
    """All groups. No two settings share a name, so users give them flat, by keyword."""

    training: Training = dataclasses.field(default_factory=Training)
    rounds: Rounds = dataclasses.field(default_factory=Rounds)
    server: ServerStep = dataclasses.field(default_factory=ServerStep)
    conditions: Conditions = dataclasses.field(default_factory=Conditions)
    privacy: Privacy = dataclasses.field(default_factory=Privacy)

    def flat(self) -> dict[str, Any]:
        return {name: value for group in vars(self).values() for name, value in vars(group).items()}

    def changed(self, **changes: Any) -> "Settings":
        known = self.flat()
        for name in changes.keys() - known.keys():
            hint = "".join(f"; did you mean {close}?" for close in difflib.get_close_matches(name, known, n=1))
            raise PlanError(f"there is no setting {name!r}{hint}")
        groups = {
            title: dataclasses.replace(group, **{name: changes[name] for name in vars(group) if name in changes})
            for title, group in vars(self).items()
        }
        return Settings(**groups)
