from dataclasses import replace

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import mixcast
from mixcast.stages import past
from mixcast.stages.features import Cases
from mixcast.stages.opinion import describe_shapes, restore

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def cases_of(values, spread=1.0):
    """With nothing from the process but a spread, which keeps the unit above zero."""
    blank = Cases(**dict.fromkeys(Cases.__annotations__))
    ones = np.ones((len(values), 1), "f")
    given = {"spread": spread * ones, "loadings": ones, "origins": 200 + np.arange(len(values))}
    return replace(blank, values=values.astype("f"), upright=True, **given)


@given(cycles=st.integers(7, 28), power=st.integers(-6, 9))
def test_shapes_are_free_of_the_unit_and_outcomes_map_back(make_known, cycles, power):
    values, known = np.random.default_rng(0).normal(3, 1, (5, cycles, 24)), make_known(300, 24)
    size = 10.0**power
    usual, scaled = (describe_shapes(cases_of(it * values, it), known) for it in (1, size))
    np.testing.assert_allclose(scaled.matrix, usual.matrix, atol=1e-4)
    outcomes = size * values[:, 0]
    back = restore(scaled.standardised(outcomes)[..., None], scaled.centre, scaled.unit)
    np.testing.assert_allclose(back[..., 0], outcomes, atol=1e-4 * size)


@pytest.mark.parametrize("level", [0.0, 5e8])
def test_a_constant_has_finite_shapes(make_known, level):
    shapes = describe_shapes(cases_of(np.full((2, 7, 24), level), 0.0), make_known(300, 24))
    assert np.isfinite(shapes.matrix).all()


@pytest.fixture
def prices(real_data):
    everything = xr.load_dataarray(real_data / "europe_prices.nc")
    return everything.sel(time=slice("2023-08", "2023-12"))[:, ::2]


def test_it_improves_real_prices(prices, monkeypatch):
    def score():
        result = mixcast.backtest(prices, horizon=24, count=50, every=24, refit_after="99d")
        return result.score_overall.sel(score="relative_crps").item()

    with_it = score()
    monkeypatch.setattr(past, "worth_asking", lambda *_: False)
    assert with_it < score()


def test_it_is_saved_with_the_model(prices, tmp_path):
    mixcast.fit(prices, horizon=24, out=tmp_path / "model.zarr")
    fresh = mixcast.fit(prices, horizon=24)
    assert fresh.choices()["second_opinion"] > 0
    saved, held = (mixcast.forecast(prices, model=it) for it in (tmp_path / "model.zarr", fresh))
    np.testing.assert_allclose(saved.forecast_quantile, held.forecast_quantile, atol=1e-3)


def test_shapes_unlike_any_it_has_seen_do_not_make_it_wild(prices):
    model, stuck, silent = mixcast.fit(prices, horizon=48), prices.copy(), prices.copy()
    assert model.choices()["second_opinion"] > 0
    stuck[-24 * 30 :] = np.tile(prices[-24 * 30 : -24 * 29], (30, 1))
    silent[-1340:-2] = np.nan
    for data in (stuck, silent):
        assert abs(mixcast.forecast(data, model=model).forecast_quantile).max() < prices.max()
