"""What a reading task does: load pieces, put them side by side, and lay them on model steps."""

import math
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

import dask
import numpy as np
from dask.delayed import Delayed
from dask.task_spec import Task

from mixcast.errors import InputError
from mixcast.sources import calendars
from mixcast.sources.arrays import Key, outer
from mixcast.sources.calendars import Integers

_NETCDF_FILL = 9.9e36
"""NetCDF fills unwritten floats with 9.97e36, and no attribute says so."""


class Loadable(Protocol):
    def load(self, key: Key) -> np.ndarray: ...


def find_runs(rows: Integers, targets: Integers) -> Integers:
    """(row, target, length) of each stretch in which both count up together."""
    breaks = (np.diff(rows, prepend=-2) != 1) | (np.diff(targets, prepend=-2) != 1)
    starts = np.flatnonzero(breaks)
    return np.column_stack([rows[starts], targets[starts], np.diff(starts, append=len(rows))])


@dataclass(frozen=True, eq=False)
class Piece:
    """What one array gives to a request."""

    name: str
    array: Any
    """A `Loadable` to be read at `key`, or the values themselves in a NumPy or Dask array."""
    key: Key | None
    axes: tuple[int, ...]
    """The array's axes in the order of the request's."""
    shape: tuple[int, ...]
    columns: Key
    runs: Integers
    """Where its rows go."""
    seconds: Integers | None
    """The time of each row, kept only where stamps repeat, for the message if they disagree."""

    def load(self, dtype: np.dtype) -> np.ndarray:
        return load_values(self.array, self.key, dtype, self.axes).reshape(-1, *self.shape)


def load_values(array: Any, key: Key | None, dtype: np.dtype, axes: Sequence[int]) -> np.ndarray:
    """A new C-ordered array, in which whatever is not a finite value is NaN."""
    if key is None:
        values = np.array(array.transpose(*axes), dtype, order="C")
    else:
        values = np.ascontiguousarray(array.load(key).transpose(axes), dtype)
    if max(np.fmax.reduce(values, None), -np.fmin.reduce(values, None)) > _NETCDF_FILL:
        return np.where(np.abs(values) > _NETCDF_FILL, np.nan, values)
    return values


@dataclass(frozen=True, eq=False)
class Request:
    """Values at some of the source's own times, for a box of outputs."""

    pieces: tuple[Piece, ...]
    shape: tuple[int, ...]
    dtype: np.dtype
    calendar: str

    def load(self) -> np.ndarray:
        """A (times, outputs) array."""
        flat = (self.shape[0], math.prod(self.shape[1:]))
        if len(self.pieces) == 1:
            (piece,) = self.pieces
            if piece.shape == self.shape[1:] and piece.runs.tolist() == [[0, 0, self.shape[0]]]:
                return piece.load(self.dtype).reshape(flat)
        result = np.full(self.shape, np.nan, self.dtype)
        for piece in self.pieces:
            values = piece.load(self.dtype)
            for row, target, length in piece.runs.tolist():
                where = outer((slice(target, target + length), *piece.columns))
                new = values[row : row + length]
                if piece.seconds is not None:
                    new = self._agree(result[where], new, piece.name, piece.seconds[row:])
                result[where] = new
        return result.reshape(flat)

    def _agree(self, old: np.ndarray, new: np.ndarray, name: str, seconds: Integers) -> np.ndarray:
        clash = np.abs(old - new) > 1e-6 * np.abs(old)
        if clash.any():
            first = np.unravel_index(clash.argmax(), clash.shape)
            raise InputError(
                f"{name}: the time {calendars.to_stamps(seconds[first[0]], self.calendar)} is a "
                f"duplicate with conflicting values, {old[first]:g} and {new[first]:g}. Remove the "
                "wrong one. If these are local times at a clock change, convert them to UTC."
            )
        return np.where(np.isnan(old), new, old)


@dataclass(frozen=True, eq=False)
class Regrid:
    """Moves rows to their steps, averages those that share one, and bridges skipped hours."""

    count: int
    runs: Integers
    shared_rows: Integers
    shared_targets: Integers
    bridges: tuple[tuple[int, int], ...]
    margin: int
    """Leading steps that are there only for a bridge to start from."""

    @classmethod
    def plan(
        cls, targets: Integers, count: int, bridges: Sequence[tuple[int, int]] = (), margin: int = 0
    ) -> "Regrid":
        shares = np.bincount(targets, minlength=count)[targets] > 1
        alone, shared = np.flatnonzero(~shares), np.flatnonzero(shares)
        shared = shared[np.argsort(targets[shared], kind="stable")]
        runs = find_runs(alone, targets[alone])
        return cls(count, runs, shared, targets[shared], tuple(bridges), margin)

    def __call__(self, values: np.ndarray) -> np.ndarray:
        if len(values) == self.count and self.runs.tolist() == [[0, 0, self.count]]:
            return values
        result = np.full((self.count, values.shape[1]), np.nan, values.dtype)
        for row, target, length in self.runs.tolist():
            result[target : target + length] = values[row : row + length]
        if self.shared_rows.size:
            targets, starts = np.unique(self.shared_targets, return_index=True)
            shared = values[self.shared_rows]
            counts = np.add.reduceat(~np.isnan(shared), starts, dtype=int)
            sums = np.add.reduceat(np.nan_to_num(shared), starts, dtype=float)
            result[targets] = sums / np.where(counts, counts, np.nan)
        for left, right in self.bridges:
            weight = np.linspace(0, 1, right - left + 1)[1:-1, None]
            result[left + 1 : right] = result[left] + weight * (result[right] - result[left])
        return result[self.margin :]


def as_task(name: str, finish: Callable[..., Any], requests: Sequence[Request]) -> Delayed:
    """A task that loads requests and hands them to `finish`, as an iterator."""
    key = f"{name}-{uuid.uuid4().hex}"
    lazy = [p.array for r in requests for p in r.pieces if dask.is_dask_collection(p.array)]
    if not lazy:
        # Inside a partial, Dask does not search the requests for collections, which is slow.
        return Delayed(key, {key: Task(key, partial(_run, finish, requests))})
    requests = [_with_values(request, lambda: None) for request in requests]
    return dask.delayed(partial(_run, finish, requests), name=name)(*lazy, dask_key_name=key)


def _run(finish: Callable[..., Any], requests: Sequence[Request], *computed: np.ndarray) -> Any:
    values = iter(computed)
    return finish(_with_values(request, values.__next__).load() for request in requests)


def _with_values(request: Request, take: Callable[[], Any]) -> Request:
    """Swaps Dask arrays for None on the way out, and None for their values on the way back."""
    pieces = tuple(
        replace(p, array=take()) if p.array is None or dask.is_dask_collection(p.array) else p
        for p in request.pieces
    )
    return replace(request, pieces=pieces)
