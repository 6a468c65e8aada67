"""Functions in which a mixing that varies is expanded."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from mixgp.arrays import Array, as_points
from mixgp.covariance.kernel import Kernel


class Basis(Protocol):
    @property
    def size(self) -> int:
        """B, the number of functions."""

    def __call__(self, points: Array) -> Array:
        """(n, B): their values at (n, d) inputs."""


def thin_root(covariance: Array, tolerance: float) -> Array:
    """R with R R' = covariance, less the directions of variance below `tolerance` of the mean."""
    values, vectors = np.linalg.eigh(covariance)
    kept = np.flatnonzero(values > tolerance * values.mean())[::-1]
    return vectors[:, kept] * np.sqrt(values[kept])


@dataclass(frozen=True)
class Harmonics:
    """A constant, then `count` cosines and as many sines: a mixing that repeats."""

    period: float = 1.0
    count: int = 1

    def __post_init__(self) -> None:
        if not self.period > 0 or self.count < 0:
            raise ValueError("harmonics need a positive period and a count of 0 or more")

    @property
    def size(self) -> int:
        return 1 + 2 * self.count

    def __call__(self, points: Array) -> Array:
        angles = 2 * np.pi / self.period * points[:, :1] * np.arange(1, self.count + 1)
        return np.hstack([np.ones((len(points), 1)), np.cos(angles), np.sin(angles)])


class Modes:
    """A kernel's eigenfunctions on some knots, largest first: a mixing that drifts.

    With standard normal weights their sum is a Gaussian process with that kernel. Far from the
    knots it would fade to zero instead, so such inputs are refused.
    """

    def __init__(self, kernel: Kernel, knots: ArrayLike) -> None:
        self.kernel, self.knots = kernel, as_points(knots).copy()
        root = thin_root(kernel(self.knots), 1e-3)
        self.projection = root / (root**2).sum(0) * np.where(root.sum(0) < 0, -1, 1)
        self.size = root.shape[1]

    def __call__(self, points: Array) -> Array:
        values = self.kernel(points, self.knots) @ self.projection
        lost = (values**2).sum(1) < 0.98 * self.kernel.diagonal(points)
        if lost.any():
            raise ValueError(f"the knots are too far from the input {points[lost][0]}: add some")
        return values

    def __repr__(self) -> str:
        return f"Modes({self.kernel}, {self.knots.tolist()})"
