import numpy as np
import pytest
import xarray as xr

from mixcast.errors import InputError
from mixcast.report import review
from mixcast.report.review import Review


def assert_scores_are_the_backtests(found, stored):
    np.testing.assert_allclose(found.table[:-1], stored.score_by_lead, rtol=1e-4)
    np.testing.assert_allclose(found.by_output.relative_crps, stored.score_relative_crps, rtol=1e-4)


@pytest.mark.parametrize("block_size", [1, 1024])
def test_a_truth_in_another_order_with_further_outputs_scores_as_the_backtest_did(
    backtest, prices, monkeypatch, block_size
):
    monkeypatch.setattr(review, "BLOCK_SIZE", block_size)
    extra = prices.isel(node=[0, 1, 2]).assign_coords(node=["x", "y", "z"]) * 2
    truth = xr.concat([extra, prices.isel(node=slice(None, None, -1))], "node")
    assert_scores_are_the_backtests(Review(backtest, truth).assessment, xr.open_zarr(backtest))


def test_calibration_is_the_share_of_outcomes_below_each_quantile(backtest):
    stored = xr.open_zarr(backtest)
    expected = (stored.observed < stored.forecast_quantile).mean(stored.observed.dims)
    np.testing.assert_allclose(Review(backtest).assessment.below, expected)


def test_a_large_backtest_keeps_its_own_scores_and_samples_only_the_rest(backtest, monkeypatch):
    monkeypatch.setattr(review, "_MOST_ISSUES", 2)
    found = Review(backtest).assessment
    assert (found.issues, found.sampled) == (3, 2)
    assert_scores_are_the_backtests(found, xr.open_zarr(backtest))


def test_a_selection_from_a_backtest_is_scored_afresh(backtest):
    chosen = xr.open_zarr(backtest).isel(init_time=0).sel(node=["B", "C"])
    expected = abs(chosen.observed - chosen.forecast_quantile.sel(quantile=0.5)).mean()
    assert Review(chosen).assessment.table.mae["all"] == pytest.approx(float(expected), rel=1e-5)


def test_issues_after_the_truth_ends_are_not_scored(backtest, prices):
    second = xr.open_zarr(backtest).init_time.values[1]
    assert Review(backtest, prices.sel(time=slice(second))).assessment.issues == 1
    assert Review(backtest, prices[:100]).assessment is None


def test_a_truth_of_another_step_is_refused(backtest, prices):
    with pytest.raises(InputError, match="same step"):
        Review(backtest, prices[::2])
