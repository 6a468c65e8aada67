"""More gaps than can be solved for together. The limit is lowered, to reach it with small data."""

import numpy as np
import pytest

import mixcast
from mixcast.store.schema import records
from mixgp.decoupled import patterns


@pytest.fixture
def truth(make_load):
    return make_load(outputs=30)


@pytest.fixture
def gappy(truth):
    return truth.where(np.random.default_rng(0).random(truth.shape) > 0.3)


def test_older_gaps_are_interpolated_and_the_issue_says_so(gappy, monkeypatch):
    gappy[-60:, 0] = np.nan
    model = mixcast.fit(gappy, horizon=6, latents=4, plain=True)
    exact = mixcast.forecast(gappy, model=model)
    monkeypatch.setattr(patterns, "MEMORY", 15_000)
    limited = mixcast.forecast(gappy, model=model)
    assert 0 < records(limited)[0]["data"]["exact_steps"] < 60
    assert abs((limited.forecast_mean - exact.forecast_mean) / exact.forecast_std).mean() < 0.3
    np.testing.assert_allclose(limited.forecast_std, exact.forecast_std, rtol=0.1)


def test_fill_takes_its_latents_from_interpolated_data(gappy, truth, monkeypatch):
    def error():
        return float(abs(mixcast.fill(gappy, latents=4).filled - truth).mean())

    exact = error()
    monkeypatch.setattr(patterns, "MEMORY", 15_000)
    assert exact != error() < 1.5 * exact
