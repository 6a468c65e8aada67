"""What to keep of a conjugate conditional: a draw (Gibbs), or its moments (mean field).

A Gaussian is kept as columns along a last axis: its mean, then a root of its covariance, which a
draw does not have. Summing products over that axis gives second moments in both cases.
"""

from typing import Any

import numpy as np
from scipy.linalg import solve_triangular

from mixgp.arrays import Array


class Expect:
    def gaussian(self, precision: Array, shift: Array) -> Array:
        """The Gaussian with this precision and the mean `precision^-1 shift`."""
        lower = np.linalg.cholesky(precision)
        centre = solve_triangular(lower, shift, lower=True, check_finite=False)
        return solve_triangular(lower.T, self._spread(centre), check_finite=False)

    def gamma(self, shape: Any, rate: Any) -> Array:
        return shape / rate

    def stretch(self, power: float, up: float, down: float) -> float:
        """c, where log c has the log density `power log c - (up c^2 + down / c^2) / 2`."""
        radical = np.sqrt(power**2 + 4 * up * down)
        return np.sqrt((power + radical) / (2 * up) if power > 0 else 2 * down / (radical - power))

    def _spread(self, centre: Array) -> Array:
        return np.column_stack([centre, np.eye(len(centre))])


class Draw(Expect):
    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng

    def gamma(self, shape: Any, rate: Any) -> Array:
        return np.asarray(self.rng.gamma(shape, 1 / rate))

    def stretch(self, power: float, up: float, down: float) -> float:
        """A Metropolis step from c = 1, proposed by the Laplace approximation."""
        mode = super().stretch(power, up, down)
        curvature = 2 * (up * mode**2 + down / mode**2)

        def excess(c: float) -> float:
            target = power * np.log(c) - 0.5 * (up * c**2 + down / c**2)
            return target + 0.5 * curvature * np.log(c / mode) ** 2

        proposed = mode * np.exp(self.rng.standard_normal() / np.sqrt(curvature))
        return proposed if excess(proposed) - excess(1.0) > -self.rng.exponential() else 1.0

    def _spread(self, centre: Array) -> Array:
        return (centre + self.rng.standard_normal(len(centre)))[:, None]


def gamma_bound(mean: Array, shape: Any, prior_shape: float, prior_rate: Any) -> float:
    """What a mean-field gamma factor adds to the bound, with every term in its logarithm.

    The logarithm of `prior_rate` is left to the caller, as that may be a factor too.
    """
    from scipy.special import gammaln

    constant = shape + gammaln(shape) - gammaln(prior_shape)
    return float(np.sum(constant + shape * np.log(mean / shape) - prior_rate * mean))
