"""Titsias's variational approximation: n r^2 time for r inducing points, in any dimension."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from mixgp.arrays import LOG_2PI, Array, as_columns
from mixgp.covariance.kernel import Kernel
from mixgp.multioutput.pairs import Grid, Pairs
from mixgp.solvers.base import Score, Solver
from mixgp.solvers.dense import inverse_from

JITTER = 1e-11


@dataclass(frozen=True, eq=False)
class Inducing:
    """The `solver` of a process that is summed up by its values at these inputs, which stay put.

    Its log density is a lower bound, which is tight if the inputs are those of the data.
    """

    inputs: Any

    def __call__(self, kernel: Kernel, x: Any, noise: Array | float = 0.0) -> "Titsias":
        bare = kernel.outputs and not isinstance(self.inputs, Pairs)
        z = Grid(self.inputs, kernel.outputs) if bare else self.inputs
        return Titsias(kernel, x, noise, kernel.inputs(z))


class Titsias(Solver):
    """Stands V'V in for the kernel's matrix, where V = L^-1 k(z, x) and L L' = k(z, z)."""

    def __init__(self, kernel: Kernel, x: Any, noise: Array | float, z: Any) -> None:
        super().__init__(kernel, x, noise)
        if not self.noise.all():
            raise ValueError("inducing points need noise in the process, not only in its kernel")
        self.z, matrix = z, kernel(z)
        variances = matrix.diagonal()  # a value that has none explains nothing, whatever is put in
        np.fill_diagonal(matrix, np.where(variances > 0, variances * (1 + JITTER), 1.0))
        self.factor = cholesky(matrix, lower=True)
        self.features = self._features(x)
        scaled = self.features / np.sqrt(self.noise)
        inner = cholesky(np.eye(len(z)) + scaled @ scaled.T, lower=True)
        self.inner_inverse = inverse_from(inner)
        self.log_determinant = 2 * np.log(inner.diagonal()).sum() + np.log(self.noise).sum()
        self.unexplained = kernel.diagonal(x) - np.einsum("rn,rn->n", self.features, self.features)

    def _features(self, x: Any) -> Array:
        cross = np.concatenate([self.kernel(x[part], self.z) for part in self._bands(x)])
        return solve_triangular(self.factor, cross.T, lower=True, check_finite=False)

    def _bands(self, x: Any) -> list[slice]:
        return self._batches(x, len(self.z), 100_000)

    def _coefficients(self, y: Array) -> Array:
        return self.inner_inverse @ (self.features @ (y.T / self.noise).T)

    def solve(self, y: Array) -> Array:
        return ((y - self.features.T @ self._coefficients(y)).T / self.noise).T

    def multiply(self, y: Array) -> Array:
        return self.features.T @ (self.features @ y) + (self.noise * y.T).T

    def log_density(self, y: Array) -> float:
        each = self.log_determinant + (self.unexplained / self.noise).sum() + len(y) * LOG_2PI
        return float(-0.5 * (np.vdot(y, self.solve(y)) + as_columns(y).shape[1] * each))

    def score(self, y: Array) -> Score:
        columns, noise, z = as_columns(y), self.noise, self.z
        solved, count = self.solve(columns), columns.shape[1]
        shrunk = self.inner_inverse @ self.features
        whitened = self._coefficients(columns) @ solved.T + count * (self.features - shrunk) / noise
        on_cross = solve_triangular(self.factor, whitened, lower=True, trans="T")
        on_own = -0.5 * solve_triangular(
            self.factor, self.features @ on_cross.T, lower=True, trans="T"
        )
        on_own[np.diag_indices(len(z))] *= 1 + JITTER
        parts = [
            self.kernel.evaluate(z[:, None], z[None])[1](on_own),
            self.kernel.evaluate(self.x, self.x)[1](-0.5 * count / noise),
        ]
        for rows in self._bands(self.x):
            parts.append(self.kernel.evaluate(self.x[rows, None], z[None])[1](on_cross.T[rows]))
        left = np.einsum("rn,rn->n", self.features, shrunk) + self.unexplained
        in_noise = 0.5 * ((solved**2).sum(1) + count * (left / noise - 1) / noise)
        kernel = [np.sum(part, axis=0) for part in zip(*parts, strict=True)]
        return Score(self.log_density(y), kernel, in_noise, -solved.reshape(y.shape))

    def mean(self, y: Array, targets: Any) -> Array:
        return self._features(targets).T @ self._coefficients(y)

    def variance(self, targets: Any) -> Array:
        features = self._features(targets)
        explained = np.einsum("rh,rh->h", features, features - self.inner_inverse @ features)
        return (self.kernel.diagonal(targets) - explained).clip(0)

    def covariance(self, targets: Any) -> Array:
        features = self._features(targets)
        return self.kernel(targets) - features.T @ (features - self.inner_inverse @ features)
