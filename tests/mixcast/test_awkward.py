"""Ordinary awkward data gives a sensible forecast, with default settings."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import mixcast

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
HORIZON = 24


def forecast(data, horizon=HORIZON, **settings):
    """The issue made `horizon` steps before the end, and what then happened."""
    issue = mixcast.forecast(data[:-horizon], horizon=horizon, **settings).isel(init_time=0)
    return issue, data[-horizon:].rename(time="lead_time").assign_coords(lead_time=issue.lead_time)


def assert_sensible(issue, truth, tolerance=6.0):
    assert np.isfinite(issue.forecast_quantile).all()
    assert (issue.forecast_quantile.diff("quantile") >= 0).all()
    assert abs(issue.forecast_mean - truth).mean() < tolerance
    assert tolerance / 30 < issue.forecast_std.mean() < 2 * tolerance


@pytest.fixture(scope="module")
def clean(make_load):
    return make_load(outputs=16, steps=24 * 90)


@pytest.fixture(scope="module")
def mixed_bag(clean):
    data, end = clean.copy(), -HORIZON
    data[:, 0] = 7.5
    data[:, 1] = 0
    data[:, 2] = np.nan
    data[:, 3] = data[:, 4]
    data[: end - 24 * 6, 5] = np.nan
    data[24 * 10 :, 6] = np.nan
    data[:, 7] *= 1e-4
    data[:, 8] *= 1e5
    data[end - 8 : end, 9] = np.nan
    data[end - 24 * 20 : end, 10] = np.nan
    data[24 * 20 :, 11] = 0
    data[:, 12] = np.maximum(data[:, 12] - 105, 0)
    return forecast(data)[0], clean[end:].values


def output(mixed_bag, index):
    return mixed_bag[0].isel(node=index), mixed_bag[1][:, index]


@pytest.mark.parametrize(("index", "level"), [(0, 7.5), (1, 0), (11, 0)])
def test_constant_zero_and_switched_off_outputs_stay_where_they_are(mixed_bag, index, level):
    issue, _ = output(mixed_bag, index)
    np.testing.assert_allclose(issue.forecast_quantile, level, atol=1e-3)
    np.testing.assert_allclose(issue.forecast_mean, level, atol=1e-3)


def test_all_missing_and_long_stopped_outputs_are_skipped_and_named(mixed_bag):
    issue = mixed_bag[0]
    assert issue.forecast_mean.isnull().any("lead_time").values.nonzero()[0].tolist() == [2, 6]
    assert '"outputs": ["n2", "n6"]' in issue.record.item()


def test_duplicated_outputs_get_the_same_forecast(mixed_bag):
    quantiles = mixed_bag[0].forecast_quantile
    np.testing.assert_allclose(quantiles[:, 3], quantiles[:, 4], rtol=1e-4)


@pytest.mark.parametrize("index", [5, 9, 10, 13, 14, 15])
def test_new_late_silent_and_ordinary_outputs_beside_all_those(mixed_bag, index):
    assert_sensible(*output(mixed_bag, index))


@pytest.mark.parametrize(("index", "size"), [(7, 1e-4), (8, 1e5)])
def test_sizes_a_billion_apart(mixed_bag, index, size):
    issue, truth = output(mixed_bag, index)
    assert_sensible(issue[["forecast_mean", "forecast_std", "forecast_quantile"]] / size, truth)


def test_an_output_that_is_often_zero_is_never_forecast_below_it(mixed_bag):
    issue, truth = output(mixed_bag, 12)
    assert issue.forecast_quantile.min() >= 0
    assert abs(issue.forecast_mean - np.maximum(truth - 105, 0)).mean() < 3


@pytest.fixture(scope="module")
def model(clean):
    data = clean.copy()
    data[:, 0] = 7.5
    return mixcast.fit(data[: -3 * HORIZON], horizon=HORIZON)


def test_when_every_output_is_late_the_spread_widens(clean, model):
    data = clean.copy()
    data[:, 0] = 7.5
    prompt, _ = forecast(data, model=model)
    data[-HORIZON - 12 : -HORIZON] = np.nan
    late, truth = forecast(data, model=model, at=data.time.values[-HORIZON - 1])
    assert late.forecast_std[0, 1:].mean() > 1.5 * prompt.forecast_std[0, 1:].mean()
    assert_sensible(late, truth)


def test_a_constant_that_starts_to_move_is_followed_and_harms_no_other(clean, model):
    data = clean.copy()
    data[: -3 * HORIZON, 0] = 7.5
    issue, truth = forecast(data, model=model)
    assert abs(issue.forecast_mean - truth)[:, 0].mean() < 60  # staying put errs by 92
    assert issue.forecast_std[:, 0].mean() > 1
    assert_sensible(issue.isel(node=slice(1, None)), truth[:, 1:])


def test_an_output_that_drops_to_zero_harms_no_other(clean, model):
    data = clean.copy()
    data[:, 0], data[-HORIZON - 30 :, 1] = 7.5, 0
    issue, truth = forecast(data, model=model)
    assert np.isfinite(issue.forecast_quantile).all()
    assert_sensible(issue.isel(node=slice(2, None)), truth[:, 2:])


def test_extreme_levels_are_finite_and_ordered(clean, model):
    issue, _ = forecast(clean, model=model, quantiles=[1e-4, 0.01, 0.5, 0.99, 1 - 1e-4])
    steps = issue.forecast_quantile[:, 1:].diff("quantile")
    assert ((steps > 0) & (steps < 100)).all()


def test_a_month_long_gap_of_absent_stamps(clean):
    data = clean.isel(node=slice(4)).drop_isel(time=range(24 * 50, 24 * 80))
    assert_sensible(*forecast(data))


def test_one_series_with_no_output_dimension_and_a_horizon_of_one_step(load):
    issue, truth = forecast(load.isel(node=0, drop=True), horizon=1)
    assert issue.forecast_mean.dims == ("lead_time",)
    assert_sensible(issue, truth)


def test_more_latents_than_the_rank(load):
    assert_sensible(*forecast(load.copy(data=load.values[:, [0, 1] * 3]), latents=20))


def test_far_more_outputs_than_times(make_load):
    assert_sensible(*forecast(make_load(outputs=1500, steps=78), horizon=6), tolerance=8)


def test_integers_in_shuffled_order_read_as_floats_in_order(load, quick):
    rounded = load.round()
    shuffled = rounded.astype("int16")[np.random.default_rng(0).permutation(len(load))]
    expected = mixcast.forecast(rounded.astype("float32"), **quick)
    xr.testing.assert_equal(
        mixcast.forecast(shuffled, **quick).forecast_mean, expected.forecast_mean
    )


@pytest.mark.parametrize(
    ("zone", "end"),
    [
        ("Europe/Berlin", "2024-04-01"),
        ("America/Chicago", "2024-11-04 12:00"),
        ("Australia/Adelaide", "2024-04-08"),
        ("Asia/Kolkata", "2024-04-01"),
    ],
)
def test_the_daily_pattern_follows_the_local_clock_through_a_change(zone, end):
    time = pd.date_range(end=end, periods=24 * 30, freq="h")
    local = time.tz_localize("UTC").tz_convert(zone)
    noise = 0.2 * np.random.default_rng(0).normal(size=(len(time), 2))
    values = 50 + 20 * np.sin(2 * np.pi * local.hour.to_numpy() / 24)[:, None] + noise
    data = xr.DataArray(values, {"time": time, "node": [1, 2]}, name="load")
    issue, truth = forecast(data, horizon=48, timezone=zone, plain=True)
    assert (issue.valid_time.values == time[-48:]).all()
    assert abs(issue.forecast_mean - truth).max() < 2


@pytest.mark.parametrize(
    ("name", "horizon"),
    [("air_temperature.zarr", "2d"), ("ostia_monthly.nc", 6), ("A1B_north_america.nc", "5y")],
)
def test_real_grids_keep_their_coordinates_and_their_mask(real_data, tmp_path, name, horizon):
    mixcast.forecast(real_data / "grids" / name, horizon=horizon, out=tmp_path / "out", latents=4)
    issue = xr.open_zarr(tmp_path / "out")
    last = xr.open_dataset(real_data / "grids" / name)[issue.attrs["source_variable"]][-1]
    mean = issue.forecast_mean[0, -1]
    assert mean.dims == last.dims
    assert all((mean[dim].values == last[dim].values).all() for dim in mean.dims)
    assert (mean.isnull().values == last.isnull().values).all()
    assert np.nanmean(abs(mean.values - last.values)) < 5
