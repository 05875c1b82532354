"""A release: a checkpoint that the publisher has signed for devices to predict with. It needs no torch and no onnx.

A server keeps one sequence of releases for each plan, and serves their parts by hash. A device accepts only a release
that comes after its own in `Order`. Every part but the weights is the plan's own, under the same hash, so a device that
holds the graphs and frozen weights does not fetch them again.
"""

from edge_sdk.release.file import Release
from edge_sdk.release.signing import Description, Order, answer, describe, reissue

__all__ = ["Description", "Order", "Release", "answer", "describe", "reissue"]
