import numpy as np
import pandas as pd
import pytest
import xarray as xr

import mixcast


def table(*rows):
    return pd.DataFrame(rows, columns=["aggregate", "output", "weight"])


@pytest.fixture(scope="module")
def data(make_load):
    data = make_load(steps=24 * 40)
    data[:, 1], data[:, 5] = data[:, 0], np.nan
    return data


@pytest.fixture(scope="module")
def model(data):
    return mixcast.fit(data, horizon=12)


@pytest.fixture(scope="module")
def issue(data, model):
    weights = table(
        *[("total", f"n{index}", 0.5) for index in range(5)],
        *[("twins", "n0", 1), ("twins", "n1", -1), ("spread", "n2", 1), ("spread", "n3", -1)],
        *[("alone", "n4", 1), ("broken", "n4", 1), ("broken", "n5", 1)],
    )
    return mixcast.forecast(data, model=model, samples=2000, aggregates=weights).isel(init_time=0)


def test_samples_agree_with_the_published_quantiles_and_moments(issue):
    issue = issue.isel(node=slice(5))
    below = (issue.forecast_sample < issue.forecast_quantile).mean("ensemble_member")
    assert abs(below - issue["quantile"]).max() < 0.05
    mean, std = (
        issue.forecast_sample.mean("ensemble_member"),
        issue.forecast_sample.std("ensemble_member"),
    )
    assert abs((mean - issue.forecast_mean) / issue.forecast_std).max() < 0.12
    np.testing.assert_allclose(std, issue.forecast_std, rtol=0.2)


def test_samples_move_together_over_time_and_outputs(issue):
    paths = issue.forecast_sample.values
    assert np.corrcoef(paths[10, 2], paths[11, 2])[0, 1] > 0.6
    assert np.corrcoef(paths[11, 2], paths[11, 3])[0, 1] > 0.6


def test_samples_depend_on_the_seed(data, quick):
    one, again, other = (
        mixcast.forecast(data, samples=3, seed=seed, **quick) for seed in (1, 1, 2)
    )
    xr.testing.assert_equal(one.forecast_sample, again.forecast_sample)
    assert not one.forecast_sample.equals(other.forecast_sample)


def test_means_add_up(issue):
    total = 0.5 * issue.forecast_mean[:, :5].sum("node")
    np.testing.assert_allclose(issue.aggregate_mean.sel(aggregate="total"), total, rtol=1e-6)


def test_the_spread_between_identical_outputs_has_almost_no_width(issue):
    assert issue.aggregate_std.sel(aggregate="twins").max() < 1e-2 * issue.forecast_std[:, 0].min()


def test_a_spread_is_narrower_than_its_correlated_members(issue):
    assert issue.aggregate_std.sel(aggregate="spread")[-1] < issue.forecast_std[-1, 2]


def test_an_aggregate_of_one_output_is_that_output(issue):
    gap = issue.aggregate_quantile.sel(aggregate="alone") - issue.forecast_quantile.sel(node="n4")
    assert abs(gap / issue.forecast_std.sel(node="n4")).max() < 0.3


def test_a_member_with_no_forecast_makes_its_aggregate_nan_and_is_named(data, model, caplog):
    weights = table(("whole", "n4", 1), ("broken", "n4", 1), ("broken", "n5", 1))
    mean = mixcast.forecast(data, model=model, aggregates=weights).aggregate_mean
    assert mean.isnull().all("lead_time")[0].values.tolist() == [False, True]
    assert "aggregate broken is NaN: no forecast for n5" in caplog.text


def test_a_request_that_cannot_fit_in_memory_is_refused_at_once(make_load):
    with pytest.raises(mixcast.InputError, match="--samples"):
        mixcast.forecast(make_load(outputs=1000), horizon=48, samples=10_000)


def test_a_result_larger_than_memory_must_go_to_a_store(data):
    wide = data[:, 0].drop_vars("node").expand_dims(node=2_000_000, axis=1)
    with pytest.raises(mixcast.InputError, match="out="):
        mixcast.forecast(wide, horizon=48, samples=2000)
