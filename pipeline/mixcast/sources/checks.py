"""From xarray Datasets to a checked `Stack`: which variable, which time axis, which labels."""

import difflib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import cftime
import numpy as np
import pandas as pd
import xarray as xr

from mixcast.errors import InputError
from mixcast.sources import calendars
from mixcast.sources.arrays import StoredArray
from mixcast.sources.outputs import BLOCK_SIZE, Outputs, extend_coords, fit_chunks
from mixcast.sources.stack import Part, Stack

VARIABLE = "variable"
_LINKS = ("bounds", "climatology", "grid_mapping")
_STALE_ATTRS = (*_LINKS, "coordinates", "actual_range", "valid_range", "valid_min", "valid_max")


@dataclass(frozen=True)
class Opened:
    name: str
    dataset: xr.Dataset
    close: Callable[[], None] | None = None
    location: str | None = None
    """The path or URL that workers will read; None for data in memory."""


def locations(files: Sequence[Opened]) -> tuple[str, ...]:
    return tuple(file.location for file in files if file.location)


def suggest(name: str, known: Sequence[str]) -> str:
    near = difflib.get_close_matches(name.lower(), [k.lower() for k in known], 1)
    return "".join(f" Did you mean {k!r}?" for k in known if [k.lower()] == near)


def candidates(files: Sequence[Opened]) -> list[str]:
    """The variables that hold numbers over time."""
    found: dict[str, None] = {}
    for file in files:
        data = file.dataset
        described = [{**v.encoding, **v.attrs} for v in data.variables.values()]
        linked = {str(notes[link]) for notes in described for link in _LINKS if link in notes}
        times = time_axes(data)
        if not times:
            raise InputError(
                f"{file.name} has no time axis: none of its dimensions "
                f"({', '.join(map(str, data.dims))}) has dates as its coordinate. Give the time "
                "dimension datetime values, or CF units such as 'hours since 2024-01-01'."
            )
        for name, array in data.data_vars.items():
            if array.dtype.kind in "fiub" and name not in linked and times.keys() & set(array.dims):
                found[str(name)] = None
    if not found:
        raise InputError(f"{files[0].name} has no variable that holds numbers over time. Add one.")
    return list(found)


def choose(files: Sequence[Opened], variables: Sequence[str], where: str) -> list[str]:
    known = candidates(files)
    # A table's column, such as "LBMP ($/MWHr)", is stored under a plainer name.
    titles = {v.attrs.get("long_name"): str(n) for n, v in files[0].dataset.variables.items()}
    variables = [name if name in known else titles.get(name, name) for name in variables]
    for name in variables:
        if name not in known:
            raise InputError(
                f"{where} has no variable {name!r} of numbers over time.{suggest(name, known)} "
                f"Give --variable one of: {', '.join(known)}."
            )
    return list(dict.fromkeys(variables)) or known


def is_time(variable: xr.Variable) -> bool:
    if variable.dtype == object and variable.size:
        return isinstance(variable.values.flat[0], cftime.datetime)
    return variable.dtype.kind == "M"


def time_axes(data: xr.Dataset | xr.DataArray) -> dict[str, xr.Variable]:
    """Dimensions that have dates as labels or, if they have no labels, as their only dates."""
    coords = data.coords.variables
    axes = {str(d): coords[d] for d in data.dims if d in coords and is_time(coords[d])}
    others = [c for c in coords.values() if c.ndim == 1 and not axes and is_time(c)]
    return {str(others[0].dims[0]): others[0]} if len(others) == 1 else axes


def stack_up(files: Sequence[Opened], variables: Sequence[str]) -> tuple[Stack, dict[str, Any]]:
    """The stack, and the attributes that its variables have in common."""
    arrays = [(f, f.dataset[name]) for name in variables for f in files if name in f.dataset]
    parts: list[Part] = []
    dims: tuple[str, ...] = ()
    coords, calendar = xr.Dataset(), ""
    for file, array in arrays:
        name = f"{file.name} ({array.name})"
        time_dim, stamps = _time_axis(array, name)
        own_dims = tuple(str(dim) for dim in array.dims if dim != time_dim)
        if not stamps.size and len(arrays) > len(variables):
            continue
        if not array.size:
            raise InputError(f"{name} is empty: its shape is {dict(array.sizes)}. Add data to it.")
        own = _output_coords(array, own_dims, name)
        if not parts:
            first, coords, dims, calendar = array, own, own_dims, calendars.calendar_of(stamps)
        elif set(own_dims) != set(dims) or calendars.calendar_of(stamps) != calendar:
            raise InputError(
                f"{name} and {parts[0].name} differ in their dimensions or calendars, so they "
                "cannot be read as one. Forecast them separately."
            )
        elif any(d not in array.coords and array.sizes[d] != coords.sizes[d] for d in dims):
            raise InputError(
                f"{name} and {parts[0].name} differ in size and have no labels to match their "
                "outputs by. Give each dimension a coordinate."
            )
        labels = {dim: own.get_index(dim) for dim in dims}
        if parts and all(labels[dim].equals(parts[-1].labels[dim]) for dim in dims):
            labels = {dim: parts[-1].labels[dim] for dim in dims}
        elif parts:
            coords = extend_coords(coords, own, dims)
        if len(variables) > 1:
            labels[VARIABLE] = pd.Index([array.name])
        parts.append(_part(file, array, name, (time_dim, *dims), stamps, labels))
    if not parts:
        raise InputError(f"{files[0].name} and the files beside it have no times. Add data.")
    shape = [coords.sizes[dim] for dim in dims]
    chunks = dict(zip(dims, fit_chunks(shape, parts[0].chunks[1:], BLOCK_SIZE), strict=True))
    units = _units(arrays)
    attrs = {k: v for k, v in first.attrs.items() if k not in _STALE_ATTRS}
    if len(variables) > 1:
        if VARIABLE in dims:
            raise InputError(
                f"{parts[0].name} has a dimension {VARIABLE!r}, along which several variables "
                "would be stacked. Rename it, or give one --variable."
            )
        coords = coords.assign_coords({VARIABLE: np.array(variables, object)})
        if any(units):
            coords = coords.assign_coords(variable_units=(VARIABLE, np.array(units, object)))
        together = BLOCK_SIZE // int(np.prod(list(chunks.values())))
        chunks = {VARIABLE: int(np.clip(together, 1, len(variables))), **chunks}
        attrs = {"units": units[0]} if len(set(units)) == 1 and units[0] else {}
    dtype = np.dtype("f4" if all(np.can_cast(a.dtype, "f4") for _, a in arrays) else "f8")
    stack = Stack(tuple(parts), Outputs(coords, chunks), dtype, calendar)
    stack.check_repeats()
    return stack, attrs


