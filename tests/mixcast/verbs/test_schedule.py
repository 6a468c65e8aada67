"""One job, run again and again while its data and its settings change."""

import re

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import mixcast
from mixcast import InputError
from mixcast.feed import Feed
from mixcast.settings import FitSettings
from mixcast.sources import open_source
from mixcast.store.schema import records


@pytest.fixture
def job(quick, tmp_path):
    return quick | {"model": tmp_path / "model", "out": tmp_path / "out", "refit_after": "1mo"}


def published(job):
    return xr.open_zarr(job["out"]).init_time.values


def test_a_missed_issue_with_no_weather_does_not_hold_up_the_rest(load, job, vintages, caplog):
    job |= {"covariates": vintages(load.mean("node")).drop_isel(init_time=[101, 102, 103, 104])}
    mixcast.forecast(load[:301], **job)
    mixcast.forecast(load[:319], catch_up="6h", **job)
    assert (published(job) == load.time.values[[300, 306, 318]]).all()
    assert "skipping the missed issue of 2024-01-14T00:00Z" in caplog.text


def test_issues_missed_before_a_separate_fit_share_one_earlier_model(load, job, quick):
    mixcast.forecast(load[:300], **job)
    newest = mixcast.fit(load[:304], out=job["model"], **quick)
    mixcast.forecast(load[:304], catch_up=1, **job | {"refit_after": None})
    fitted = [record["model"]["init_time"][11:13] for record in records(xr.open_zarr(job["out"]))]
    assert fitted == ["11", "12", "12", "12", "15"]
    assert mixcast.status(job["model"])["model"]["id"] == newest.about.id


def test_a_retired_output_takes_its_own_covariate_with_it(load, job):
    wind = load.rename("wind")
    mixcast.forecast(load[:300], covariates=wind, **job)
    issue = mixcast.forecast(load[:301, 1:], covariates=wind[:, 1:], **job)
    assert issue.forecast_mean[0, 0].isnull().values.tolist() == [True] + [False] * 5


def test_an_old_issue_can_be_repeated_after_an_output_has_joined(load, job):
    load[:300, -1] = np.nan
    job["aggregates"] = pd.DataFrame({"aggregate": "pair", "output": ["n0", "n1"]})
    first = mixcast.forecast(load[:300, :-1], **job).load()
    mixcast.forecast(load[:320], **job)
    again = mixcast.forecast(load, at=load.time[299], **job)
    np.testing.assert_array_equal(again.forecast_mean[..., :-1], first.forecast_mean)


def test_outputs_with_no_labels_may_not_change_in_number(load, job):
    mixcast.forecast(load[:300].drop_vars("node"), **job)
    with pytest.raises(InputError, match="no labels to match them by"):
        mixcast.forecast(load[:, 1:].drop_vars("node"), **job)


@pytest.mark.parametrize("changes", [{"horizon": 8}, {"latents": 1, "samples": 2}])
def test_a_run_that_the_store_refuses_leaves_the_model_alone(
    load, job, snapshot, tmp_path, changes
):
    mixcast.forecast(load[:300], **job)
    before = snapshot(tmp_path)
    with pytest.raises(InputError, match="the issues in this store have"):
        mixcast.forecast(load, **job | changes)
    assert snapshot(tmp_path) == before


def test_a_model_is_for_one_variable_in_one_unit_however_it_is_chosen(load, quick):
    model = mixcast.fit(load, **quick)
    assert mixcast.forecast(load.to_dataset(), variable="load", model=model).sizes["node"] == 6
    with pytest.raises(InputError, match="--variable load, not price"):
        mixcast.forecast(load.rename("price"), model=model)
    with pytest.raises(InputError, match="in MW, not kW"):
        mixcast.forecast(load.assign_attrs(units="kW"), model=model)


def test_durations_in_a_model_are_the_same_from_python_and_from_flags(load, quick, tmp_path):
    mixcast.fit(load, delay=pd.Timedelta("2h"), out=tmp_path / "model", **quick)
    issue = mixcast.forecast(load, model=tmp_path / "model", context="96")
    assert issue.init_time[0] == load.time[-1] + np.timedelta64(2, "h")


def test_a_key_taken_out_of_a_job_file_no_longer_applies(load, tmp_path):
    load.to_netcdf(tmp_path / "load.nc")
    file = tmp_path / "job.toml"
    text = 'source = "load.nc"\nmodel = "m"\nrefit_after = "7d"\nhorizon = 9\nplain = true\n'
    file.write_text(text + "bounds = [0, 110]")
    assert mixcast.forecast(file).forecast_quantile.max() <= 110
    file.write_text(text)
    assert mixcast.forecast(file).forecast_quantile.max() > 110


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"refit_after": "weekly"}, "--refit-after weekly is not a duration"),
        ({"catch_up": "90min"}, "--catch-up 90min is not a positive whole"),
        ({"model": "same", "out": "./same"}, "Give each its own path"),
        ({"model": 3}, "--model cannot be 3"),
    ],
)
def test_a_mistake_shows_on_the_first_run(load, job, tmp_path, monkeypatch, changes, cause):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=cause):
        mixcast.forecast(load, **job | changes)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["loading", "score", "latent"])
