"""The libraries that only some kinds of data need."""

from importlib import import_module
from typing import Any

from edge_sdk.errors import MissingLibrary


def require(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except (ImportError, OSError) as error:  # A wrapper without its native library raises the second.
        raise MissingLibrary(
            f"this data needs a library that is not installed ({error}): install the extra, `edgefed[{extra}]`"
        ) from None
