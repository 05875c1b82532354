"""Integers of any width up to 32 bits as bytes, and sets as bitmaps.

A width is split into planes of 16, 8, 4, 2 and 1 bits, lowest bits first, so that each is whole-array arithmetic.
Within a plane narrower than a byte, the values are cut into equal runs, and run j takes the j-th bits of each byte.
"""

from collections.abc import Iterable, Iterator

import numpy as np

from edge_sdk.arrays import Array
from edge_sdk.errors import WireError


def word(bits: int) -> np.dtype[np.unsignedinteger]:
    """The narrowest unsigned type that holds `bits`."""
    return np.dtype(np.uint8 if bits <= 8 else np.uint16 if bits <= 16 else np.uint32)


def _widths(bits: int) -> Iterator[tuple[int, int]]:
    shift = 0
    for width in (32, 16, 8, 4, 2, 1):
        if bits & width:
            yield shift, width
            shift += width


def packed_size(count: int, bits: int) -> int:
    return sum((count * width + 7) // 8 for _, width in _widths(bits))


def pack(values: Array, bits: int) -> bytes:
    """The low `bits` of each unsigned value."""
    return b"".join(planes(values, bits))


def planes(values: Array, bits: int) -> Iterator[memoryview]:
    """The pieces of `pack`, for a caller that joins them to something else."""
    for shift, width in _widths(bits):
        plane = (values >> shift if shift else values).astype(word(width), copy=False)
        if width < 8:
            runs = np.zeros((8 // width, packed_size(len(values), width)), np.uint8)
            np.bitwise_and(plane, (1 << width) - 1, out=runs.reshape(-1)[: len(values)])
            plane = runs[0]
            for index in range(1, len(runs)):
                plane |= runs[index] * np.uint8(1 << index * width)
        yield np.ascontiguousarray(plane).data


def unpack(data: bytes | memoryview, count: int, bits: int) -> Array:
    """What `pack` wrote. The result may be a read-only view of `data`."""
    if len(data) != packed_size(count, bits):
        raise WireError(f"{count} values of {bits} bits take {packed_size(count, bits)} bytes, not {len(data)}")
    values, offset, dtype = np.empty(0), 0, word(bits)
    for shift, width in _widths(bits):
        size = packed_size(count, width)
        plane = np.frombuffer(data[offset : offset + size], word(width))
        offset += size
        if width < 8:
            plane = np.concatenate([plane >> start for start in range(0, 8, width)])[:count] & ((1 << width) - 1)
        plane = plane.astype(dtype, copy=False)
        values = values | plane * dtype.type(1 << shift) if shift else plane
    return values


def to_bitmap(members: Iterable[int] | Array, size: int) -> bytes:
    flags = np.zeros(size, bool)
    flags[members if isinstance(members, np.ndarray) else list(members)] = True
    return np.packbits(flags, bitorder="little").tobytes()


def from_bitmap(bitmap: bytes, size: int) -> Array:
    """The members, in rising order."""
    if len(bitmap) != (size + 7) // 8:
        raise WireError(f"a bitmap of {size} takes {(size + 7) // 8} bytes, not {len(bitmap)}")
    return np.flatnonzero(np.unpackbits(np.frombuffer(bitmap, np.uint8), count=size, bitorder="little").view(bool))


def split(data: bytes, size: int, count: int) -> list[bytes]:
    """Exactly `count` items of `size` bytes."""
    if len(data) != size * count:
        raise WireError(f"{count} items of {size} bytes take {size * count} bytes, not {len(data)}")
    return [data[start : start + size] for start in range(0, len(data), size)]
