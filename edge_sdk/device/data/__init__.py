"""Examples from the files that people have: `.npz`, CSV, TSV, JSON Lines and plain text, also when gzipped."""

from edge_sdk.device.data.example_file import ExampleFile
from edge_sdk.device.data.files import Dataset, TextEncoder, read_examples

__all__ = ["Dataset", "ExampleFile", "TextEncoder", "read_examples"]
