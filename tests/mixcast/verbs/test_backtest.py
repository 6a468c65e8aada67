import numpy as np
import pytest
import xarray as xr

import mixcast
from mixcast import InputError
from mixcast.store.schema import records

FORECASTS = ["forecast_mean", "forecast_std", "forecast_quantile"]
ROLLING = {"start": "2024-01-15T00:00Z", "every": "1d", "count": 4}


@pytest.mark.parametrize(
    "settings", [{}, {"delay": "3h", "plain": True}, {"refit_after": "1d", "plain": True}]
)
def test_corrupting_the_future_changes_no_issue(load, settings):
    settings = {"horizon": 12, "latents": 1, "samples": 2, "timezone": "Europe/Oslo"} | settings
    known = np.datetime64("2024-01-16T00:00") - np.timedelta64(3 * ("delay" in settings), "h")
    corrupted = load.where(load.time <= known, -1e6 * load)
    honest, tempted = (
        mixcast.backtest(data, **ROLLING | {"count": 3}, **settings)[
            [*FORECASTS, "forecast_sample"]
        ]
        for data in (load, corrupted)
    )
    xr.testing.assert_equal(honest.isel(init_time=[0, 1]), tempted.isel(init_time=[0, 1]))
    assert not honest.equals(tempted)


def test_each_issue_is_what_forecast_would_have_published(load, quick):
    result = mixcast.backtest(load, **ROLLING, **quick)
    model = mixcast.fit(load, at=ROLLING["start"], **quick)
    issue = mixcast.forecast(load, model=model, at="2024-01-17T00:00Z")
    xr.testing.assert_equal(result[FORECASTS].isel(init_time=[2]), issue[FORECASTS])


def test_the_stored_scores_follow_their_definition(load, quick, tmp_path, small_blocks):
    small_blocks(4)
    mixcast.backtest(load, out=tmp_path / "out", **ROLLING, **quick | {"horizon": 30})
    result = xr.open_zarr(tmp_path / "out").load()
    observed = load.sel(time=result.valid_time)
    back = xr.where(result.lead_time > np.timedelta64(1, "D"), 2, 1) * np.timedelta64(1, "D")
    naive = abs(observed - load.sel(time=result.valid_time - back)).mean(["init_time", "lead_time"])
    deciles = result.forecast_quantile.isel(quantile=slice(1, -1))
    miss, level = observed - deciles, deciles["quantile"]
    crps = 2 * np.maximum(level * miss, (level - 1) * miss).mean(
        ["init_time", "lead_time", "quantile"]
    )
    inside = (miss.isel(quantile=0) >= 0) & (miss.isel(quantile=-1) <= 0)
    np.testing.assert_allclose(result.score_relative_crps, crps / naive, rtol=1e-4)
    overall = result.score_overall.sel(score=["relative_crps", "coverage"])
    np.testing.assert_allclose(overall, [(crps / naive).mean(), inside.mean()], rtol=1e-4)


def test_refitting_happens_at_the_set_age(load, quick):
    made = records(mixcast.backtest(load, refit_after="2d", **ROLLING, **quick))
    assert [record["model"]["init_time"][8:10] for record in made] == ["15", "15", "17", "17"]


def test_by_default_the_issues_end_with_the_data(load, quick):
    result = mixcast.backtest(load, **quick)
    assert result.sizes["init_time"] == 12
    assert result.valid_time[-1, -1] == load.time[-1]


def test_a_repeat_succeeds_and_anything_else_is_refused(load, quick, tmp_path, snapshot):
    settings = {"out": tmp_path / "out", **ROLLING, **quick}
    mixcast.backtest(load, **settings)
    before = snapshot(tmp_path)
    mixcast.backtest(load, **settings)
    for data, changes in [(load + 1, {}), (load, {"count": 3}), (load, {"latents": 1})]:
        with pytest.raises(InputError, match="already published"):
            mixcast.backtest(data, **settings | changes)
    with pytest.raises(InputError, match="holds a backtest"):
        mixcast.forecast(load, out=tmp_path / "out", **quick)
    assert snapshot(tmp_path) == before


def test_issues_past_the_end_of_the_data_are_refused(load, quick):
    with pytest.raises(InputError, match="nothing to be scored against"):
        mixcast.backtest(load, **ROLLING | {"count": 40}, **quick)


def test_realised_covariates_are_owned_up_to(load, quick, caplog):
    mixcast.backtest(load, covariates=load.mean("node").rename("heat"), **ROLLING, **quick)
    assert "perfect foresight" in caplog.text


def test_a_repeat_is_refused_once_outcomes_labels_or_old_vintages_differ(
    load, quick, tmp_path, vintages
):
    weather = vintages(load.mean("node"))
    settings = {"out": tmp_path / "out", "covariates": weather, **ROLLING, **quick}
    short = load.sel(time=slice("2024-01-18T02"))
    for _ in range(2):
        mixcast.backtest(short, **settings)
    superseded = (weather.init_time == np.datetime64("2024-01-15")) & (
        weather.lead_time == np.timedelta64(6, "h")
    )
    for data, changes in [
        (load, {}),
        (short.assign_coords(node=list("abcdef")), {}),
        (short, {"covariates": weather.where(~superseded, 0)}),
    ]:
        with pytest.raises(InputError, match="other data"):
            mixcast.backtest(data, **settings | changes)


def test_an_output_that_begins_midway_is_forecast_as_on_a_schedule(load, quick):
    load[: 24 * 15, 0] = np.nan
    mean = mixcast.backtest(load, **ROLLING, **quick).forecast_mean
    assert mean[:, 0, 0].notnull().values.tolist() == [False, False, True, True]


def test_a_short_history_gets_fewer_issues_by_default(load, quick):
    assert mixcast.backtest(load, **quick | {"horizon": "2d"}).sizes["init_time"] == 5


@pytest.mark.parametrize(("every", "freq"), [("1mo", "6h"), ("1d", "h")])
def test_uneven_spacing_by_default_ends_within_the_data(make_load, quick, every, freq):
    load = make_load(3, 24 * 21, "2024-10-14", freq)
    settings = quick | {"horizon": 1, "timezone": "America/Chicago", "refit_after": "1y"}
    assert mixcast.backtest(load, every=every, count=2, **settings).observed.notnull().all()


def test_delayed_issues_keep_their_leads_when_the_clock_goes_back(make_load, quick):
    load = make_load(3, 96 * 5, "2024-10-30", "15min")
    settings = {"delay": "30min", "timezone": "America/Chicago", **quick}
    result = mixcast.backtest(load, start="2024-11-03T06:30Z", every=1, count=6, **settings)
    assert (result.forecast_std[:, 0] <= result.forecast_std[0, 0] * 1.01).all()


def test_with_less_than_a_season_of_history_the_naive_forecast_is_the_last_value(make_load, quick):
    weekly = make_load(steps=45, freq="7D")
    result = mixcast.backtest(weekly, count=2, **quick)
    np.testing.assert_allclose(result.naive[:, -1], weekly.sel(time=result.init_time), rtol=1e-6)
    assert result.score_overall.notnull().all()


def test_a_last_issue_in_an_outage_is_blank_and_spoils_no_other(load, quick):
    load[300:450] = np.nan
    result = mixcast.backtest(load, start=load.time[280], every=140, count=2, **quick)
    assert result.forecast_mean.notnull().all(["lead_time", "node"]).values.tolist() == [1, 0]
