import shutil

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from mixcast.errors import InputError
from mixcast.settings import Input
from mixcast.sources import covariate, open_source, restage
from mixcast.sources.covariates import open_covariates
from mixcast.store.forecasts import forecast_store
from mixcast.store.schema import forecast_template

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")
START = np.datetime64("2024-01-01T00", "s")
HOUR = np.timedelta64(3600, "s")


def hours(freq="h", count=96):
    """A covariate whose value is the hours since the start."""
    times = pd.date_range(START, periods=count, freq=freq)
    return xr.DataArray(np.array((times - START) / HOUR), {"time": times}, name="hours")


def window(sources, data, first=0, at=47, last=60, **options):
    data = open_source(data)
    zero = data.clock.step_of(START)
    covariates = open_covariates(sources, data, **options)
    return covariates.window(zero + first, data.clock.shift(START, at), zero + last)


def vintages(every=6, leads=24):
    """Each value is 1000 x the hour at which it was made, plus the hour for which it is valid."""
    made, lead = np.arange(0, 72, every), np.arange(1, leads + 1)
    coords = {"init_time": START + made * HOUR, "lead_time": lead * HOUR}
    return xr.DataArray(1001.0 * made[:, None] + lead, coords, name="weather")


def test_shared_variables_are_flattened_into_named_columns(series):
    stations = hours() * xr.DataArray([1, 2], {"station": ["a", "b"]})
    sources = [xr.Dataset({"t": stations, "sun": -hours()}), hours().rename("sun")]
    values = window(sources, series())
    assert values.covariates.shared_names == ("t[a]", "t[b]", "sun", "sun (2)")
    assert values.covariates.realised
    assert_array_equal(values.shared(), np.arange(61)[:, None] * [1, 2, -1, 1])
    assert values.blocks()[0].compute().shape == (61, 3, 0)


def test_no_covariates_give_no_columns(series):
    values = window([], series())
    assert values.shared().shape == (61, 0)
    assert not values.covariates.realised


def test_covariates_of_each_output_are_matched_by_label(series, join, tmp_path):
    wind = series(96, 2600).rename("wind")
    xr.Dataset({"wind": wind[:, ::-1], "gust": 2 * wind[:, ::-1].T}).to_netcdf(tmp_path / "w.nc")
    values = window([tmp_path / "w.nc"], series(48, 2590))
    expected = wind.values[:61, :2590, None] * [1, 2]
    assert values.covariates.own_names == ("wind", "gust")
    assert_array_equal(join(values.covariates.outputs, values.blocks()), expected)
    assert_array_equal(values.sample([2000, 3]).compute(), expected[:, [2000, 3]])


def test_a_covariate_along_one_of_two_dimensions_is_broadcast(series):
    values = window([series(96)], series().expand_dims(side=["x", "y"]))
    assert_array_equal(values.blocks()[0].compute()[..., 0], np.tile(series(61), 2))


def test_an_output_without_its_covariate_is_named(series):
    with pytest.raises(InputError, match="lacks 1 of the data's: n2"):
        window([series(96, 2)], series())


def test_a_tables_columns_belong_to_the_outputs_only_if_they_name_them(series):
    table = series(96).to_pandas()
    assert window([table], series()).covariates.own_names == ("value",)
    zones, stations = (table.set_axis(list("123"), axis=1).iloc[:, :n] for n in (2, 3))
    assert len(window([stations], zones).covariates.shared_names) == 3


def test_a_table_has_its_own_time_zone(series, tmp_path):
    hours().rename("heat").to_pandas().to_csv(tmp_path / "t.csv")
    values = window([Input(path=tmp_path / "t.csv", timezone="Europe/Berlin")], series())
    assert_array_equal(values.shared()[:, 0], np.arange(61) + 1)


