import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import mixcast
from mixcast.errors import InputError
from mixcast.settings import StatusSettings
from mixcast.simulate import nodal_prices
from mixcast.store.forecasts import forecast_store
from mixcast.verbs.status import describe


@pytest.fixture(scope="module")
def prices():
    prices = nodal_prices(4, 10)
    now = pd.Timestamp.now("UTC").tz_localize(None).floor("h")
    return prices.assign_coords(time=pd.date_range(end=now, periods=len(prices), freq="h"))


@pytest.fixture(scope="module")
def folder(prices, tmp_path_factory):
    """Issues of 100, 20 and 10 hours ago, and their model."""
    folder, times = tmp_path_factory.mktemp("status"), prices.time.values
    settings = {"horizon": 6, "latents": 1, "context": 48, "plain": True}
    mixcast.fit(prices, at=times[-101], out=folder / "model.zarr", **settings)
    for at in times[[-101, -21, -11]]:
        mixcast.forecast(prices, at=at, model=str(folder / "model.zarr"), out=folder / "out.zarr")
    return folder


def test_the_latest_issue_its_age_and_its_model(folder):
    status, model = mixcast.status(folder / "out.zarr"), mixcast.status(folder / "model.zarr")
    assert 10 <= status["age_seconds"] / 3600 < 11.5
    assert 100 <= model["age_seconds"] / 3600 < 101.5
    assert [status[key] for key in ("issues", "outputs", "leads", "lock")] == [3, 4, 6, None]
    assert status["model"]["id"] == model["model"]["id"]
    assert json.loads(json.dumps(status, allow_nan=False)) == status


@pytest.mark.parametrize(("max_age", "exit_status"), [(None, 0), ("12h", 0), ("9h", 75)])
def test_a_stale_store_has_exit_status_75(folder, max_age, exit_status):
    status = mixcast.status(folder / "out.zarr", max_age=max_age)
    assert status["exit_status"] == exit_status
    assert ("STALE" in describe(status, StatusSettings(max_age=max_age))) == bool(exit_status)


def test_skill_covers_recent_issues_alone(folder, prices):
    status = mixcast.status(folder / "out.zarr", truth=prices.isel(node=[3, 1, 0, 2]))
    recent = xr.open_zarr(folder / "out.zarr").isel(init_time=[1, 2]).load()
    observed = prices.sel(time=recent.valid_time).values
    median, lower, upper = (
        recent.forecast_quantile.sel(quantile=q).values for q in (0.5, 0.1, 0.9)
    )
    assert status["skill"]["issues"] == 2
    assert status["skill"]["mae"] == pytest.approx(np.abs(observed - median).mean(), rel=1e-5)
    assert status["skill"]["coverage"] == pytest.approx(
        np.mean((lower <= observed) & (observed <= upper))
    )
    assert "in the 80% interval" in describe(status, StatusSettings())


def test_a_truth_that_ends_before_the_issues_scores_nothing(folder, prices):
    status = mixcast.status(folder / "out.zarr", truth=prices[:50])
    assert "has been observed yet" in describe(status, StatusSettings())


def test_a_store_whose_first_run_is_under_way(tmp_path):
    with forecast_store(tmp_path / "out.zarr"):
        status = mixcast.status(tmp_path / "out.zarr")
    assert (status["latest"], status["exit_status"]) == (None, 75)
    with pytest.raises(InputError, match="there is nothing here"):
        mixcast.status(tmp_path / "out.zarr")
