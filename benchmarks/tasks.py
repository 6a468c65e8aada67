"""The four scored tasks: each gives its data and the only settings that its backtest may have."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import xarray as xr

Task = tuple[xr.DataArray, dict[str, Any]]


def demand(folder: Path, file: str = "us_demand.nc") -> Task:
    data = xr.load_dataarray(folder / file)
    rolling = {"start": "2024-01-03T11:00Z", "every": "360h", "count": 24, "horizon": 48}
    return data.drop_sel({data.dims[1]: "AEC"}), rolling | {"timezone": "America/Chicago"}


def zonal(folder: Path) -> Task:
    rolling = {"start": "2024-01-02T22:00Z", "every": "8d", "count": 45, "horizon": 24}
    return xr.load_dataarray(folder / "europe_prices.nc"), rolling | {"timezone": "Europe/Berlin"}


def nodal(folder: Path) -> Task:
    data = xr.load_dataarray(folder / "spp_prices.nc")
    rolling = {"start": "2022-03-18T05:00Z", "every": "1d", "count": 14, "horizon": 24}
    return data.dropna(data.dims[1]), rolling | {"timezone": "America/Chicago"}


def weather(folder: Path) -> Task:
    rolling = {"start": "2007-07-01T23:00Z", "every": "15d", "count": 24, "horizon": 48}
    covariates = xr.load_dataarray(folder / "gefcom_temperature.nc")
    return xr.load_dataarray(folder / "gefcom_load.nc"), rolling | {"covariates": covariates}


TASKS: dict[str, Callable[[Path], Task]] = {
    task.__name__: task for task in (demand, zonal, nodal, weather)
}
