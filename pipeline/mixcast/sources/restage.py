"""A scratch copy of a window, for sources whose chunks cut across the blocks.

A store chunked as (24 hours, every output) would be decoded once for each block. Instead it is
cut into tiles of whole chunks, each decoded once and written raw, block after block. A block is
then one byte range of each tile above it.
"""

import itertools
import math
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from dask.delayed import Delayed

from mixcast.sources.arrays import Key, expand, gather
from mixcast.sources.assemble import as_task
from mixcast.sources.calendars import Integers
from mixcast.sources.stack import Part, Stack
from mixcast.store.places import Disk, Place, place_at
from mixcast.strips import strips

_TILE_BYTES = 2**25
_MOST_TILE_BYTES = 2**27
_TOLERABLE_WASTE_BYTES = 2**28


@dataclass(frozen=True)
class Tiles:
    place: Place
    dtype: np.dtype
    shape: tuple[int, ...]
    tile: tuple[int, ...]
    block: tuple[int, ...]
    skip: int
    """Rows before the window, which line tiles up with the source's chunks and are not stored."""

    def bounds(self, at: Sequence[int]) -> list[slice]:
        """The stored part of the tile at a place in the grid of tiles."""
        lowest = (self.skip, *[0] * len(self.block))
        return [
            slice(max(n * size, low), min((n + 1) * size, length))
            for n, size, low, length in zip(at, self.tile, lowest, self.shape, strict=True)
        ]

    def write(self, at: Sequence[int], loaded: Iterator[np.ndarray]) -> None:
        shape = [span.stop - span.start for span in self.bounds(at)]
        values = next(loaded).reshape(shape)
        cells = itertools.product(*map(strips, shape[1:], self.block))
        blocks = (np.ascontiguousarray(values[:, *cell]).data for cell in cells)
        if not isinstance(self.place, Disk):
            return self.place.write(_name(at), b"".join(blocks))
        # Scratch need not outlive a crash, so it is not synced. The rename keeps a repeated
        # task from emptying a tile that is being read.
        unfinished = self.place.path / uuid.uuid4().hex
        with unfinished.open("wb") as file:
            file.writelines(blocks)
        unfinished.replace(self.place.path / _name(at))
        return None

    def load(self, key: Key) -> np.ndarray:
        rows = expand(key[0]) + self.skip
        return gather(self._read, (rows, *key[1:]), (self.tile[0], *self.block))

    def _read(self, box: tuple[slice, ...]) -> np.ndarray:
        at = [span.start // size for span, size in zip(box, self.tile, strict=True)]
        rows, *columns = self.bounds(at)
        widths = [span.stop - span.start for span in columns]
        shape, within = [rows.stop - rows.start], [_from(rows.start, box[0])]
        offset = 0
        for axis, (span, tile, size) in enumerate(zip(box[1:], columns, self.block, strict=True)):
            start = span.start // size * size
            offset += math.prod(shape) * (start - tile.start) * math.prod(widths[axis + 1 :])
            shape.append(min(size, tile.stop - start))
            within.append(_from(start, span))
        return self._range(_name(at), offset, math.prod(shape)).reshape(shape)[*within]

    def _range(self, name: str, offset: int, count: int) -> np.ndarray:
        start, end = offset * self.dtype.itemsize, (offset + count) * self.dtype.itemsize
        if isinstance(self.place, Disk):
            return np.fromfile(self.place.path / name, self.dtype, count, offset=start)
        from zarr.abc.store import RangeByteRequest
        from zarr.core.buffer import default_buffer_prototype
        from zarr.core.sync import sync

        store = self.place.zarr_store(read_only=True)
        found = sync(store.get(name, default_buffer_prototype(), RangeByteRequest(start, end)))
        return found.as_numpy_array().view(self.dtype).copy()


def _name(at: Sequence[int]) -> str:
    return "-".join(map(str, at))


def _from(origin: int, span: slice) -> slice:
    return slice(span.start - origin, span.stop - origin)


def _overheads(stack: Stack, cell: Sequence[int]) -> list[float]:
    """Along each dimension, how many times over the chunks are decoded when read by `cell`."""
    part = stack.parts[0]
    overheads = []
    for dim, place, size in zip(stack.outputs.dims, stack.places[0], cell, strict=True):
        there = np.flatnonzero(place >= 0)
        chunk = dict(zip(part.dims, part.chunks, strict=True)).get(dim, 1)
        visits = np.unique(there // size * (place.max() + 1) + place[there] // chunk).size
        overheads.append(visits / max(np.unique(place[there] // chunk).size, 1))
    return overheads


def is_wasteful(stack: Stack, seconds: Integers) -> bool:
    overhead = math.prod(_overheads(stack, list(stack.outputs.chunks.values())))
    rows = max(len(seconds), stack.parts[0].chunks[0])
    waste = (overhead - 1) * rows * stack.outputs.size * stack.dtype.itemsize
    return bool(seconds.size) and overhead > 2.5 and waste > _TOLERABLE_WASTE_BYTES


def _tile_shape(stack: Stack) -> tuple[int, ...]:
    part, outputs = stack.parts[0], stack.outputs
    chunks = dict(zip(part.dims, part.chunks, strict=True))
    cell = [math.ceil(chunks.get(dim, 1) / size) * size for dim, size in outputs.chunks.items()]
    # Where labels were shuffled, any block may need any chunk.
    cell = [
        math.ceil(length / size) * size if overhead > 2.5 else size
        for size, length, overhead in zip(cell, outputs.shape, _overheads(stack, cell), strict=True)
    ]
    row_bytes = math.prod(map(min, cell, outputs.shape)) * stack.dtype.itemsize
    height = part.chunks[0] * max(_TILE_BYTES // (row_bytes * part.chunks[0]), 1)
    return (math.ceil(height / math.ceil(height * row_bytes / _MOST_TILE_BYTES)), *cell)


def plan(stack: Stack, seconds: Integers, scratch: Any) -> tuple[Stack, list[Delayed]]:
    """The stack that reads the copy, and the tasks that must write it first."""
    if not seconds.size:
        return stack, []
    outputs, first, tile = stack.outputs, stack.parts[0], _tile_shape(stack)
    skip = int(np.count_nonzero(first.seconds < seconds[0])) % min(first.chunks[0], tile[0])
    shape, block = (skip + len(seconds), *outputs.shape), tuple(outputs.chunks.values())
    place = place_at(scratch) / uuid.uuid4().hex
    place.create()
    tiles = Tiles(place, stack.dtype, shape, tile, block, skip)
    tasks = []
    for at in np.ndindex(*(math.ceil(n / size) for n, size in zip(shape, tile, strict=True))):
        rows, *columns = tiles.bounds(at)
        box = [np.arange(span.start, span.stop) for span in columns]
        requests = stack.requests(seconds[_from(skip, rows)], [box])
        tasks.append(as_task("restage", partial(tiles.write, at), requests))
    dims = (first.dims[0], *outputs.dims)
    part = Part(first.name, tiles, dims, (tile[0], *block), seconds, outputs.labels)
    return replace(stack, parts=(part,)), tasks
