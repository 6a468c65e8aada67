"""Cholesky on the whole covariance: any kernel on any inputs, in cubic time. It is the oracle."""

from typing import Any

import numpy as np
from scipy.linalg import cho_solve
from scipy.linalg.lapack import dpotrf, dpotri

from mixgp.arrays import LOG_2PI, Array, as_columns
from mixgp.covariance.kernel import Evaluation, Kernel, Pullback
from mixgp.solvers.base import Score, Solver, check_pivots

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
    lower = dpotri(factor.T, lower=False)[0].T
    inverse = lower + lower.T
    np.fill_diagonal(inverse, lower.diagonal())
    return inverse


class Gram:
    """A kernel's matrix at some inputs. Only its lower triangle is evaluated, and that in bands of
    rows, so that the kernel's workings stay in cache. For a large matrix they are not kept.
    """

    def __init__(self, kernel: Kernel, x: Any) -> None:
        check_size(len(x))
        self.kernel, self.x = kernel, x
        height = max(64, 20_000 // max(len(x), 1))
        self.bands = [slice(top, top + height) for top in range(0, max(len(x), 1), height)]
        self.pullbacks: dict[int, Pullback] = {}

    def _evaluate(self, rows: slice) -> Evaluation:
        return self.kernel.evaluate(self.x[rows, None], self.x[None, : rows.stop])

    def lower(self) -> Array:
        matrix = np.zeros((len(self.x), len(self.x)))
        for rows in self.bands:
            matrix[rows, : rows.stop], pullback = self._evaluate(rows)
            if len(self.x) <= 500:
                self.pullbacks[rows.start] = pullback
        return matrix

    def pullback(self, weights: Array) -> list[Array]:
        """The gradient of sum(weights * matrix), for symmetric weights."""
        gradients = []
        for rows in self.bands:
            band = weights[rows, : rows.stop].copy()
            band[:, : rows.start] *= 2  # these stand for their mirror images too
            gradients.append((self.pullbacks.get(rows.start) or self._evaluate(rows)[1])(band))
        return [np.sum(parts, axis=0) for parts in zip(*gradients, strict=True)]


class Dense(Solver):
    def __init__(self, kernel: Kernel, x: Any, noise: Array | float = 0.0) -> None:
        super().__init__(kernel, x, noise)
        self.gram = Gram(kernel, x)
        matrix = self.gram.lower()
        matrix[np.diag_indices(len(x))] += self.noise
        variances = matrix.diagonal().copy()
        upper, failed = dpotrf(matrix.T, overwrite_a=True)
        self.factor = upper.T
        check_pivots(0.0 if failed else upper.diagonal() ** 2 / variances)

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
        weights = inverse_from(self.factor)
        weights *= -0.5 * solved.shape[1]
        weights += 0.5 * solved @ solved.T
        kernel, noise = self.gram.pullback(weights), weights.diagonal().copy()
        return Score(self.log_density(y), kernel, noise, -solved.reshape(y.shape))
