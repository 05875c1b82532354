"""Which scheme a plan's settings name."""

from typing import TYPE_CHECKING, Literal

from edge_sdk.secure_sum.fragments import Connect, Fragments
from edge_sdk.secure_sum.one_time import OneTimeKeys
from edge_sdk.secure_sum.pairwise import Pairwise
from edge_sdk.secure_sum.plain import Scheme

if TYPE_CHECKING:
    from edge_sdk.plan import Settings

Mode = Literal["pairwise", "fragments", "plain"]


def scheme_of(settings: "Settings", connect: Connect | None = None) -> Scheme:
    """Only a server that opens sums needs `connect`, which reaches a shuffler."""
    match settings.aggregation.aggregation:
        case "pairwise":
            return OneTimeKeys() if settings.rounds.buffered else Pairwise()
        case "fragments":
            return Fragments(settings.aggregation.shufflers, connect)
        case "plain":
            return Scheme()
