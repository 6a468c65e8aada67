"""Write issues, a history or filled data as CSV, Parquet or NetCDF."""

import logging
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import xarray as xr

from mixcast.errors import InputError
from mixcast.report import rows
from mixcast.report.choose import between, by_label
from mixcast.report.files import open_result, output_dims, replacing, shown_in
from mixcast.settings import ExportSettings

log = logging.getLogger(__name__)

_SUMMARIES = ("mean", "std", "quantile")
_PARTS = {
    "forecast": {f"forecast_{name}": name for name in _SUMMARIES},
    "aggregates": {f"aggregate_{name}": name for name in _SUMMARIES},
    "samples": {"forecast_sample": "sample"},
}
_EXCEL_ROWS = 2**20


@dataclass(frozen=True)
class Exported:
    path: str
    sizes: dict[str, int]


def run(source: Any, settings: ExportSettings) -> Exported:
    out = (settings.out or "").lower()
    is_csv, is_netcdf = out.endswith((".csv", ".csv.gz")), out.endswith((".nc", ".nc4"))
    if not settings.out or not (is_csv or is_netcdf or out.endswith((".parquet", ".pq"))):
        raise InputError("--out must name a file that ends in .csv, .csv.gz, .parquet or .nc.")
    data = open_result(source, any_kind=True)
    names, order = _layout(data, settings.part)
    time, *others = order
    outputs = [dim for dim in others if dim not in ("lead_time", "ensemble_member")]
    zone = shown_in(data, settings.timezone)
    times = between(data.indexes[time], settings.since, settings.until, zone)
    if time == "init_time" and not (settings.all_issues or settings.since or settings.until):
        times = slice(-1, None)
    data = data.isel({time: times, **by_label(data, outputs, settings.output)})
    sizes = {dim: data.sizes[dim] for dim in order}

    with replacing(settings.out) as path:
        if is_netcdf:
            _write_netcdf(data, path)
            return Exported(settings.out, sizes)
        part = data[list(names)].rename_vars(
            {k: v for k, v in names.items() if v not in data.variables}
        )
        tables = rows.tables(part, order, zone)
        if is_csv:
            is_ascii = all(str(x).isascii() for dim in outputs for x in [dim, *data[dim].values])
            rows.write_csv(tables, path, is_ascii)
        else:
            rows.write_parquet(tables, path)
    if is_csv and math.prod(sizes.values()) >= _EXCEL_ROWS:
        log.warning("%s has more rows than Excel shows. Choose fewer with --output.", settings.out)
    return Exported(settings.out, sizes)


def describe(result: Exported, settings: ExportSettings) -> str:
    return f"{result.path}: " + " x ".join(f"{n:,} {dim}" for dim, n in result.sizes.items())


def _layout(data: xr.Dataset, part: str) -> tuple[dict[str, str], list[str]]:
    """The variables to write with their columns' names, and the order of the rows."""
    if "init_time" not in data.dims:
        return {str(name): str(name) for name in data}, list(
            map(str, next(iter(data.values())).dims)
        )
    names = {name: column for name, column in _PARTS[part].items() if name in data}
    if (first := next(iter(names), None)) is None:
        raise InputError(f"The store has no {part}. Forecast with --{part}, or leave out --part.")
    inner = ["lead_time", "ensemble_member"][: 1 + (part == "samples")]
    return names, ["init_time", *(d for d in output_dims(data, first) if d not in inner), *inner]


def _write_netcdf(data: xr.Dataset, path: Path) -> None:
    """Times stay in UTC, as the CF conventions expect. Dask streams it, a chunk at a time."""
    import dask

    def streamed(variable: xr.Variable) -> xr.Variable:
        if variable.dtype.kind == "T":  # NumPy's strings, which NetCDF does not know
            return variable.astype(object)
        is_large = variable.dtype.kind == "f" and variable.ndim > 1
        return (
            variable.chunk(variable.encoding.get("preferred_chunks", {})) if is_large else variable
        )

    variables = {name: streamed(variable) for name, variable in data.variables.items()}
    plain = xr.Dataset(variables).set_coords(data.coords).drop_encoding()
    plain.attrs = {key: _attribute(value) for key, value in data.attrs.items()}
    with dask.config.set(scheduler="synchronous"):
        plain.to_netcdf(path, engine="netcdf4")


def _attribute(value: Any) -> Any:
    return " ".join(map(str, value)) if isinstance(value, list) else value