@pytest.mark.parametrize(
    ("freq", "expected"),
    [("3h", np.arange(61)), ("15min", np.arange(61) + 0.375), ("D", np.arange(61) // 24 * 24)],
)
def test_other_steps_are_interpolated_averaged_or_held(series, freq, expected):
    assert_allclose(window([hours(freq, 400)], series()).shared()[:, 0], expected)


def test_a_daily_covariate_follows_local_days(series):
    data = open_source(series(), timezone="America/Chicago")
    assert window([hours("D", 4)], data, first=29, at=30, last=30).shared().tolist() == [[0], [24]]


def test_hours_are_averaged_over_calendar_months(series):
    data = series(pd.date_range("2023-01-01", periods=12, freq="MS"))
    values = window([hours(count=24 * 60)], data, at=-1, last=1).shared()
    assert_allclose(values[:, 0], [743 / 2, 744 + 695 / 2])


def test_small_holes_are_interpolated_and_large_ones_stay(series):
    holed = hours()
    holed[10:30] = holed[50:53] = np.nan
    values = window([holed.drop_isel(time=[5, 55])], series()).shared()[:, 0]
    assert_allclose(values, np.where(abs(np.arange(61) - 19.5) < 10, np.nan, np.arange(61)))


@pytest.mark.parametrize("short", [hours(count=56), hours().where(hours() < 56)])
def test_a_horizon_that_is_not_covered_names_the_span(series, short):
    with pytest.raises(
        InputError, match=r"hours has no values from 2024-01-03T08:00Z to .*T12:00Z"
    ):
        window([short], series())


def test_one_series_that_stops_is_refused_unless_it_stopped_long_ago(series):
    wind = series(96)
    wind[55:, 1] = np.nan
    with pytest.raises(InputError, match="no values from 2024-01-03T07:00Z"):
        window([wind], series()).blocks()[0].compute()
    with pytest.raises(InputError, match=r"load\[n1\] has no values"):
        window([wind.rename(node="station")], series()).shared()
    wind[5:, 1] = np.nan
    assert np.isnan(window([wind], series()).blocks()[0].compute()[5:, 1]).all()


@given(st.lists(st.integers(0, 70), min_size=1, max_size=4), st.integers(0, 9), st.booleans())
def test_each_origin_gets_the_newest_vintage_that_had_arrived(series, origins, delay, batched):
    data = open_source(series())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(covariate, "_BATCH_VALUES", 50 if batched else 10**6)
        covariates = open_covariates([vintages()], data, delay=f"{delay}h")
        values = covariates.ahead(START + np.array(origins) * HOUR, 22).shared()[..., 0]
    for origin, row in zip(origins, values, strict=True):
        made, valid = (origin - delay) // 6 * 6, origin + np.arange(1, 23)
        known = (made >= 0) & (valid <= made + 24)
        assert_array_equal(row, np.where(known, 1000 * made + valid, np.nan))
    assert covariates.has_vintages
    assert not covariates.realised


def test_the_past_comes_from_the_shortest_leads(series):
    valid = np.arange(1, 61)
    values = window([vintages()], series(), first=1, delay=6).shared()[:, 0]
    assert_array_equal(values, 1000 * np.minimum((valid - 1) // 6 * 6, 36) + valid)
    with pytest.raises(InputError, match="from 2024-01-03T07:00Z"):
        window([vintages()], series(), delay="12h")


def test_a_short_vintage_is_continued_by_an_older_one(series):
    ragged = vintages()
    ragged[7, 8:] = np.nan
    assert window([ragged], series(), first=50, last=51).shared().tolist() == [[42050], [36051]]


def test_a_file_for_each_vintage_with_leads_in_hours(series, tmp_path):
    lead = ("step", np.arange(1, 25), {"units": "hours", "standard_name": "forecast_period"})
    for index, one in enumerate(vintages().rename(lead_time="step").assign_coords(step=lead)):
        one.to_netcdf(tmp_path / f"{index}.nc")
    expected = window([vintages()], series()).shared()
    assert_array_equal(window([tmp_path / "*.nc"], series()).shared(), expected)


def test_a_forecast_store_serves_as_vintages(series, tmp_path):
    data, at = open_source(series()), START + 47 * HOUR
    leads, outputs = data.clock.leads(at, 13), data.outputs
    template = forecast_template(
        np.array([at]), leads.lead_time, leads.valid_time[None], outputs.coords, [0.5]
    )
    mean = series(13).values
    with forecast_store(tmp_path / "f.zarr") as store:
        draft = store.draft(template, outputs.chunks)
        arrays = {"forecast_mean": mean, "forecast_std": 0 * mean}
        draft.writer.write(
            0, outputs.blocks[0].region, {**arrays, "forecast_quantile": -mean[..., None]}
        )
        draft.commit({}, [{}])
    values = window([tmp_path / "f.zarr"], data, first=48)
    assert_array_equal(values.blocks()[0].compute(), mean[..., None])


@pytest.mark.parametrize("in_vintages", [False, True])
def test_restaged_covariates_are_the_same(series, join, tmp_path, monkeypatch, in_vintages):
    monkeypatch.setattr(restage, "_TOLERABLE_WASTE_BYTES", 0)
    data, wind = open_source(series(48, 4000)), series(96, 4000)
    wind = (vintages() + wind[0].drop_vars("time") if in_vintages else wind).rename("wind")
    wind.to_zarr(tmp_path / "w.zarr", encoding={"wind": {"chunks": (5, *wind.shape[1:])}})
    at = START + 47 * HOUR
    origin, covariates = data.clock.step_of(at), open_covariates([tmp_path / "w.zarr"], data)
    restaged = covariates.restaged(origin - 9, origin + 9, tmp_path / "scratch")
    expected = join(data.outputs, covariates.window(origin - 9, at, origin + 9).blocks())
    shutil.rmtree(tmp_path / "w.zarr")
    assert_array_equal(
        join(data.outputs, restaged.window(origin - 9, at, origin + 9).blocks()), expected
    )


def test_too_many_shared_columns_are_refused(series):
    with pytest.raises(InputError, match=r"600 covariates along .station."):
        window([series(96, 600).rename(node="station")], series())


def test_real_wind_speeds_and_temperatures(real_data):
    wind = open_covariates([real_data / "wind_speed.nc"], open_source(real_data / "wind_power.nc"))
    assert (set(wind.own_names), wind.shared_names) == ({"speed_10m", "speed_100m"}, ())
    load = open_source(real_data / "gefcom_load.nc")
    assert len(open_covariates([real_data / "gefcom_temperature.nc"], load).shared_names) == 11