def _units(arrays: Sequence[tuple[Opened, xr.DataArray]]) -> list[str]:
    units: dict[Any, str] = {}
    for file, array in arrays:
        own, before = str(array.attrs.get("units", "")), units.get(array.name, "")
        if own and before and own != before:
            raise InputError(
                f"{file.name} has {array.name} in {own}, but earlier files have it in {before}. "
                "Convert them to the same units."
            )
        units[array.name] = own or before
    return list(units.values())


def _time_axis(array: xr.DataArray, name: str) -> tuple[str, np.ndarray]:
    axes = time_axes(array)
    if len(axes) != 1:
        raise InputError(f"{name} has {len(axes)} time axes ({', '.join(axes)}). Keep just one.")
    ((dim, axis),) = axes.items()
    zoned = isinstance(axis.dtype, pd.DatetimeTZDtype)
    stamps = axis.to_index().tz_convert(None).to_numpy() if zoned else axis.values
    if pd.isna(stamps).any():
        raise InputError(
            f"{name} has no time at position {pd.isna(stamps).argmax()} of {dim}. "
            "Give that row a time, or drop it."
        )
    if stamps.dtype.kind == "M" and np.any(stamps != stamps.astype("M8[s]")):
        gaps = np.diff(np.unique(stamps))
        if gaps.size and np.median(gaps) < np.timedelta64(990, "ms"):
            raise InputError(f"{name} has steps of under a second. Average it to longer ones.")
    return dim, stamps


def _output_coords(array: xr.DataArray, dims: tuple[str, ...], name: str) -> xr.Dataset:
    coords: dict[Any, Any] = {dim: np.arange(array.sizes[dim]) for dim in dims}
    for key, coord in array.coords.variables.items():
        about_time = not coord.ndim and (is_time(coord) or str(key).startswith("forecast_"))
        if set(coord.dims) <= set(dims) and not about_time:
            values = coord.values
            if isinstance(array.indexes.get(key) if key in dims else None, pd.MultiIndex):
                values = np.array(["/".join(map(str, label)) for label in values])
            attrs = {k: v for k, v in coord.attrs.items() if k not in _LINKS}
            coords[key] = (coord.dims, as_labels(values), attrs)
    result = xr.Dataset(coords=coords)
    for dim in dims:
        if (labels := result.get_index(dim)).has_duplicates:
            raise InputError(
                f"{name}: the label {labels[labels.duplicated()][0]} is a duplicate along {dim}. "
                "Outputs are told apart by label, so rename or drop one."
            )
    return result


def as_labels(values: np.ndarray) -> np.ndarray:
    """Numbers and times as they are, and anything else as Python strings."""
    if values.dtype.kind in "SO":
        return np.vectorize(_text, [object])(values)
    return values.astype(object) if values.dtype.kind in "UT" else values


def _text(label: Any) -> str:
    return label.decode(errors="replace") if isinstance(label, bytes) else str(label)


def _part(
    file: Opened,
    array: xr.DataArray,
    name: str,
    dims: tuple[str, ...],
    stamps: np.ndarray,
    labels: dict[str, pd.Index],
) -> Part:
    variable = array.variable
    part = Part(name, variable, dims, (1,) * len(dims), calendars.to_seconds(stamps), labels)
    if variable.chunks:
        chunks = tuple(max(variable.chunksizes[dim]) for dim in dims)
        return replace(part, array=variable.transpose(*dims), chunks=chunks)
    if variable._in_memory:
        return replace(part, array=variable.transpose(*dims))
    preferred = variable.encoding.get("preferred_chunks", {})
    chunks = tuple(min(preferred.get(dim, 1), array.sizes[dim]) for dim in dims)
    return replace(part, array=StoredArray(name, variable, dims, chunks, file.close), chunks=chunks)
