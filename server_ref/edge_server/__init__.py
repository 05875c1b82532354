"""The edgefed server: rounds, storage, HTTP and the dashboard."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from edge_server.admin.weights import load_weights

__all__ = ["load_weights"]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from edge_server.admin.weights import load_weights

    return load_weights
