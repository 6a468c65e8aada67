import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import mixgp
from mixgp import Linear, Matern12, Matern32, Periodic, White, fixed
from mixgp.inference.forecasting import forecast_loss

SIZE, LEADS = 40, np.array([1, 3, 12])
TRUTH = Matern12(15.0) + 0.5 * Periodic(8, 1.0) * Matern32(90.0) + 0.2 * White()


@pytest.fixture(scope="module")
def cases():
    windows = sliding_window_view(mixgp.draw(TRUTH, 400, 12, seed=0).T, SIZE + 12, axis=1)
    windows = windows[:, ::3].reshape(-1, SIZE + 12)
    return windows[:, :SIZE], windows[:, SIZE - 1 + LEADS]


def test_the_loss_is_that_of_the_dense_posterior_mean(cases):
    contexts, outcomes = cases
    x = np.arange(SIZE, dtype=float)
    mean = contexts @ np.linalg.solve(TRUTH(x), TRUTH(x, SIZE - 1.0 + LEADS))
    expected = np.hypot(mean - outcomes, 0.2).mean()
    assert forecast_loss(TRUTH, contexts, outcomes, LEADS)[0] == pytest.approx(expected, rel=1e-5)


def test_the_gradient_matches_finite_differences_with_missing_outcomes(cases):
    contexts, outcomes = cases[0], cases[1].copy()
    outcomes[::3, 1] = np.nan
    gradients = forecast_loss(TRUTH, contexts, outcomes, LEADS)[1]

    def nudged(which, step):
        order = iter(range(len(gradients)))
        kernel = TRUTH.map_parameters(lambda it: it.at(it.value + step * (next(order) == which)))
        return forecast_loss(kernel, contexts, outcomes, LEADS)[0]

    for which in np.flatnonzero([not it.fixed for it in TRUTH.parameters().values()]):
        slope = (nudged(which, 1e-6) - nudged(which, -1e-6)) / 2e-6
        assert gradients[which] == pytest.approx(slope, rel=1e-4, abs=1e-7)


def test_a_poor_start_comes_to_forecast_as_well_as_the_truth_and_with_its_variance(cases):
    start = 9 * Matern12(2.0) + 0.1 * Periodic(8, 2.0) * Matern32(30.0) + 0.1 * White()
    fitted = mixgp.fit_forecasts(start, *cases, LEADS, iterations=40)
    before, after, best = (forecast_loss(it, *cases, LEADS)[0] for it in (start, fitted, TRUTH))
    assert after < 1.005 * best < 0.95 * before
    variances = [mixgp.predictor(it, SIZE, 12).variance.mean() for it in (fitted, TRUTH)]
    assert variances[0] == pytest.approx(variances[1], rel=0.25)


def test_stiffness_and_fixed_parameters_hold_the_start(cases):
    def length(start, **options):
        kernel = mixgp.fit_forecasts(
            1.0 * Matern12(start) + 0.1 * White(), *cases, LEADS, **options
        )
        return next(float(it.value) for name, it in kernel.parameters().items() if "length" in name)

    assert length(2.0) > 4
    assert length(2.0, stiffness=100) == pytest.approx(2, rel=0.01)
    assert length(fixed(2.0)) == 2


def test_series_of_zeros_give_back_the_start():
    assert mixgp.fit_forecasts(TRUTH, np.zeros((5, 9)), np.zeros((5, 3)), LEADS) == TRUTH


@pytest.mark.parametrize(
    ("kernel", "contexts", "leads", "message"),
    [
        (Linear(), np.ones((2, 5)), [1], "stationary"),
        (TRUTH, np.ones((3, 5)), [1], "do not suit"),
        (TRUTH, np.ones((2, 5)), [0], "do not suit"),
        (TRUTH, np.full((2, 5), np.nan), [1], "finite"),
    ],
)
def test_bad_arguments_are_refused(kernel, contexts, leads, message):
    with pytest.raises(ValueError, match=message):
        mixgp.fit_forecasts(kernel, contexts, np.ones((2, 1)), leads)
