"""The outputs of a source: their labels, and the blocks in which they are read and written."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import xarray as xr

from mixcast.sources.calendars import Integers
from mixcast.strips import strips

Box: TypeAlias = Sequence[Integers]
"""Positions along each output dimension."""

BLOCK_SIZE = 1024
_PANEL_BLOCKS = 16


@dataclass(frozen=True)
class Block:
    """One cell of the chunk grid. Its outputs are numbered in C order within `region`."""

    index: int
    region: dict[str, slice]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(span.stop - span.start for span in self.region.values())

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def positions(self) -> tuple[Integers, ...]:
        return tuple(np.arange(span.start, span.stop) for span in self.region.values())


@dataclass(frozen=True, eq=False)
class Outputs:
    coords: xr.Dataset
    chunks: dict[str, int]
    """The shape of a block. Its keys give the order of the dimensions."""

    @property
    def dims(self) -> tuple[str, ...]:
        return tuple(self.chunks)

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.coords.sizes[dim] for dim in self.dims)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def labels(self) -> dict[str, pd.Index]:
        return {dim: self.coords.get_index(dim) for dim in self.dims}

    @cached_property
    def blocks(self) -> tuple[Block, ...]:
        cells = itertools.product(*map(strips, self.shape, self.chunks.values()))
        return tuple(
            Block(index, dict(zip(self.dims, cell, strict=True)))
            for index, cell in enumerate(cells)
        )

    def flat_indices(self, block: Block) -> Integers:
        """Where a block's outputs stand among all of them, in C order."""
        return np.ravel(np.ravel_multi_index(np.ix_(*block.positions), self.shape))

    def unravel(self, flat_indices: Any) -> tuple[Integers, ...]:
        return np.unravel_index(np.asarray(flat_indices, int), self.shape) if self.dims else ()

    def names(self, flat_indices: Any) -> list[str]:
        """Outputs as messages name them: `ERCO`, or `lat=40.0 lon=255.0`."""
        columns = [
            [f"{dim}=" * (len(self.dims) > 1) + str(label) for label in labels[at].to_numpy()]
            for (dim, labels), at in zip(
                self.labels.items(), self.unravel(flat_indices), strict=True
            )
        ]
        names = [" ".join(row) for row in zip(*columns, strict=True)]
        return names if self.dims else ["the series"] * len(flat_indices)

    def panel(self, count: int) -> Integers:
        """Up to `count` flat indices, spread evenly over few blocks so that they read quickly."""
        if count >= self.size:
            return np.arange(self.size)
        enough = max(_PANEL_BLOCKS, 2 * count // self.blocks[0].size)
        blocks = [self.blocks[index] for index in _spread(len(self.blocks), enough)]
        pool = np.concatenate([self.flat_indices(block) for block in blocks])
        return np.sort(pool[_spread(len(pool), count)])

    def boxes_around(self, flat_indices: Any) -> tuple[list[Box], list[Integers], Integers]:
        """Small boxes that hold scattered outputs, and where in each box they stand.

        Also the order that puts the picks, joined end to end, as `flat_indices` has them.
        """
        count = len(flat_indices)
        points = np.array(self.unravel(flat_indices), int).reshape(-1, count)
        groups = [np.arange(count)]
        if math.prod(len(np.unique(axis)) for axis in points) > 4 * count:
            cells = points // np.array(list(self.chunks.values()))[:, None]
            block = np.unique(cells, axis=1, return_inverse=True)[1].ravel()
            groups = [np.flatnonzero(block == index) for index in range(block.max() + 1)]
        boxes: list[Box] = []
        picks = []
        for group in groups:
            boxes.append([np.unique(axis) for axis in points[:, group]])
            pick = np.zeros_like(group)
            for side, axis in zip(boxes[-1], points[:, group], strict=True):
                pick = pick * len(side) + np.searchsorted(side, axis)
            picks.append(pick)
        return boxes, picks, np.argsort(np.concatenate(groups))


def _spread(length: int, count: int) -> Integers:
    count = min(count, length)
    return (2 * np.arange(count) + 1) * length // (2 * count)


def fit_chunks(shape: Sequence[int], stored: Sequence[int], target: int) -> list[int]:
    """Multiples or even parts of the stored chunks, of about `target` values."""
    chunks = list(map(min, shape, stored))
    for axis, chunk in enumerate(chunks):
        excess = math.prod(chunks) / target
        if excess > 2:
            ideal = max(chunk / excess, 1)
            sizes = range(math.ceil(ideal / 1.5), int(ideal * 1.5) + 1)
            divisors = [size for size in sizes if chunk % size == 0]
            if divisors and chunk < shape[axis]:
                chunks[axis] = min(divisors, key=lambda size: abs(size - ideal))
            else:
                chunks[axis] = math.ceil(chunk / min(round(excess), chunk))
    for axis in reversed(range(len(chunks))):
        chunks[axis] = min(chunks[axis] * max(round(target / math.prod(chunks)), 1), shape[axis])
    return chunks


def find_labels(wanted: pd.Index, among: pd.Index) -> Integers:
    """The position of each label, or -1. Text matches the number that it spells."""
    if wanted.equals(among):
        return np.arange(len(among))
    kinds = {wanted.dtype.kind, among.dtype.kind}
    if kinds == {"f"} and wanted.dtype != among.dtype:
        wanted, among = wanted.astype("float32"), among.astype("float32")
    elif "O" in kinds:
        wanted, among = wanted.astype(str), among.astype(str)
    return among.get_indexer(wanted).astype(np.int64)


def can_hold(known: pd.Index, added: pd.Index) -> bool:
    """Whether labels keep their meaning in the type that a store has for the known ones."""
    if known.dtype.kind not in "iuf":
        return True
    numbers = pd.to_numeric(added.to_numpy(), errors="coerce")
    if np.isnan(numbers).any():
        return False
    return bool((find_labels(added, pd.Index(numbers.astype(known.dtype)).unique()) >= 0).all())


def extend_coords(known: xr.Dataset, found: xr.Dataset, dims: Sequence[str]) -> xr.Dataset:
    """`known`, with the labels that only `found` has at the end of each dimension."""
    labels = {}
    for dim in dims:
        old, new = known.get_index(dim), found.get_index(dim)
        added = new[find_labels(new, old) < 0]
        if added.size:
            labels[dim] = old.append(added.astype(str) if old.dtype.kind == "O" else added)
    if not labels:
        return known
    grown = {
        name: xr.Variable(name, labels[name].to_numpy(), coord.attrs)
        if name in labels
        else _grown(coord, found.get(name), labels)
        for name, coord in known.coords.items()
        if labels.keys() & coord.dims
    }
    return known.drop_dims(labels).assign_coords(grown)


def _grown(
    old: xr.DataArray, found: xr.DataArray | None, labels: Mapping[Any, pd.Index]
) -> xr.Variable:
    """A further coordinate on more labels, with values from `found` where it had none."""
    sides = {dim: labels.get(dim, old.get_index(dim)) for dim in old.dims}
    margins = {dim: (0, len(side) - old.sizes[dim]) for dim, side in sides.items()}
    blank: Any = "" if old.dtype.kind in "OTU" else None
    grown = old.variable.pad(margins, constant_values=blank)
    if found is not None and set(found.dims) == set(old.dims):
        at = np.ix_(*(find_labels(found.get_index(dim), side) for dim, side in sides.items()))
        exact = old.dtype.kind in "iub" or old.dtype.kind != found.dtype.kind
        values = grown.values.astype(object if exact else grown.dtype)  # floats would round ids
        values[at] = found.transpose(*old.dims).values
        values[tuple(map(slice, old.shape))] = old.values
        if exact and blank is None:
            values = np.array(values.tolist())
        grown = grown.copy(data=values)
    return grown
