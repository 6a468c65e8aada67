"""One array on disk, read a few chunks at a time so that memory stays bounded."""

import itertools
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import xarray as xr

from mixcast.errors import InputError, MixcastError
from mixcast.sources.calendars import Integers

Index: TypeAlias = slice | Integers
Key: TypeAlias = tuple[Index, ...]

NETCDF_LOCK = threading.RLock()
"""HDF5 is not thread-safe, and xarray's own lock does not cover opening and closing."""
_VALUES_AT_ONCE = 2**21


def compact(positions: Integers) -> Index:
    """A slice where one will do."""
    if np.all(np.diff(positions) == 1):
        return slice(int(positions[0]), int(positions[-1]) + 1)
    return positions


def expand(index: Index) -> Integers:
    return np.arange(index.start, index.stop) if isinstance(index, slice) else index


def outer(key: Key) -> Any:
    """A NumPy index that treats each axis on its own."""
    if sum(not isinstance(index, slice) for index in key) < 2:
        return key
    return np.ix_(*map(expand, key))


def gather(
    read: Callable[[tuple[slice, ...]], np.ndarray], key: Key, cell: Sequence[int]
) -> np.ndarray:
    """The values at `key`, through one call of `read` for each cell that holds some of them."""
    cuts = [list(_cut(expand(index), size)) for index, size in zip(key, cell, strict=True)]
    result = None
    for cut in itertools.product(*cuts):
        box, within, target = zip(*cut, strict=True)
        values = read(box)[outer(within)]
        if all(len(axis) == 1 for axis in cuts):
            return values
        if result is None:
            result = np.empty([len(expand(index)) for index in key], values.dtype)
        result[outer(target)] = values
    assert result is not None
    return result


def _cut(positions: Integers, size: int) -> Iterator[tuple[slice, Index, Index]]:
    cells = positions // size
    order = np.argsort(cells, kind="stable")
    for target in np.split(order, np.flatnonzero(np.diff(cells[order])) + 1):
        inside = positions[target]
        first = int(inside.min())
        yield slice(first, int(inside.max()) + 1), compact(inside - first), compact(target)


def whole_chunks(shape: Sequence[int], chunks: Sequence[int], values: int) -> list[int]:
    """As many chunks as hold about `values` values, and at least one. Last axes grow first."""
    cell = list(map(min, shape, chunks))
    for axis in reversed(range(len(cell))):
        cell[axis] = min(cell[axis] * max(values // math.prod(cell), 1), shape[axis])
    return cell


@dataclass(frozen=True, eq=False)
class StoredArray:
    """A lazily indexed variable. It pickles as its URL and metadata."""

    name: str
    variable: xr.Variable
    dims: tuple[str, ...]
    """The axes of keys and results, time first."""
    chunks: tuple[int, ...]
    close: Callable[[], None] | None = None
    """Closes a NetCDF file, which nobody could replace while it stayed open."""

    def load(self, key: Key) -> np.ndarray:
        shape = [self.variable.sizes[dim] for dim in self.dims]
        cell = whole_chunks(shape[::-1], self.chunks[::-1], _VALUES_AT_ONCE)[::-1]
        # zarr decodes ten chunks at once, so only small ones can be asked for together.
        if math.prod(self.chunks) <= _VALUES_AT_ONCE and all(isinstance(i, slice) for i in key):
            cell = shape
        with NETCDF_LOCK if self.close else nullcontext():
            try:
                return gather(self._read, key, cell)
            except (MixcastError, MemoryError):
                raise
            except Exception:
                return gather(self._read_chunk, key, self.chunks if max(self.chunks) > 1 else cell)
            finally:
                if self.close:
                    self.close()

    def _read(self, box: tuple[slice, ...]) -> np.ndarray:
        selected = self.variable.isel(dict(zip(self.dims, box, strict=True)))
        return selected.values.transpose(selected.get_axis_num(self.dims))

    def _read_chunk(self, box: tuple[slice, ...]) -> np.ndarray:
        """A second try, chunk by chunk, to name the one at fault."""
        try:
            return self._read(box)
        except (MixcastError, MemoryError):
            raise
        except Exception as error:
            at = {d: s.start // n for d, s, n in zip(self.dims, box, self.chunks, strict=True)}
            chunk = "/".join(str(at[str(dim)]) for dim in self.variable.dims)
            where = ", ".join(f"{d} {s.start}" for d, s in zip(self.dims, box, strict=True))
            raise InputError(
                f"{self.name}: chunk {chunk} (at {where}) cannot be read: {error}. "
                "It is damaged or unreadable; restore it or write it again."
            ) from error
