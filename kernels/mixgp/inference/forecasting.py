"""Fitting a kernel to the errors of its forecasts, in place of the likelihood.

The likelihood scores one step ahead. Where the kernel is not the true one, which is everywhere,
the parameters that are best for the next step are not those that are best for the next day.
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy.fft import irfft, next_fast_len, rfft

from mixgp.arrays import Array
from mixgp.covariance.kernel import Kernel
from mixgp.inference.optimise import maximise
from mixgp.series import predictor, scaled, steps
from mixgp.solvers import factorise
from mixgp.solvers.base import NOISE_FLOOR

_ROUNDING = 0.2  # the loss is quadratic for errors below this, and their absolute value above


def fit_forecasts(
    kernel: Kernel,
    contexts: ArrayLike,
    outcomes: ArrayLike,
    leads: ArrayLike,
    *,
    iterations: int = 12,
    stiffness: float = 0.0,
) -> Kernel:
    """The stationary kernel whose posterior mean has the least absolute error, from this one.

    Each row of `contexts` (cases, n) is a stretch of regular steps, and the same row of `outcomes`
    (cases, h) is what came `leads` (h,) steps after it, or NaN. Errors should be of order one.
    `stiffness` penalises the squared change in the logarithm of each positive parameter.
    The mean says nothing of the overall variance, which is then matched to the errors.
    """
    x, y, ahead = np.asarray(contexts), np.asarray(outcomes), np.asarray(leads)
    if not kernel.stationary:
        raise ValueError("fitting to forecasts needs a stationary kernel")
    if x.ndim != 2 or y.shape != (len(x), len(ahead)) or (ahead < 1).any():
        raise ValueError(f"contexts {x.shape} and outcomes {y.shape} do not suit leads {ahead}")
    if not np.isfinite(x).all():
        raise ValueError("contexts must be finite: fill the gaps")
    if not (x.any() and np.nan_to_num(y).any()):
        return kernel
    start = list(kernel.parameters().values())

    def objective(trial: Kernel) -> tuple[float, list[Array]]:
        loss, gradients = forecast_loss(trial, x, y, ahead)
        for at, (now, first) in enumerate(zip(trial.parameters().values(), start, strict=True)):
            if now.logarithmic and not now.fixed:
                change = np.log(now.value / first.value)
                loss += stiffness * (change**2).sum()
                gradients[at] = gradients[at] + 2 * stiffness * change / now.value
        return -loss, [-gradient for gradient in gradients]

    best = maximise(objective, kernel, iterations=iterations, scale=0.01)
    forecast = predictor(best, x.shape[1], x.shape[1] - 1.0 + ahead)
    errors = y - x @ forecast.weights.T.astype(x.dtype)
    return scaled(best, float(np.nanmean(errors**2 / forecast.variance)))


def forecast_loss(
    kernel: Kernel, contexts: Array, outcomes: Array, leads: Array
) -> tuple[float, list[Array]]:
    """The mean rounded absolute error of the posterior mean, and its gradient."""
    size = contexts.shape[1]
    values, pullback = kernel.evaluate(steps(size + int(leads.max())), np.zeros((1, 1)))
    solver = factorise(kernel, steps(size), NOISE_FLOOR * values[0])
    lags = leads + np.arange(size)[::-1, None]
    weights = solver.solve(values[lags])

    seen = ~np.isnan(outcomes)
    errors = np.where(seen, contexts @ weights.astype(contexts.dtype) - outcomes, 0)
    losses, count = np.hypot(errors, _ROUNDING), int(seen.sum())

    # The weights are K^-1 k, so the adjoint a pulls on k directly and on K through -a w'.
    adjoint = solver.solve(((errors / losses).T @ contexts).T.astype(float) / count)
    by_lag = np.bincount(lags.ravel(), adjoint.ravel(), len(values))
    padded = 2 * next_fast_len(size, real=True)
    spectrum = (rfft(adjoint.T, padded) * rfft(weights.T, padded).conj()).real.sum(axis=0)
    diagonals = 2 * irfft(spectrum)[:size]
    diagonals[0] *= (1 + NOISE_FLOOR) / 2
    by_lag[:size] -= diagonals
    return float(losses.sum(where=seen, dtype=float)) / count, pullback(by_lag)
