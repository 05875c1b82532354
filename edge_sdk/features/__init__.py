"""Declared steps from raw values to a model's tensors, and from its output to named answers.

A new kind is a subclass of `Features` in a module of its own, a line in `KINDS`, and a line in `_READERS` of
`device/data/example_file.py`. Kinds load on first use, so a device pays only for those of its plans.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from edge_sdk.errors import PlanError
from edge_sdk.features.base import Answers, Asset, Declaration, Features, Prepared, no_asset
from edge_sdk.wire.codec import decode

if TYPE_CHECKING:
    from edge_sdk.features.audio import Audio as Audio
    from edge_sdk.features.images import Images as Images
    from edge_sdk.features.table import Table as Table
    from edge_sdk.features.text import Text as Text
    from edge_sdk.features.windows import Windows as Windows

KINDS = {"Table": "table", "Windows": "windows", "Images": "images", "Audio": "audio", "Text": "text"}
"""Each kind's class, and its module."""

__all__ = ["Answers", "Features", "Prepared"]


def __getattr__(name: str) -> type[Features]:
    if name not in KINDS:
        raise AttributeError(f"module 'edge_sdk.features' has no attribute {name!r}")
    kind: type[Features] = getattr(import_module(f"edge_sdk.features.{KINDS[name]}"), name)
    return kind


def declared(declaration: Declaration, asset: Asset = no_asset) -> Features:
    """The features that a manifest declares."""
    if declaration.kind not in KINDS:
        raise PlanError(f"the plan has features of the unknown kind {declaration.kind!r:.40}: upgrade edgefed")
    kind = __getattr__(declaration.kind)
    return kind.of(decode(declaration.steps, kind.Steps), asset)
