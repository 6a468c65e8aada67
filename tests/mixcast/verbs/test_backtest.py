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
