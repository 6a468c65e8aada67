"""Stores that earlier versions wrote: a model and its first issue, with their simulated source."""

import tarfile
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import mixcast
from mixcast.store.root import FORMAT_VERSION


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_an_old_model_forecasts_as_it_did_and_its_store_takes_more(version, tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).with_name("formats") / f"{version}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    then = xr.open_zarr("forecast.zarr").load()
    again = mixcast.forecast("load.nc", model="model.zarr", at=then.init_time.values[0])
    np.testing.assert_allclose(again.forecast_quantile, then.forecast_quantile, rtol=1e-4)

    mixcast.forecast("load.nc", model="model.zarr", out="forecast.zarr")
    now = xr.open_zarr("forecast.zarr")
    assert now.sizes["init_time"] == 2
    xr.testing.assert_equal(now.forecast_quantile[:1], then.forecast_quantile)
    assert mixcast.report("forecast.zarr", out="report.html").exists()
