"""Every kind of source, opened lazily as Datasets. A new format is one entry in `_FORMATS`."""

import datetime
import glob
import os
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from mixcast.errors import InputError, MixcastError
from mixcast.sources.arrays import NETCDF_LOCK
from mixcast.sources.checks import Opened, is_time, time_axes
from mixcast.store import places

_UNDECODED = {"_FillValue", "missing_value", "scale_factor", "add_offset"}
_ZARR_MARKS = ("zarr.json", ".zgroup", ".zmetadata", ".zarray")


def describe(source: Any) -> str:
    """A name for messages and records, with no password or signature in it."""
    if isinstance(source, list | tuple) and source:
        return describe(source[0]) + (f" and {len(source) - 1} more" if source[1:] else "")
    if not isinstance(source, str | os.PathLike):
        return f"the {type(source).__name__}"
    return places.redact(source)


def open_files(source: Any, **table_options: Any) -> list[Opened]:
    name = describe(source)
    if isinstance(source, pd.DataFrame | pd.Series):
        return [Opened(name, _tables().read_frame(source, **table_options))]
    if isinstance(source, xr.DataArray):
        source = source.to_dataset(name="value" if source.name is None else str(source.name))
    if isinstance(source, xr.Dataset):
        return [Opened(name, _with_time_axis(_decoded(_in_numpy(source))))]
    paths = list(source) if isinstance(source, list | tuple) else [source]
    if not paths or not all(isinstance(path, str | os.PathLike) for path in paths):
        raise InputError(
            f"Cannot read {name}. Give a path, a glob or a URL, a list of those, "
            "an xarray DataArray or Dataset, or a pandas DataFrame."
        )
    paths = [os.fspath(path).removeprefix("file://") for path in paths]
    if not paths[0].endswith((".nc", ".zarr")) and all(map(_tables().is_table, paths)):
        return [Opened(name, _tables().read_tables(paths, **table_options))]
    return [_open_path(match) for path in paths for match in _expand(path)]


def _tables() -> Any:
    import mixcast.sources.tables

    return mixcast.sources.tables


def _expand(path: str) -> list[str]:
    if "://" in path:
        return [path]
    path = os.path.expanduser(path)  # noqa: PTH111  (Path would read "" as ".")
    if path and Path(path).exists():
        if _is_zarr(path) or not Path(path).is_dir():
            return [path]
        matches = [str(f) for f in Path(path).iterdir() if f.is_file() and _format_of(str(f))]
    else:
        matches = glob.glob(path, recursive=True)  # noqa: PTH207  (the pattern may be absolute)
    if not matches:
        cause = (
            "is no zarr store and holds no data files" if Path(path).is_dir() else "was not found"
        )
        raise InputError(f"{path} {cause}. Check the path.")
    return sorted(matches)


def _open_path(path: str) -> Opened:
    name = describe(path)
    kind = _format_of(path) or "NetCDF"
    try:
        dataset, close = _FORMATS[kind][1](path)
        return Opened(name, _with_time_axis(dataset), close, places.place_at(path).url)
    except MixcastError:
        raise
    except Exception as error:
        cause = str(getattr(error, "strerror", None) or error).replace(path, name)
        raise InputError(
            f"{name} cannot be read as {kind}: {cause.partition('. ')[0]}. Check that it is whole, "
            "and that it is zarr, NetCDF or a table with an extension such as .csv."
        ) from error


def _is_zarr(path: str) -> bool:
    return "://" in path or any((Path(path) / mark).exists() for mark in _ZARR_MARKS)


def _open_zarr(path: str) -> tuple[xr.Dataset, None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*consolidated metadata")
        return xr.open_dataset(places.zarr_store(path), engine="zarr", cache=False), None


def _open_netcdf(path: str) -> tuple[xr.Dataset, Callable[[], None]]:
    with NETCDF_LOCK:
        store = xr.backends.NetCDF4DataStore.open(str(Path(path).absolute()))
        try:
            # The classic formats have no checks of their own: what is cut off reads as zeros.
            if store.ds.data_model.startswith("NETCDF3"):
                needed = sum(v.size * v.dtype.itemsize for v in store.ds.variables.values())
                if Path(path).stat().st_size < needed:
                    raise ValueError("it is cut short")
            dataset = xr.open_dataset(store, engine="store", cache=False)
            for coord in dataset.coords.variables.values():
                coord.load()
            return dataset, store.close
        finally:
            store.close()


# Whether a path is in the format, and what opens it: to a Dataset, and a way to close it or None.
_FORMATS: dict[str, tuple[Callable[[str], bool], Callable[[str], tuple[xr.Dataset, Any]]]] = {
    "zarr": (_is_zarr, _open_zarr),
    "NetCDF": (lambda path: ".nc" in Path(path).name, _open_netcdf),
}


def _format_of(path: str) -> str | None:
    return next((kind for kind, (suits, _) in _FORMATS.items() if suits(path)), None)


def _in_numpy(dataset: xr.Dataset) -> xr.Dataset:
    """Converts what `to_xarray` leaves in pandas' types: nullable numbers, periods and dates."""
    for name, variable in dataset.data_vars.items():
        if not isinstance(variable.dtype, np.dtype) and variable.dtype.kind in "fiub":
            values = pd.array(variable.data).to_numpy(float, na_value=np.nan)
            dataset = dataset.assign({name: (variable.dims, values, variable.attrs)})
    for name, index in dataset.indexes.items():
        if isinstance(index, pd.PeriodIndex):
            dataset = dataset.assign_coords({name: index.to_timestamp()})
        elif index.dtype == object and len(index) and type(index[0]) is datetime.date:
            dataset = dataset.assign_coords({name: pd.to_datetime(index)})
    return dataset


def _decoded(dataset: xr.Dataset) -> xr.Dataset:
    """Applies packing, fill values and time units that the caller left undecoded."""
    for variable in dataset.variables.values():
        if _UNDECODED & variable.attrs.keys() or " since " in str(variable.attrs.get("units")):
            return xr.decode_cf(dataset)
    return dataset


def _with_time_axis(dataset: xr.Dataset) -> xr.Dataset:
    """A file that holds a single time often has it as a scalar."""
    time = dataset.coords.variables.get("time")
    if time is not None and not time.ndim and is_time(time) and not time_axes(dataset):
        # Without Dask, adding an axis would load the whole file.
        return dataset.chunk().expand_dims("time")
    return dataset
