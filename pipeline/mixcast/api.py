"""The verbs, for Python. Each takes the command's settings as keywords.

A source is an xarray or pandas object, a path, a glob, a URL or a job file.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from mixcast.jobfile import resolve

if TYPE_CHECKING:
    import xarray as xr

    from mixcast.model import Model


def run(verb: str, source: Any, given: dict[str, Any]) -> Any:
    """Check the settings first, and only then pay for importing the numerical stack."""
    data, settings = resolve(verb, source, given)
    return importlib.import_module(f"mixcast.verbs.{verb}").run(data, settings)


def forecast(source: Any, **settings: Any) -> xr.Dataset:
    """Forecast every output of `source`, as in `forecast(demand, horizon="48h")`.

    The issue is returned in the forecast store's schema. With `out` it is published there and
    returned lazily; without, it is held in memory.
    """
    return run("forecast", source, settings)


def fit(source: Any, **settings: Any) -> Model:
    """Fit a model for `forecast(..., model=...)`, and save it if `out` is given."""
    return run("fit", source, settings)


def backtest(source: Any, **settings: Any) -> xr.Dataset:
    """Make rolling issues from the past alone, with their scores as further variables."""
    return run("backtest", source, settings)


def fill(source: Any, **settings: Any) -> xr.Dataset:
    """Fill gaps and glitches, giving `filled` and `filled_std` on the source's dimensions."""
    return run("fill", source, settings)


def ingest(files: Any, **settings: Any) -> Any:
    """Add tables to the history at `out`, creating it if need be."""
    return run("ingest", files, settings)


def report(store: Any, **settings: Any) -> Any:
    """Write a self-contained HTML report on a forecast store or Dataset to `out`."""
    return run("report", store, settings)


def export(store: Any, **settings: Any) -> Any:
    """Write issues to `out` as CSV, Parquet or NetCDF."""
    return run("export", store, settings)


def status(store: Any, **settings: Any) -> dict[str, Any]:
    """The latest issue of a store, its age and its model, and the state of the lock."""
    return run("status", store, settings)
