"""Cholesky on the whole covariance: any kernel on any inputs, in cubic time. It is the oracle."""

from typing import Any

import numpy as np
from scipy.linalg import cho_solve, cholesky
from scipy.linalg.lapack import dpotri

from mixgp.arrays import LOG_2PI, Array, as_columns
from mixgp.covariance.kernel import Kernel
from mixgp.solvers.base import Score, Solver

LARGEST = 20_000
"""Inputs. One matrix of this size takes 3.2 GB, and a gradient needs several."""


def check_size(size: int) -> None:
    if size > LARGEST:
        raise ValueError(
            f"this needs a dense matrix of {size:,} rows, and the limit is {LARGEST:,}; use "
            "inducing points, or a kernel and inputs that have a fast solver"
        )


def inverse_from(factor: Array) -> Array:
    """The inverse of a matrix, from its lower Cholesky factor."""
    if not factor.size:
        return factor
    lower = dpotri(factor, lower=True)[0]
    inverse = lower + lower.T
    np.fill_diagonal(inverse, lower.diagonal())
    return inverse


class Dense(Solver):
    def __init__(self, kernel: Kernel, x: Any, noise: Array | float = 0.0) -> None:
        super().__init__(kernel, x, noise)
        check_size(len(x))
        matrix = np.empty((len(x), len(x)))
        for rows in self._bands():
            matrix[rows, : rows.stop] = kernel.evaluate(x[rows, None], x[None, : rows.stop])[0]
        matrix[np.diag_indices(len(x))] += self.noise
        self.factor = cholesky(matrix.T, overwrite_a=True, check_finite=False).T

    def _bands(self) -> list[slice]:
        """Bands of rows that cover the lower triangle, so a kernel's workings stay in cache."""
        height = max(64, 100_000 // max(len(self.x), 1))
        return [slice(top, top + height) for top in range(0, max(len(self.x), 1), height)]

    def solve(self, y: Array) -> Array:
        return cho_solve((self.factor.T, False), y, check_finite=False)

    def multiply(self, y: Array) -> Array:
        return self.factor @ (self.factor.T @ y)

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        return self.factor @ rng.standard_normal((len(self.x), count))

    def log_density(self, y: Array) -> float:
        half_log_determinant = as_columns(y).shape[1] * np.log(self.factor.diagonal()).sum()
        return float(-half_log_determinant - 0.5 * (np.vdot(y, self.solve(y)) + y.size * LOG_2PI))

    def score(self, y: Array) -> Score:
        solved = as_columns(self.solve(y))
        inverse = inverse_from(self.factor) * solved.shape[1]
        gradients = []
        for rows in self._bands():
            weights = solved[rows] @ solved[: rows.stop].T - inverse[rows, : rows.stop]
            weights[:, rows] *= 0.5  # entries left of this block stand for their mirror images too
            _, pullback = self.kernel.evaluate(self.x[rows, None], self.x[None, : rows.stop])
            gradients.append(pullback(weights))
        kernel = [np.sum(parts, axis=0) for parts in zip(*gradients, strict=True)]
        noise = 0.5 * ((solved**2).sum(1) - inverse.diagonal())
        return Score(self.log_density(y), kernel, noise, -solved.reshape(y.shape))
