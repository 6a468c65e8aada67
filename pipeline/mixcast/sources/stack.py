"""Arrays from several files and variables, seen as one (time, output) array."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import xarray as xr
from dask.delayed import Delayed

from mixcast.sources.arrays import Key, compact, expand, whole_chunks
from mixcast.sources.assemble import Loadable, Piece, Request, as_task, find_runs, load_values
from mixcast.sources.calendars import Integers
from mixcast.sources.outputs import Box, Outputs, find_labels
from mixcast.strips import strips

Finish: TypeAlias = Callable[[np.ndarray], np.ndarray]
_SCAN_VALUES = 2**16


@dataclass(frozen=True, eq=False)
class Part:
    """One variable of one file."""

    name: str
    array: Loadable | xr.Variable
    """A variable is in memory or Dask-backed."""
    dims: tuple[str, ...]
    """The array's axes, time first."""
    chunks: tuple[int, ...]
    seconds: Integers
    labels: dict[str, pd.Index]
    """For each output dimension, including one that stacks variables and is not in `dims`."""

    def select(self, key: Key) -> tuple[Any, Key | None]:
        """What a task needs to get these values."""
        if isinstance(self.array, xr.Variable):
            return self.array[key].data, None
        return self.array, key

    @cached_property
    def _has_values(self) -> np.ndarray:
        """The rows that are known to. A job asks many times, and a chunk can be large."""
        return np.zeros(len(self.seconds), bool)

    def observed_row(self, rows: slice, dtype: np.dtype, last: bool) -> int | None:
        """The first or last of these rows that has a value, reading as few chunks as it can."""
        shape = [len(self.labels[dim]) for dim in self.dims[1:]]
        height, *cell = whole_chunks([len(self.seconds), *shape], self.chunks, _SCAN_VALUES)
        starts = range(rows.start // height * height, rows.stop, height)
        end = -1 if last else 0
        for start in reversed(starts) if last else starts:
            slab = np.arange(max(start, rows.start), min(start + height, rows.stop))
            for columns in itertools.product(*map(strips, shape, cell)):
                if self._has_values[slab[end]]:
                    break
                array, key = self.select((compact(slab), *columns))
                values = load_values(array, key, dtype, range(len(self.dims)))
                self._has_values[slab] |= ~np.isnan(values.reshape(len(slab), -1)).all(1)
            if (seen := slab[self._has_values[slab]]).size:
                return int(seen[end])
        return None


@dataclass(frozen=True, eq=False)
class Stack:
    parts: tuple[Part, ...]
    outputs: Outputs
    dtype: np.dtype
    calendar: str

    @cached_property
    def seconds(self) -> Integers:
        """Every time that some part has, sorted."""
        return _distinct(np.concatenate([part.seconds for part in self.parts]))

    @cached_property
    def places(self) -> list[list[Integers]]:
        """For each part and dimension, where the part keeps each label: -1 if it lacks it."""
        found: dict[tuple[str, int], Integers] = {}
        for part, (dim, labels) in itertools.product(self.parts, self.outputs.labels.items()):
            if (dim, id(part.labels[dim])) not in found:
                found[dim, id(part.labels[dim])] = find_labels(labels, part.labels[dim])
        return [[found[d, id(part.labels[d])] for d in self.outputs.dims] for part in self.parts]

    @cached_property
    def repeated(self) -> Integers:
        """Times at which some output may have two values."""
        by_variable: dict[Any, list[Integers]] = {}
        for part in self.parts:
            stacked = tuple(part.labels[dim][0] for dim in part.labels if dim not in part.dims)
            by_variable.setdefault(stacked, []).append(part.seconds)
        times = [np.sort(np.concatenate(group), kind="stable") for group in by_variable.values()]
        return _distinct(np.concatenate([t[1:][np.diff(t) == 0] for t in times]))

    def requests(self, seconds: Integers, boxes: Sequence[Box]) -> list[Request]:
        """For each box, how to get its values at sorted, distinct times."""
        pieces: list[list[Piece]] = [[] for _ in boxes]
        for part, places in zip(self.parts, self.places, strict=True):
            for index, piece in self._pieces(part, places, seconds, boxes):
                pieces[index].append(piece)
        return [
            Request(tuple(some), (len(seconds), *map(len, box)), self.dtype, self.calendar)
            for some, box in zip(pieces, boxes, strict=True)
        ]

    def _pieces(
        self, part: Part, places: list[Integers], seconds: Integers, boxes: Sequence[Box]
    ) -> Iterator[tuple[int, Piece]]:
        if not seconds.size:
            return
        rows = np.flatnonzero((part.seconds >= seconds[0]) & (part.seconds <= seconds[-1]))
        targets = np.searchsorted(seconds, part.seconds[rows])
        wanted = seconds[targets] == part.seconds[rows]
        if not wanted.any():
            return
        rows, targets = rows[wanted], targets[wanted]
        # Rows are read in time order, so that even a shuffled file lands in a few runs.
        order = np.argsort(targets, kind="stable")
        rows, runs = rows[order], find_runs(np.arange(len(rows)), targets[order])
        times = part.seconds[rows] if self.repeated.size else None
        row_key, array_dims = compact(rows), part.dims[1:]
        axes = (0, *(1 + array_dims.index(d) for d in self.outputs.dims if d in array_dims))
        for index, box in enumerate(boxes):
            own = [place[positions] for place, positions in zip(places, box, strict=True)]
            there = [np.flatnonzero(positions >= 0) for positions in own]
            if all(columns.size for columns in there):
                at = {
                    d: compact(o[t]) for d, o, t in zip(self.outputs.dims, own, there, strict=True)
                }
                array, key = part.select((row_key, *(at[dim] for dim in array_dims)))
                shape, columns = tuple(map(len, there)), tuple(map(compact, there))
                yield index, Piece(part.name, array, key, axes, shape, columns, runs, times)

    def read_blocks(self, seconds: Integers, finish: Finish) -> list[Delayed]:
        requests = self.requests(seconds, [block.positions for block in self.outputs.blocks])
        return [as_task("read", partial(_finish_one, finish), [request]) for request in requests]

    def read_points(self, seconds: Integers, flat_indices: Integers, finish: Finish) -> Delayed:
        boxes, picks, order = self.outputs.boxes_around(flat_indices)
        pick = partial(_finish_points, finish, picks, order)
        return as_task("sample", pick, self.requests(seconds, boxes))

    def observed(self, last: bool, until: float = math.inf) -> int | None:
        """The first or the last time, up to `until`, at which some output has a value."""
        sign = 1 if last else -1
        best = -math.inf
        for part in sorted(self.parts, key=lambda part: -(sign * part.seconds).max()):
            rows = np.flatnonzero((part.seconds <= until) & (sign * part.seconds > best))
            # In an unsorted file, the stretches that are in order are searched one by one.
            rows = rows[np.argsort(part.seconds[rows], kind="stable")]
            for first, _, length in find_runs(rows, np.arange(len(rows))).tolist()[::-sign]:
                row = part.observed_row(slice(first, first + length), self.dtype, last)
                if row is not None:
                    best = sign * part.seconds[row]
                    break
        return None if best == -math.inf else int(sign * best)

    def check_repeats(self) -> None:
        """Refuses conflicting duplicates early. Any that this leaves are caught when read."""
        some = self.repeated[-max(2**22 // self.outputs.size, 1) :]
        if some.size:
            everything = [expand(slice(0, length)) for length in self.outputs.shape]
            self.requests(some, [everything])[0].load()


def _distinct(seconds: Integers) -> Integers:
    seconds = np.sort(seconds, kind="stable")  # Linear on times that are nearly in order.
    return seconds[np.diff(seconds, prepend=seconds[:1] - 1) > 0]


def _finish_one(finish: Finish, loaded: Iterator[np.ndarray]) -> np.ndarray:
    return finish(next(loaded))


def _finish_points(
    finish: Finish, picks: list[Integers], order: Integers, loaded: Iterator[np.ndarray]
) -> np.ndarray:
    columns = [values[:, pick] for values, pick in zip(loaded, picks, strict=True)]
    return finish(np.concatenate(columns, axis=1).take(order, axis=1))
