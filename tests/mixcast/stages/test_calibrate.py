"""Lags and calibration, through whole backtests on data whose best forecast is known."""

import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import mixcast
import mixgp
from mixcast.stages.infer import Process
from mixcast.stages.tracks import Tracker

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
STEPS = 24 * 60


def hourly(values, name="load"):
    time = pd.date_range("2024-01-01", periods=len(values), freq="h")
    return xr.DataArray(values, {"time": time, "node": np.arange(values.shape[1])}, name=name)


def backtest(values, **settings):
    return mixcast.backtest(hourly(values), horizon=6, every=13, count=30, context=336, **settings)


def overall(result, score):
    return result.score_overall.sel(score=score).item()


def test_tracked_errors_are_those_of_the_dense_posterior_mean():
    kernel = mixgp.Matern12(9.0) + 0.1 * mixgp.White()
    tracker = Tracker.of(Process((kernel,), mixgp.White()), np.ones((1, 1)), 40, 3, season=5)
    series = mixgp.draw(kernel, 60, seed=0)
    errors, _ = tracker.latent_errors(series)
    for kind, lead in enumerate((1, 5)):
        past = np.arange(40.0 - lead, 60 - lead)
        mean = kernel([59.0], past) @ np.linalg.solve(kernel(past), series[past.astype(int)])
        assert errors[kind, -1, 0] == pytest.approx((series[-1] - mean).item(), abs=1e-5)


def test_skew_and_each_outputs_changing_volatility_are_met_after_six_weeks():
    rng = np.random.default_rng(0)
    volatility = np.exp(np.sin(np.arange(STEPS)[:, None] / 150 + np.arange(12)))
    result = backtest(volatility * (rng.exponential(size=(STEPS, 12)) - 1))
    low, median, high = result.forecast_quantile.sel(quantile=[0.1, 0.5, 0.9]).values.T
    assert 0.76 < overall(result, "coverage") < 0.85
    assert (high - median).mean() > 1.5 * (median - low).mean()
    then = volatility[hourly(volatility).get_index("time").get_indexer(result.init_time)]
    assert np.corrcoef((high - low).mean(axis=1).ravel(), then.T.ravel())[0, 1] > 0.8
    assert (median < result.forecast_mean.values.T).mean() > 0.95


def test_an_output_that_trails_another_is_forecast_from_it():
    rng = np.random.default_rng(0)
    weather = np.convolve(rng.normal(size=STEPS + 105), 0.9 ** np.arange(100), "valid")
    values = np.repeat(np.column_stack([weather[6:], weather[:-6]]), 3, axis=1)
    values += 0.1 * rng.normal(size=values.shape)
    chosen, without = backtest(values), backtest(values, lags=False)
    assert [json.loads(it.record.values[0])["model"]["lags"] for it in (chosen, without)] == [1, 0]
    assert chosen.score_crps[3:].mean() < 0.9 * without.score_crps[3:].mean()


@pytest.mark.parametrize("own", [False, True], ids=["shared", "for each output"])
def test_the_errors_of_forecast_weather_widen_the_intervals(own):
    rng = np.random.default_rng(0)
    temperature = hourly(rng.normal(size=(STEPS, 1)), "temperature").isel(node=0, drop=True)
    load = 50 + 5 * temperature.values[:, None] + 0.3 * rng.normal(size=(STEPS, 4))
    ahead = np.lib.stride_tricks.sliding_window_view(temperature.values, 8)
    coords = {
        "init_time": temperature.time.values[: len(ahead)],
        "lead_time": pd.to_timedelta(np.arange(8), "h"),
    }
    errors = 0.5 * rng.normal(size=ahead.shape) * (np.arange(8) > 0)
    vintages = xr.DataArray(ahead + errors, coords, name="temperature")
    if own:
        temperature, vintages = (
            it.expand_dims(node=np.arange(4), axis=-1) for it in (temperature, vintages)
        )
    rolling = {"horizon": 6, "every": 13, "count": 25, "start": "2024-02-14", "context": 336}
    foreseen, forecast = (
        mixcast.backtest(hourly(load), covariates=it, **rolling) for it in (temperature, vintages)
    )
    assert forecast.forecast_std.mean() > 2 * foreseen.forecast_std.mean()
    assert 0.7 < overall(forecast, "coverage") < 0.9


def test_bounds_hold_under_the_logit():
    shares = np.clip(0.5 + np.sin(np.arange(STEPS)[:, None] / 9 + np.arange(3)), 0, 1)
    issue = mixcast.forecast(hourly(shares), horizon=24, bounds=(0, 1), transform="logit")
    assert issue.forecast_quantile.min() == 0
    assert issue.forecast_quantile.max() == 1


def test_outputs_that_fell_to_zero_long_ago_do_not_harm_the_others(make_load):
    values = make_load(outputs=8, steps=24 * 130).values
    stopped = values.copy()
    stopped[24 * 20 :, :2] = 0
    usual, beside_them = (backtest(it).isel(node=slice(2, None)) for it in (values, stopped))
    assert beside_them.score_crps.mean() < 1.05 * usual.score_crps.mean()
    assert 0.74 < beside_them.score_coverage.mean() < 0.86


def test_after_one_week_no_outcome_leaks_into_what_is_learned_from():
    values = np.random.default_rng(0).normal(size=(24 * 9 + 1, 40))
    result = mixcast.backtest(hourly(values), horizon=24, count=2, latents=0)
    assert overall(result, "crps") < 0.68  # the truth scores 0.62
    assert overall(result, "coverage") > 0.76


def test_intervals_still_cover_when_the_data_are_a_day_late(real_data):
    demand = xr.load_dataarray(real_data / "us_demand.nc")[:16_000, 2::12]
    model, inside = mixcast.fit(demand[:12_000], horizon=24), []
    for stop in range(12_000, 15_900, 24 * 5):
        late, then = demand[stop - 1400 : stop].copy(), demand.values[stop : stop + 24]
        late[-24:] = np.nan
        issue = mixcast.forecast(late, model=model, at=late.time.values[-1])
        low, high = (issue.forecast_quantile.sel(quantile=it).values[0] for it in (0.1, 0.9))
        inside.append((low <= then) & (then <= high))
    assert 0.74 < np.mean(inside) < 0.86
