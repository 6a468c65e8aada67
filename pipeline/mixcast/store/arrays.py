"""One zarr v3 array: its metadata, and its chunks as bytes.

zarr's own arrays write in place and never sync. Publishing needs a chunk's bytes in hand, to put
them aside first, so the one codec chain that every store uses is applied here.
"""

import itertools
import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr
from numcodecs import Blosc, VLenUTF8

Region = Mapping[str, slice]
Selection = Mapping[str, slice | np.ndarray]
Cell = tuple[int, ...]

_EPOCH = "seconds since 1970-01-01"
_NUMPY_CALENDAR = "proleptic_gregorian"
_BLOSC = Blosc("lz4", clevel=5, shuffle=Blosc.SHUFFLE)
# xarray reads every index on opening, so an index must stay in few chunks as it grows.
_INDEX_CHUNK = 8192


@dataclass(frozen=True)
class Array:
    dims: tuple[str, ...]
    shape: tuple[int, ...]
    chunks: tuple[int, ...]
    data_type: str
    attrs: dict[str, Any]
    # zarr allows "/" or "." in chunks' keys, so an array can be rewritten beside its old self.
    separator: str = "/"

    @classmethod
    def like(cls, variable: xr.Variable, chunks: Mapping[str, int], name: str) -> "Array":
        """The array that holds a variable. Dimensions absent from `chunks` are left whole."""
        dims = tuple(map(str, variable.dims))
        if dims == (name,):
            chunks = {name: _INDEX_CHUNK}
        sizes = zip(dims, variable.shape, strict=True)
        grid = tuple(int(chunks.get(dim, max(size, 1))) for dim, size in sizes)
        data_type, encoding = _encoding(variable)
        return cls(dims, variable.shape, grid, data_type, plain(variable.attrs) | encoding)

    @classmethod
    def from_metadata(cls, metadata: dict[str, Any]) -> "Array":
        return cls(
            tuple(metadata.get("dimension_names") or ()),
            tuple(metadata["shape"]),
            tuple(metadata["chunk_grid"]["configuration"]["chunk_shape"]),
            metadata["data_type"],
            metadata["attributes"],
            metadata["chunk_key_encoding"]["configuration"]["separator"],
        )

    def metadata(self) -> dict[str, Any]:
        text = self.data_type == "string"
        serialiser = (
            {"name": "vlen-utf8", "configuration": {}}
            if text
            else {"name": "bytes", "configuration": {"endian": "little"}}
        )
        blosc = {"cname": "lz4", "clevel": 5, "shuffle": "shuffle", "blocksize": 0}
        blosc["typesize"] = 1 if text else self.dtype.itemsize
        return {
            "zarr_format": 3,
            "node_type": "array",
            "shape": self.shape,
            "data_type": self.data_type,
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": self.chunks}},
            "chunk_key_encoding": {
                "name": "default",
                "configuration": {"separator": self.separator},
            },
            "fill_value": "NaN" if self.dtype.kind == "f" else self.fill_value,
            "codecs": [serialiser, {"name": "blosc", "configuration": blosc}],
            "dimension_names": self.dims,
            "attributes": self.attrs,
        }

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(object if self.data_type == "string" else self.data_type)

    @property
    def fill_value(self) -> Any:
        return {"f": np.nan, "O": "", "b": False}.get(self.dtype.kind, 0)

    @property
    def sizes(self) -> dict[str, int]:
        return dict(zip(self.dims, self.shape, strict=True))

    def resized(self, sizes: Mapping[str, int]) -> "Array":
        return replace(self, shape=tuple(int(sizes.get(*item)) for item in self.sizes.items()))

    def cells(self, region: Region) -> Iterator[Cell]:
        """The positions, in the chunk grid, of the chunks that a region touches."""
        spans = (range(size)[region.get(dim, slice(None))] for dim, size in self.sizes.items())
        return itertools.product(
            *(
                range(span.start // step, -(-span.stop // step))
                for span, step in zip(spans, self.chunks, strict=True)
            )
        )

    def split(self, values: np.ndarray, starts: Mapping[str, int]) -> Iterator[tuple[Cell, bytes]]:
        """Encode values that begin at a chunk's corner as whole chunks."""
        values = self._to_stored(np.asarray(values))
        corner = [starts.get(dim, 0) for dim in self.dims]
        if any(start % step for start, step in zip(corner, self.chunks, strict=True)):
            raise ValueError(f"{dict(starts)} is not the corner of a chunk of {self.chunks}")
        ends = np.add(corner, values.shape)
        if (ends > self.shape).any():
            raise ValueError(f"values that end at {ends} do not fit in {self.shape}")
        for cell in self.cells(dict(zip(self.dims, map(slice, corner, ends), strict=True))):
            within: list[Any] = [
                slice(index * step - start, (index + 1) * step - start)
                for index, step, start in zip(cell, self.chunks, corner, strict=True)
            ]
            yield cell, self.encode(values[(*within, ...)])

    def encode(self, values: np.ndarray) -> bytes:
        chunk = np.ascontiguousarray(self.padded(values, self.chunks), self.dtype).reshape(-1)
        return _BLOSC.encode(VLenUTF8().encode(chunk) if self.data_type == "string" else chunk)

    def decode(self, data: bytes) -> np.ndarray:
        raw = _BLOSC.decode(data)
        text = self.data_type == "string"
        flat = VLenUTF8().decode(raw) if text else np.frombuffer(raw, self.dtype)
        return flat.reshape(self.chunks)

    def padded(self, values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        if values.shape == shape:
            return values
        whole = np.full(shape, self.fill_value, self.dtype)
        whole[tuple(map(slice, values.shape))] = values
        return whole

    def gather(self, fetch: Callable[[Cell], bytes | None], selection: Selection) -> np.ndarray:
        """Read by slices or integer arrays, each of which picks along its own dimension."""
        picks = [_indices(selection.get(dim, slice(None)), n) for dim, n in self.sizes.items()]
        values = np.full([len(pick) for pick in picks], self.fill_value, self.dtype)
        for parts in itertools.product(*map(_by_chunk, picks, self.chunks)):
            if (data := fetch(tuple(part[0] for part in parts))) is not None:
                chunk = self.decode(data)
                values[_outer([part[1] for part in parts])] = chunk[
                    _outer([part[2] for part in parts])
                ]
        return self._from_stored(values)

    def variable(self, values: np.ndarray) -> xr.Variable:
        """Values that were read, with the attributes that they had before they were encoded."""
        encoded = self.attrs.get("units") == _EPOCH or "dtype" in self.attrs
        hidden = {"coordinates", *(("units", "calendar", "dtype") if encoded else ())}
        attrs = {key: value for key, value in self.attrs.items() if key not in hidden}
        return xr.Variable(self.dims, values, attrs)

    def _to_stored(self, values: np.ndarray) -> np.ndarray:
        if values.dtype.kind in "mM":
            return values.astype(f"{values.dtype.kind}8[s]").astype(np.int64)
        if self.attrs.get("units") == _EPOCH and values.dtype == object:
            import cftime

            return np.asarray(cftime.date2num(values, _EPOCH, self.attrs["calendar"]), np.int64)
        if self.data_type == "string":
            return np.asarray(np.frompyfunc(_text, 1, 1)(values), object)
        return values

    def _from_stored(self, values: np.ndarray) -> np.ndarray:
        if self.attrs.get("dtype") == "timedelta64[s]":
            return values.astype("m8[s]")
        if self.attrs.get("units") != _EPOCH:
            return values
        if self.attrs["calendar"] == _NUMPY_CALENDAR:
            return values.astype("M8[s]")
        import cftime

        return np.asarray(cftime.num2date(values, _EPOCH, self.attrs["calendar"]))


def chunk_key(name: str, cell: Cell, separator: str = "/") -> str:
    return separator.join([f"{name}/c", *map(str, cell)])


def plain(attrs: Mapping[Any, Any]) -> dict[str, Any]:
    """Attributes as strict JSON, which has no arrays and no NaN."""
    return json.loads(to_json(dict(attrs)), parse_constant=str)


def to_json(value: Any) -> str:
    return json.dumps(
        value,
        default=lambda item: item.tolist() if _is_numeric(item) else str(item),
    )


def _is_numeric(item: Any) -> bool:
    return isinstance(item, np.ndarray | np.generic) and item.dtype.kind not in "mM"


def _encoding(variable: xr.Variable) -> tuple[str, dict[str, str]]:
    """Times are whole seconds, whatever the first of them might suggest."""
    kind = variable.dtype.kind
    if kind == "M":
        return "int64", {"units": _EPOCH, "calendar": _NUMPY_CALENDAR}
    if kind == "m":
        return "int64", {"units": "seconds", "dtype": "timedelta64[s]"}
    if kind in "biuf":
        return variable.dtype.name, {}
    first = variable.values.flat[0] if variable.size else None
    if calendar := getattr(first, "calendar", None):
        return "int64", {"units": _EPOCH, "calendar": calendar}
    return "string", {}


def _text(label: Any) -> str:
    if isinstance(label, bytes):
        return label.decode()
    return "" if label is None or label != label else str(label)


def _indices(pick: slice | np.ndarray, size: int) -> np.ndarray:
    if isinstance(pick, slice):
        return np.arange(*pick.indices(size))
    pick = np.asarray(pick, np.intp)
    if pick.size and not 0 <= pick.min() <= pick.max() < size:
        raise IndexError(f"positions from {pick.min()} to {pick.max()} in a dimension of {size}")
    return pick


def _by_chunk(pick: np.ndarray, step: int) -> list[tuple[int, np.ndarray, np.ndarray]]:
    """For each chunk picked from: its index, and the positions in the result and in the chunk."""
    order = np.argsort(pick // step, kind="stable")
    indices, firsts = np.unique(pick[order] // step, return_index=True)
    groups = zip(indices, np.split(order, firsts[1:]), strict=False)
    return [(int(index), where, pick[where] % step) for index, where in groups]


def _outer(picks: list[np.ndarray]) -> tuple[Any, ...]:
    if all((np.diff(pick) == 1).all() for pick in picks):  # slices copy many times faster
        return tuple(slice(pick[0], pick[-1] + 1) for pick in picks)
    return np.ix_(*picks)
