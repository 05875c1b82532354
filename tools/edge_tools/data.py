"""The same as `edge_sdk.device.data`, which reads text too."""

from edge_sdk.device.data import ExampleFile as example_file
from edge_sdk.device.data import read_examples

__all__ = ["example_file", "read_examples"]