def test_a_coordinate_that_the_store_would_overwrite_is_refused(load, job, tmp_path, name):
    with pytest.raises(InputError, match=f"coordinate called '{name}'"):
        mixcast.forecast(load.assign_coords({name: ("node", np.arange(6))}), **job)
    assert not any(tmp_path.iterdir())


def test_a_zone_may_come_from_the_stamps_and_later_from_a_setting(load, quick):
    zoned = load.assign_coords(
        time=load.indexes["time"].tz_localize("UTC").tz_convert("Asia/Tokyo")
    )
    model = mixcast.fit(zoned, **quick)
    issues = (
        mixcast.forecast(zoned, model=model),
        mixcast.forecast(load, model=model, timezone="Asia/Tokyo"),
    )
    xr.testing.assert_equal(*(issue.forecast_mean for issue in issues))


def test_weather_stations_may_come_in_any_order(load, job):
    weather = load[:, :2].rename(node="station").rename("heat")
    mixcast.forecast(load[:300], covariates=weather, **job)
    issue = mixcast.forecast(load[:301], covariates=weather[:, ::-1], **job)
    assert records(issue)[0]["model"]["init_time"] == "2024-01-13T11:00Z"


def test_a_grid_that_grows_both_ways_keeps_its_further_coordinates(make_load, job):
    load, cell = make_load(12), 2**60 + np.arange(12).reshape(3, 4)
    coords = {"time": load.time, "y": [3.0, 2.0, 1.0], "x": np.arange(4)}
    field = xr.DataArray(load.values.reshape(-1, 3, 4), coords, name="field")
    field = field.assign_coords(cell=(("y", "x"), cell), street=("x", list("abcd")))
    mixcast.forecast(field[:300, 1:, :2], **job)
    issue = mixcast.forecast(field[:301].T, **job).sel(y=field.y, x=field.x)
    assert (issue.cell.values.tolist(), "".join(issue.street.values)) == (cell.tolist(), "abcd")


@pytest.mark.parametrize("label", ["HUB", 2**40, 2.5])
def test_a_new_label_that_the_store_would_garble_is_refused(load, job, label):
    mixcast.forecast(load[:300].assign_coords(node=np.arange(6, dtype="i4")), **job)
    with pytest.raises(InputError, match="keeps them as int32"):
        mixcast.forecast(load.assign_coords(node=[0, 1, 2, 3, 4, label]), **job)
    issue = mixcast.forecast(load.assign_coords(node=list("012349")), **job)
    assert issue.node.values.tolist() == [0, 1, 2, 3, 4, 5, 9]


def test_a_saved_model_draws_paths_with_any_seed(load, quick, tmp_path):
    job = {"model": mixcast.fit(load, **quick), "samples": 2}
    first, second = (mixcast.forecast(load, seed=n, out=tmp_path / str(n), **job) for n in (1, 2))
    assert (first.forecast_sample != second.forecast_sample).all()
    mixcast.forecast(load, seed=1, out=tmp_path / "1", **job)
    with pytest.raises(InputError, match="seed 1, not 2"):
        mixcast.forecast(load, seed=2, out=tmp_path / "1", **job)


def test_finer_weather_may_end_exactly_on_the_last_lead(load, make_load, quick):
    weather = make_load(1, 4 * 305 + 1, freq="15min")[:, 0].rename("heat")
    assert mixcast.forecast(load[:300], covariates=weather, **quick).forecast_mean.notnull().all()
    with pytest.raises(InputError, match="does not cover the horizon"):
        mixcast.forecast(load[:300], covariates=weather[:-1], **quick)


def test_past_issues_with_late_observations_had_the_weather_of_their_init_time(load, vintages):
    weather = vintages(load.mean("node"))
    made = weather.copy(data=np.arange(len(weather))[:, None] * np.ones(12))
    feed = Feed.of(open_source(load), FitSettings(covariates=made, delay=3))
    origins = feed.clock.step_of(load.time.values[[30]])
    assert (
        feed.vintages(origins, 5, np.arange(1)).compute().shared.ravel().tolist()
        == [10] * 3 + [11] * 2
    )


def test_a_given_mixing_is_never_swapped_or_dropped_unnoticed(load, quick, tmp_path):
    mixing = xr.DataArray(np.arange(1.0, 7)[:, None], {"node": load.node, "latent": [0]}, name="H")
    job = quick | {"latents": None, "mixing": mixing}
    model = mixcast.fit(load, **job)
    mixcast.forecast(load[:300, ::-1], out=tmp_path / "out", **job)
    mixcast.forecast(load, out=tmp_path / "out", model=model, mixing=mixing)
    for other in (mixing**2, None):
        with pytest.raises(InputError, match="a different --mixing"):
            mixcast.forecast(load, model=model, mixing=other)


def test_a_refit_gains_the_weekly_cycle_once_the_history_is_long_enough(load, quick, tmp_path):
    path, weekly = tmp_path / "model.zarr", []
    for day in (6, 20):
        mixcast.forecast(load[: 24 * day], model=path, refit_after="7d", **quick)
        stored = "".join(file.read_text() for file in path.rglob("*.json"))
        weekly.append("168.0" in "".join(re.findall(r"Periodic\([^)]*\)", stored)))
    assert weekly == [False, True]
