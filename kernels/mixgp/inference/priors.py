"""Priors on the weights of a mixing. A link is all the weights from one latent to one output.

A prior gives each link a precision, which may be random: `scales` is then its state. Either prior
is a Gaussian process over time if the kernel's basis is `Modes`, and over lags with `over_lags`.
"""

import numpy as np
from numpy.typing import ArrayLike

from mixgp.arrays import Array
from mixgp.covariance.kernel import Kernel
from mixgp.inference.conjugate import Expect, gamma_bound

Scales = tuple[Array, ...]


class GaussianPrior:
    """Normal weights. `variance` and `mean` are numbers or (p, m); no variance pins a link.

    The mean is that of a link's first weight. `over_lags` correlates the taps of `Lags`.
    """

    def __init__(
        self, variance: ArrayLike = 1.0, mean: ArrayLike = 0.0, over_lags: Kernel | None = None
    ) -> None:
        self.variance, self.mean = np.array(variance, float), np.array(mean, float)
        self.over_lags = over_lags
        if not np.isfinite(self.variance + self.mean).all() or (self.variance < 0).any():
            raise ValueError("a prior's mean must be finite, and its variance finite, not negative")

    def start(self, p: int, m: int) -> Scales:
        return ()

    def precision(self, scales: Scales) -> Array:
        return 1 / self.variance.clip(1e-16 * (self.variance.max() or 1.0))

    def update(self, scales: Scales, squares: Array, size: int, keep: Expect) -> Scales:
        """New scales, given each link's sum of squares over its `size` weights."""
        return scales

    def bound(self, scales: Scales, p: int, m: int, size: int) -> float:
        """The terms of the mean-field bound that hold the scales but not the weights."""
        return 0.5 * size * np.log(np.broadcast_to(GaussianPrior.precision(self, ()), (p, m))).sum()


class SparsePrior(GaussianPrior):
    """The horseshoe, twice over: it prunes whole latents, and single links of the others.

    A link's spread is the Gaussian prior's, times one half-Cauchy scale of its own and one of
    its latent. Each is a gamma precision whose rate is gamma too, so all stays conjugate.
    """

    def start(self, p: int, m: int) -> Scales:
        return np.ones((p, m)), np.ones((p, m)), np.ones(m), np.ones(m)

    def precision(self, scales: Scales) -> Array:
        link, _, latent, _ = scales
        return super().precision(()) * link * latent

    def update(self, scales: Scales, squares: Array, size: int, keep: Expect) -> Scales:
        _, link_rate, latent, latent_rate = scales
        halves = 0.5 * squares * super().precision(())
        link = keep.gamma((1 + size) / 2, link_rate + latent * halves)
        latent = keep.gamma((1 + size * len(link)) / 2, latent_rate + (link * halves).sum(0))
        return link, keep.gamma(1.0, 1 + link), latent, keep.gamma(1.0, 1 + latent)

    def bound(self, scales: Scales, p: int, m: int, size: int) -> float:
        link, link_rate, latent, latent_rate = scales
        return (
            super().bound((), p, m, size)
            + gamma_bound(link, (1 + size) / 2, 0.5, link_rate)
            + gamma_bound(latent, (1 + size * p) / 2, 0.5, latent_rate)
            + gamma_bound(np.r_[link_rate.ravel(), latent_rate], 1.0, 0.5, 1.0)
        )
