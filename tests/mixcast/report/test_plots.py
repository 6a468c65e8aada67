import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib.figure import Figure

import mixcast
from mixcast.errors import InputError


@pytest.fixture
def ax():
    return Figure().add_subplot()


def lines(ax):
    return {line.get_label(): line.get_ydata() for line in ax.lines}


def test_a_fan_shows_that_outputs_history_median_and_outcomes(backtest, prices, ax):
    issue = xr.open_zarr(backtest).isel(init_time=1).sel(node="C")
    drawn = lines(
        mixcast.plot.fan(backtest, "C", issue=issue.init_time.values[()], truth=prices, ax=ax)
    )
    series = prices.sel(node="C")
    np.testing.assert_allclose(drawn["history"], series.sel(time=issue.recent_time), rtol=1e-6)
    np.testing.assert_allclose(drawn["outcome"], series.sel(time=issue.valid_time), rtol=1e-6)
    np.testing.assert_array_equal(drawn["median"], issue.forecast_quantile.sel(quantile=0.5))
    assert [band.get_label() for band in ax.collections] == ["90%", "80%", "40%"]


def test_skill_is_the_backtests_relative_crps(backtest, ax):
    expected = xr.open_zarr(backtest).score_by_lead.sel(score="relative_crps")
    drawn = lines(mixcast.plot.skill(backtest, ax=ax))["relative CRPS"]
    np.testing.assert_allclose(drawn, expected, rtol=1e-4)


def test_a_map_has_north_at_the_top_whatever_the_order_of_the_grid(prices, forecast_of, ax):
    coords = {"time": prices.time, "lon": [5.0, 6, 7], "lat": [50.0, 40]}
    forecast = forecast_of(xr.DataArray(prices.values.reshape(-1, 3, 2), coords))
    (mesh,) = mixcast.plot.field(forecast, ax=ax).collections
    expected = forecast.forecast_mean[0, -1].sortby("lat").transpose("lat", "lon")
    np.testing.assert_array_equal(mesh.get_array(), expected)
    drawn = lines(mixcast.plot.fan(forecast, {"lat": 40, "lon": 6}, ax=Figure().add_subplot()))
    np.testing.assert_allclose(drawn["history"][-1], prices[-1, 3], rtol=1e-6)


def test_plots_that_have_nothing_to_show_say_why(prices, forecast_of, ax):
    forecast = forecast_of(prices)
    with pytest.raises(InputError, match="truth"):
        mixcast.plot.coverage(forecast, ax=ax)
    with pytest.raises(InputError, match="no latent 5"):
        mixcast.plot.loadings(forecast, 5, ax=ax)
    with pytest.raises(InputError, match="no issue 9"):
        mixcast.plot.fan(forecast, issue=9, ax=ax)
    with pytest.raises(InputError, match="every variable"):
        mixcast.plot.fan(forecast[["forecast_mean"]], ax=ax)
    with pytest.raises(InputError, match="fits 6 outputs"):
        mixcast.plot.fan(forecast, "*", ax=ax)


def test_an_aggregate_shows_the_sum_of_its_members_history_and_outcomes(
    prices, forecast_of, tmp_path, ax
):
    prices = prices.copy()
    prices[-6, 3] = prices[-7, 0] = np.nan  # of a member, and of an output that is none
    weights = pd.DataFrame({"aggregate": ["x", "x", "y"], "output": [*"BCD"], "weight": [2, -1, 1]})
    for end, rows in ((-8, weights), (-4, weights[::-1])):  # the order of the labels may change
        forecast_of(prices[:end], aggregates=rows, out=tmp_path / "f.zarr")
    drawn = lines(mixcast.plot.fan(tmp_path / "f.zarr", aggregate="x", truth=prices, ax=ax))
    expected = 2 * prices.sel(node="B") - prices.sel(node="C")
    np.testing.assert_allclose(drawn["history"][-4:], expected[-8:-4], rtol=1e-5)
    np.testing.assert_allclose(drawn["outcome"], expected[-4:], rtol=1e-5)
