import pickle

import numpy as np
import pytest

from mixgp import (
    EQ,
    GP,
    Dense,
    Linear,
    LinearMean,
    Matern12,
    Matern32,
    Periodic,
    Toeplitz,
    White,
    bounded,
    draw,
    fit_kernel,
    fixed,
    log_density,
    predictor,
)
from mixgp.testing import check_gradient, check_process

TRUE = 2.0 * Matern32(12.0) + 0.1 * White()
START = 0.5 * Matern32(3.0) + 0.5 * White()
SEASONAL = 0.2 * Matern12(500.0) + 0.2 * Periodic(24.0) * Matern12(1500.0) + 0.001 * White()
X = np.linspace(0, 10, 25)


def values_of(model):
    return [parameter.value for parameter in model.parameters().values()]


@pytest.mark.parametrize("x", [400, np.arange(400.0) ** 1.02], ids=["regular", "irregular"])
def test_fitting_many_columns_finds_the_kernel_that_drew_them(x):
    fitted = fit_kernel(START, draw(TRUE, x, 30, seed=0), x)
    np.testing.assert_allclose(values_of(fitted), values_of(TRUE), rtol=0.15)


@pytest.mark.parametrize("size", [1e-9, 1e9])
def test_rescaling_makes_the_fit_independent_of_units(size):
    y = draw(TRUE, 300, 4, seed=0)
    plain, scaled = (fit_kernel(START, y * s, rescale=True) for s in (1.0, size))
    np.testing.assert_allclose(scaled(X) / size**2, plain(X), rtol=0.01)


def test_fixed_values_stay_and_bounds_hold():
    start = fixed(0.5) * Matern32(bounded(3.0, 1.0, 4.0)) + 0.5 * White()
    variance, length, noise = values_of(fit_kernel(start, draw(TRUE, 300, 4, seed=0)))
    assert (variance, length) == (0.5, pytest.approx(4.0))
    assert noise < 0.2


def test_more_iterations_are_never_worse():
    y = draw(TRUE, 300, 2, seed=0)
    densities = [log_density(fit_kernel(START, y, iterations=count), y) for count in (0, 1, 3, 30)]
    assert densities == sorted(densities)
    assert densities[0] < densities[-1]


@pytest.mark.parametrize(
    "series",
    [np.zeros(348), np.full(348, 7.0), np.arange(348.0), np.sin(np.arange(348) * np.pi / 12)],
    ids=["zero", "constant", "a straight line", "a pure sinusoid"],
)
def test_a_series_without_noise_is_fitted_and_continued(series):
    fitted = fit_kernel(SEASONAL + 0.1 * Matern32(20.0), series[:-3], rescale=True)
    ahead = predictor(fitted, 345, 3)
    np.testing.assert_allclose(ahead.weights @ series[:-3], series[-3:], atol=0.01 * series.max())
    assert (ahead.variance > 0).all()


@pytest.mark.parametrize("n", [1, 2, 300])
def test_the_predictor_equals_the_dense_posterior(n):
    y, ahead, targets = draw(SEASONAL, n, seed=0)[:, 0], predictor(SEASONAL, n, 5), n + np.arange(5)
    dense = GP(SEASONAL, solver=Dense).condition(np.arange(n), y)
    np.testing.assert_allclose(ahead.weights @ y, dense.mean(targets), atol=1e-9)
    np.testing.assert_allclose(ahead.variance, dense.variance(targets), atol=1e-9)
    np.testing.assert_allclose(ahead.covariance, dense.covariance(targets), atol=1e-9)


@pytest.mark.parametrize("leads", [range(400), [0, 5, 23], [3], [0, 399], [0.5, 1], [2, 1]])
@pytest.mark.parametrize("kernel", [SEASONAL, Periodic(24.0, 1.0) + 1e-6 * White()], ids=str)
def test_toeplitz_weights_equal_dense_ones_at_any_lead(kernel, leads):
    x, targets = 0.5 * np.arange(300.0)[:, None], 0.5 * (300.0 + np.array(leads))[:, None]
    fast, dense = (solver(kernel, x).regression(targets) for solver in (Toeplitz, Dense))
    for ours, theirs in zip(fast, dense, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-6)


def test_a_kernel_with_hardly_any_noise_has_accurate_forecast_variances():
    kernel = Periodic(24.0, 1.0) + 2e-6 * White()
    dense = GP(kernel, solver=Dense).condition(np.arange(1000), np.zeros(1000))
    expected = dense.variance(1000 + np.arange(48))
    np.testing.assert_allclose(predictor(kernel, 1000, 48).variance, expected, rtol=1e-4)


def test_a_remembered_predictor_cannot_be_changed_or_mistaken_for_another():
    first = predictor(Matern12(5.0), 50, 2)
    assert predictor(Matern12(5.0), 50, 2) is first
    assert predictor(Matern32(5.0), 50, 2).variance[0] < first.variance[0]
    assert predictor(Matern12(5.0), 50, [50.0, 60.0]).variance[1] > first.variance[1]
    with pytest.raises(ValueError, match="read-only"):
        first.weights[0, 0] = 1.0


def test_gaps_are_refused_by_the_short_cuts():
    with pytest.raises(ValueError, match="fill the gaps"):
        fit_kernel(START, [1.0, np.nan])


@pytest.mark.parametrize("mean", [None, 2.0, np.sin, LinearMean(np.cos, [1.0])], ids=type)
def test_a_process_conforms_with_each_kind_of_mean(mean):
    check_process(GP(1.0 * EQ() + 0.1 * Linear(), 0.1, mean), X, [-1.0, 4.1])


def test_a_process_without_noise_interpolates_and_has_the_gradient_of_its_floor():
    prior, y = GP(2.0 * EQ(2.0)), np.sin(X)
    np.testing.assert_allclose(prior.condition(X, y).mean(X), y, atol=1e-3)
    check_gradient(lambda f: f.log_density(X, y), prior, prior.gradient(X, y)[1], step=1e-4)
    assert prior.fit(X, y).noise.value == 0


def test_a_missing_value_is_an_input_that_is_not_there():
    prior, y = GP(EQ(), 0.1), np.where(X > 5, np.nan, X)
    assert prior.log_density(X, y) == prior.log_density(X[X <= 5], y[X <= 5])
    assert prior.condition(X, y * np.nan) is prior


def test_known_variances_add_to_the_noise():
    y = np.sin(X)
    assert GP(EQ(), 0.1).log_density(X, y, 0.2) == pytest.approx(GP(EQ(), 0.3).log_density(X, y))


def test_a_posterior_pickles_and_ignores_later_changes_to_the_arrays():
    x, y, variance = X.copy(), np.sin(X), np.full(25, 0.1)
    expected = GP(EQ(), 0.1).condition(x, y, variance).mean([1.0])
    posterior = GP(EQ(), 0.1).condition(x, y, variance)
    x[:], y[:], variance[:] = 0, 0, 0
    assert pickle.loads(pickle.dumps(posterior)).mean([1.0]) == expected
    assert posterior != posterior.prior
    assert posterior.prior == GP(EQ(), 0.1)


def test_far_leads_stay_finite_for_a_covariance_that_is_all_but_singular():
    x, kernel = np.arange(600.0)[:, None], Periodic(24.0, 1.0)
    _, explained = Toeplitz(kernel, x, 1e-10).regression(600.0 + np.arange(3000)[:, None])
    np.testing.assert_allclose(explained, 1, atol=0.05)
