"""Which of a device's rows are kept for evaluation, and never trained on."""

from collections.abc import Sequence

import numpy as np

from edge_sdk.arrays import Array
from edge_sdk.plan.model import Column, Model


def held_out(model: Model, examples: Sequence[Array], share: float) -> Array:
    """A mask of about `share` of these checked rows. A larger share includes the rows of a smaller one.

    A row's side depends on its content alone: not on the other rows, nor on how far it is padded.
    """
    count = len(examples[0])
    if not share or not count:
        return np.zeros(count, bool)
    if all(column.padding is None for column in model.columns if -1 in column.shape):
        hashes = _hash_rows(examples)
    else:
        pairs = list(zip(model.columns, examples, strict=True))
        varying = [(column, array) for column, array in pairs if -1 in column.shape]
        hashes = np.zeros(count, np.uint64)
        # The columns that vary share one length, so a row ends where all of them have only padding left.
        lengths = np.max([_unpadded_lengths(column, array) for column, array in varying], axis=0)
        for length in np.unique(lengths):
            rows = lengths == length
            hashes[rows] = _hash_rows([_cut(column, array, length)[rows] for column, array in pairs])
    return np.asarray(hashes / 2.0**64 >= 1 - share)


def _unpadded_lengths(column: Column, array: Array) -> Array:
    """A column without a padding value, such as a tokenizer's attention mask, arrives padded with zeros."""
    content = array != np.array(column.padding or 0).astype(array.dtype)
    steps = np.moveaxis(content, 1 + column.shape.index(-1), 1)
    filled = steps.any(axis=tuple(range(2, steps.ndim)))
    return np.asarray(np.max(filled * np.arange(1, filled.shape[1] + 1), axis=1, initial=column.shortest))


def _cut(column: Column, array: Array, length: int) -> Array:
    return array[:, *(slice(length if extent < 0 else None) for extent in column.shape)]


def _hash_rows(arrays: Sequence[Array]) -> Array:
    """Any change to this hash would have devices evaluate on rows that they have trained on."""
    hashes = np.zeros(len(arrays[0]), np.uint64)
    for array in arrays:
        words = np.ascontiguousarray(array).reshape(len(array), -1).view(f"u{array.itemsize}")
        factors: Array = np.cumprod(np.full(words.shape[1], 0x9E3779B97F4A7C15, np.uint64))
        hashes += np.einsum("ij,j->i", words, factors, dtype=np.uint64)
        for _ in range(2):
            hashes = (hashes ^ hashes >> np.uint64(31)) * np.uint64(0xD6E8FEB86659FD93)
    return hashes
