"""A release: a checkpoint that the publisher has signed for devices to predict with. It needs no torch and no onnx.

A server keeps one sequence of releases for each plan, and calls:

    release = Release.build(plan, weights, publisher=key, sequence=last + 1, round=n, int8=True)
    release.signed        # store it, as `encode(release.signed)`
    release.by_hash()     # store these too, and serve each to enrolled devices at GET /v1/parts/<SHA-256 in hex>
    release.weights()     # the federated tensors as devices will see them
    release.save(path)    # the same release as one file; `Release.load` reads it

    reissue(signed, key, last + 1, issued)             # under a new number and time: a rollback, if it is an old one
    describe(signed, key.public)                       # its round, int8, and `manifest.parts`: the blobs to keep
    answer(query, newest_or_none, its_order)           # the reply to a `ReleaseQuery` at POST /v1/release

A device accepts only a release that comes after its own in `Order`. Every part but the weights is
the plan's own, under the same hash, so a device that holds the graphs and frozen weights does not fetch them again.
"""

from edge_sdk.release.file import Release
from edge_sdk.release.signing import Description, Order, answer, describe, reissue

__all__ = ["Description", "Order", "Release", "answer", "describe", "reissue"]
