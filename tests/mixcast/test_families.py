"""The families that couple their leading latents."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.signal import lfilter
from scipy.stats import norm

import mixcast
import mixgp
from mixcast.feed import Feed, open_data
from mixcast.settings import ForecastSettings
from mixcast.stages.hindcast import hindcaster
from mixcast.stages.prepare import prepare

COUPLED = ["ilmm", "time-varying", "convolutional"]


@pytest.mark.parametrize("family", COUPLED)
def test_blocks_from_a_saved_model_give_the_dense_process(
    load, quick, small_blocks, tmp_path, family
):
    small_blocks(2)
    model = mixcast.fit(load[:-7], family=family, out=tmp_path / "model.zarr", **quick)
    issue = mixcast.forecast(load, model=tmp_path / "model.zarr").isel(init_time=0)

    settings, now = ForecastSettings(), load.time.values[-1]
    feed = Feed.of(open_data(load, settings), settings)
    window, nodes = feed.window(now, feed.origin(now) - 95, 6), np.arange(6)
    state = model.states.read({"node": nodes})
    prepared = prepare(window.sample(nodes).compute(), model.recipe.design(window.known), state)
    basis, steps, unmixing = state["rows"] @ model.rotation, np.arange(102), model.process.unmixing
    now = np.einsum("tb,lbij->ltij", unmixing.basis(window.known.steps[:, None]), unmixing.weights)
    shifts = np.array([np.eye(102, k=-lag) for lag in unmixing.lags])
    inverse = np.einsum("lts,ltij->tisj", shifts, now).reshape(204, 204)
    mixing = np.kron(np.eye(102), basis) @ np.linalg.inv(inverse)
    dense = mixing @ mixgp.Independent(unmixing.latents)(mixgp.Grid(steps, 2)) @ mixing.T
    dense += np.kron(model.process.private(steps), np.eye(6) - basis @ basis.T)

    weights = np.linalg.solve(dense[:-36, :-36], dense[:-36, -36:]).T
    mean = (weights @ prepared.residuals.ravel()).reshape(6, 6)
    std = np.sqrt(np.diag(dense[-36:, -36:] - weights @ dense[:-36, -36:])).reshape(6, 6)
    for level in 0.5, 0.9:
        expected = prepared.restore(mean + norm.ppf(level) * std, slice(96, None))
        np.testing.assert_allclose(issue.forecast_quantile.sel(quantile=level), expected, atol=0.02)

    process, residuals = model.process.starting_at(window.known.first_step), prepared.residuals
    filters, origin = hindcaster(process, 96, 6), np.array([95])
    past = filters.forecasts(residuals, basis, filters.shared(residuals @ basis, origin), origin)
    np.testing.assert_allclose(past[0], mean, atol=1e-3)


@pytest.mark.parametrize("family", COUPLED)
def test_three_weeks_with_gaps_give_calibrated_paths_that_saving_does_not_change(
    load, tmp_path, family
):
    load[100:130, 1] = load[-30:-27] = load[-2:, 4] = np.nan
    settings = {"family": family, "horizon": 6, "latents": 3}
    mixcast.fit(load, out=tmp_path / "model.zarr", **settings)
    saved = mixcast.forecast(load, model=tmp_path / "model.zarr", samples=5)
    fresh = mixcast.forecast(load, samples=5, **settings)
    xr.testing.assert_equal(saved.forecast_sample, fresh.forecast_sample)
    assert (np.abs(saved.forecast_sample - 100) < 60).all()


def planted(kind, steps=24 * 50):
    noise = np.random.default_rng(0).normal(size=(3, steps))
    slow, hour = lfilter([1], [1, -0.98], noise[0]), 2 * np.pi * np.arange(steps) / 24
    columns = {
        "ilmm": [0.3 * slow + noise[1], 0.1 * slow + noise[1]],
        "time-varying": [slow * (1 + 0.5 * np.sin(hour)), slow * (1 + 0.5 * np.cos(hour))],
        "convolutional": [slow, np.roll(slow, 4)],
    }[kind]
    values = 100 + np.transpose(columns) + 0.05 * np.c_[noise[2], noise[2, ::-1]]
    time = pd.date_range("2024-01-01", periods=steps, freq="h")
    return xr.DataArray(values, {"time": time, "node": ["a", "b"]}, name="load")


@pytest.mark.parametrize("family", COUPLED)
def test_a_family_beats_the_default_on_data_of_its_own_kind(family):
    data = planted(family)

    def error(name):
        settings = {"horizon": 2, "latents": 2, "plain": True, "context": 240}
        model = mixcast.fit(data[:-200], family=name, **settings)
        stops = range(-200, -2, 11)
        issues = [mixcast.forecast(data[:stop], model=model).forecast_mean[0] for stop in stops]
        return np.mean(np.square(np.array(issues) - [data[stop : stop + 2] for stop in stops]))

    assert error(family) < 0.95 * error("slfm")


@pytest.mark.parametrize("family", COUPLED)
@pytest.mark.parametrize("case", ["one output", "no latents", "constant", "twins", "a day"])
def test_data_with_little_to_couple_is_still_forecast(load, quick, family, case):
    data = {
        "one output": load[:, :1],
        "constant": 0 * load + 100,
        "twins": load.copy(data=load.values[:, [0] * 6]),
        "a day": load[:24],
    }.get(case, load)
    settings = quick | {"latents": 0 if case == "no latents" else 2}
    assert (
        np.abs(mixcast.forecast(data, family=family, **settings).forecast_mean - 100) < 60
    ).all()


def test_a_horizon_past_the_limit_is_refused_with_the_alternative(make_load):
    with pytest.raises(mixcast.InputError, match=r"up to 750 steps.*--family slfm"):
        mixcast.forecast(make_load(steps=2000), family="convolutional", horizon=800)


def test_a_mixing_cannot_vary_with_a_cycle_that_the_steps_do_not_show(make_load):
    with pytest.raises(mixcast.InputError, match="Use --family ilmm"):
        mixcast.forecast(make_load(steps=60, freq="YS"), family="time-varying", horizon=2)


def test_a_saved_model_needs_the_class_of_its_kernel(load, quick, tmp_path):
    class Own(mixgp.Matern12): ...

    path = tmp_path / "model.zarr"
    mixcast.fit(load, out=path, **quick | {"kernel": "0.9 * Own(10) + 0.1 * White()"})
    assert mixcast.forecast(load, model=path).forecast_mean.notnull().all()
    Own.__name__ = "Renamed"
    with pytest.raises(mixcast.InputError, match="Own is not one of"):
        mixcast.forecast(load, model=path)
