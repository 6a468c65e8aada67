"""What export and the report share: opening a result, and replacing a file in one step."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import xarray as xr

from mixcast.errors import InputError
from mixcast.store.root import kind_of, open_dataset

_DRAWN = {"forecast_mean", "forecast_quantile", "recent", "record"}


def open_result(store: Any, any_kind: bool = False) -> xr.Dataset:
    """A store, lazily and without Dask, or a Dataset that is one already."""
    if isinstance(store, str | os.PathLike):
        kind = kind_of(store) if any_kind else None
        return open_dataset(
            store, kind if kind in ("filled", "history") else "forecast", chunks=None
        )
    if not isinstance(store, xr.Dataset) or not (any_kind or store.keys() >= _DRAWN):
        raise InputError(
            "This is not a whole forecast. Give a store, or its Dataset with every variable."
        )
    if "init_time" in store.coords and "init_time" not in store.dims:  # one issue was selected
        store = store.expand_dims("init_time")
        store = store.assign_coords(valid_time=store.valid_time.expand_dims("init_time"))
    return store


def shown_in(data: xr.Dataset, timezone: str | None) -> str:
    """The zone in which to show times. Dates, stored as midnight UTC, must keep their day."""
    times = (each for each in data.coords.values() if each.dtype.kind == "M" and each.ndim)
    has_hours = any((each.values != each.values.astype("M8[D]")).any() for each in times)
    return timezone if timezone and has_hours else "UTC"


def output_dims(forecast: xr.Dataset, name: str = "forecast_mean") -> list[str]:
    return [str(dim) for dim in forecast[name].dims if dim not in ("init_time", "lead_time")]


@contextmanager
def replacing(out: str) -> Iterator[Path]:
    """A path to write, which takes the place of `out` only once it is whole."""
    if "://" in out:
        raise InputError("--out must be a file on this machine. Write it here, then upload it.")
    target = Path(out).expanduser()
    if target.is_dir():
        raise InputError(f"{out} is a folder. Give --out the name of a file.")
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{secrets.token_hex(4)}.{target.name}")
    try:
        yield draft
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
