"""A distribution for each lead and output, as a quantile function with bounded tails."""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

TAIL_LEVELS = np.array([0.95, 0.99, 0.999, 1 - 1e-9])
"""The knots above the last decile. Those below the first mirror them."""

SCORES = ndtri(np.concatenate([1 - TAIL_LEVELS[::-1], np.arange(1, 10) / 10, TAIL_LEVELS]))
"""The standard normal score of each knot."""


@dataclass(frozen=True)
class Marginals:
    """Between knots the value is linear in the normal score, so a Gaussian is met exactly."""

    knots: NDArray  # (span, outputs, scores), in data units and never falling

    @cached_property
    def mean(self) -> NDArray:
        return self._median + self._offsets @ _moments()[0]

    @cached_property
    def std(self) -> NDArray:
        second = np.einsum("...k,...k", self._offsets @ _moments()[1], self._offsets)
        return np.sqrt(np.maximum(second - (self.mean - self._median) ** 2, 0))

    def from_normal(self, scores: NDArray) -> NDArray:
        """The values (span, outputs, n) at standard normal scores (n,) or (span, outputs, n)."""
        position = np.interp(scores, SCORES, np.arange(len(SCORES)))
        left = np.minimum(position.astype(np.intp), len(SCORES) - 2)
        share = position - left
        if scores.ndim == 1:
            low, high = self.knots[..., left], self.knots[..., left + 1]
        else:
            left += np.arange(0, self.knots.size, len(SCORES)).reshape(*self.mean.shape, 1)
            low, high = self.knots.take(left), self.knots.take(left + 1)
        return np.minimum(low + share * (high - low), high)

    def quantiles(self, levels: NDArray) -> NDArray:
        return self.from_normal(ndtri(levels))

    @property
    def _median(self) -> NDArray:
        return self.knots[..., len(SCORES) // 2]

    @cached_property
    def _offsets(self) -> NDArray:
        return self.knots - self._median[..., None]


@cache
def _moments() -> tuple[NDArray, NDArray]:
    """The expectations of the knots' interpolation weights, and of their products."""
    grid = np.linspace(-7, 7, 7001)
    density = np.exp(-(grid**2) / 2)
    hats = np.array([np.interp(grid, SCORES, unit) for unit in np.eye(len(SCORES))])
    weighted = hats * density / density.sum()
    return weighted.sum(axis=1), weighted @ hats.T
