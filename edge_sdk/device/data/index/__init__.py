"""A sparse index of a line-based file, so that a round reads only the rows that it uses."""

from edge_sdk.device.data.index.blocks import RowReader
from edge_sdk.device.data.index.following import FoundRow, IndexedRows, LineIndex

__all__ = ["FoundRow", "IndexedRows", "LineIndex", "RowReader"]
