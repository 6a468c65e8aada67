"""Kernels that repeat. A period is usually known, so it is fixed unless given as `free`."""

import numpy as np

from mixgp.arrays import Array
from mixgp.covariance.kernel import Evaluation, Stationary
from mixgp.covariance.parameters import Parameter, Value, positive
from mixgp.covariance.radial import per_dimension, total
from mixgp.covariance.terms import Terms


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

    @property
    def states(self) -> float:
        """Two for each harmonic that is above rounding."""
        return 2 * int(8.5 / max(self.width.value.min(), 1e-9) + 8) + 1

    def terms(self) -> Terms:
        from scipy.special import ive

        width, harmonics = self.width.value.item(), np.arange(self.states // 2 + 1)
        below, size, above = ive(harmonics + np.c_[[-1, 0, 1]], width**-2) * np.minimum(
            harmonics + 1, 2
        )
        slope = (2 * size - below - above) / width**3
        waves = (_wave(self.period, harmonic) for harmonic in harmonics)
        return {
            rate: np.vstack([a * table, b * table[0]])
            for (rate, table), a, b in zip(waves, size, slope, strict=True)
        }


class Cosine(Stationary):
    """cos(2 pi lag / period): one sinusoid of random amplitude and phase."""

    states = 2

    def __init__(self, period: Value = 1.0) -> None:
        self.period = positive(period, fixed=True)

    def at_lag(self, lag: Array) -> Evaluation:
        angles = 2 * np.pi * per_dimension(lag, self.period)
        angle = angles.sum(-1)

        def pullback(weights: Array) -> list[Array]:
            terms = (weights * np.sin(angle))[..., None] * angles
            return [total(terms, self.period) / self.period.value]

        return np.cos(angle), pullback

    def terms(self) -> Terms:
        return dict([_wave(self.period, 1)])


def _wave(period: Parameter, harmonic: float) -> tuple[complex, Array]:
    """The term of one harmonic, with its derivative in the period."""
    rate = complex(2j * np.pi * harmonic / period.value.item())
    return rate, np.array([[1, 0], [0, 0 if period.fixed else rate / period.value.item()]])
