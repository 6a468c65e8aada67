"""Kernels that repeat. A period is usually known, so it is fixed unless given as `free`."""

import numpy as np

from mixgp.arrays import Array
from mixgp.covariance.kernel import Evaluation, Stationary
from mixgp.covariance.parameters import Value, positive
from mixgp.covariance.radial import per_dimension, total


class Periodic(Stationary):
    """exp(-2 sin^2(pi lag / period) / width^2): any repeating shape, finer as `width` falls."""

    def __init__(self, period: Value = 1.0, width: Value = 1.0) -> None:
        self.period = positive(period, fixed=True)
        self.width = positive(width)

    def at_lag(self, lag: Array) -> Evaluation:
        angle = np.pi * per_dimension(lag, self.period)
        exponent = 2 * per_dimension(np.sin(angle), self.width) ** 2
        value = np.exp(-exponent.sum(-1))

        def pullback(weights: Array) -> list[Array]:
            scaled, width = 2 * (weights * value)[..., None], self.width.value
            turning = 0 if self.period.fixed else np.sin(2 * angle) * angle / width**2
            return [
                total(scaled * turning, self.period) / self.period.value,
                total(scaled * exponent, self.width) / width,
            ]

        return value, pullback


class Cosine(Stationary):
    """cos(2 pi lag / period): one sinusoid of random amplitude and phase."""

    def __init__(self, period: Value = 1.0) -> None:
        self.period = positive(period, fixed=True)

    def at_lag(self, lag: Array) -> Evaluation:
        angles = 2 * np.pi * per_dimension(lag, self.period)
        angle = angles.sum(-1)

        def pullback(weights: Array) -> list[Array]:
            terms = (weights * np.sin(angle))[..., None] * angles
            return [total(terms, self.period) / self.period.value]

        return np.cos(angle), pullback
