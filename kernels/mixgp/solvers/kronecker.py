"""A separable kernel on a full table: the eigenvectors of the outputs' covariance decouple it."""

from typing import Any

import numpy as np
from scipy.linalg import eigh

from mixgp.arrays import LOG_2PI, Array, as_columns
from mixgp.covariance.kernel import Kernel
from mixgp.covariance.parameters import fixed
from mixgp.multioutput.pairs import Grid
from mixgp.solvers import factorise, scalar_solver
from mixgp.solvers.base import Score, Solver
from mixgp.solvers.dense import Dense, Gram
from mixgp.solvers.rotated import Rotated


class Spectral(Solver):
    """Unit noise on a kernel whose matrix has these eigenvalues and eigenvectors."""

    def __init__(self, kernel: Kernel, x: Array, values: Array, vectors: Array) -> None:
        super().__init__(kernel, x, 1.0)
        self.values, self.vectors = values + 1, vectors

    def solve(self, y: Array) -> Array:
        return self.vectors @ (y.T @ self.vectors / self.values).T

    def log_density(self, y: Array) -> float:
        log_determinant = as_columns(y).shape[1] * np.log(self.values).sum()
        return float(-0.5 * (np.vdot(y, self.solve(y)) + log_determinant + y.size * LOG_2PI))

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        return self.vectors * np.sqrt(self.values) @ rng.standard_normal((len(self.x), count))


class Diagonalised(Rotated):
    """With the noise scaled to 1, latent i has the kernel `sizes[i] * k`.

    Where k has no fast solver, one eigendecomposition of its matrix serves every latent.
    """

    def __init__(self, kernel: Any, x: Grid, noise: Array) -> None:
        super().__init__(kernel, x, np.tile(noise, len(x.points)))
        self.shared, spread, points = kernel.between_inputs, np.sqrt(noise)[:, None], x.points
        matrix, self.to_matrix = kernel.between_outputs.matrix()
        sizes, vectors = np.linalg.eigh(matrix[np.ix_(x.outputs, x.outputs)] / spread / spread.T)
        self.sizes, self.into, self.back = sizes.clip(0), vectors / spread, vectors * spread
        kernels = [fixed(size) * self.shared for size in self.sizes]
        self.spectral = scalar_solver(self.shared, points) is Dense
        if not self.spectral:
            self.latents = [factorise(own, points, 1.0) for own in kernels]
            return
        self.gram = Gram(self.shared, points)
        values, self.vectors = eigh(
            self.gram.lower().T, lower=False, overwrite_a=True, driver="evd"
        )
        self.values = values.clip(0)
        self.latents = [
            Spectral(own, points, size * self.values, self.vectors)
            for own, size in zip(kernels, self.sizes, strict=True)
        ]

    def score(self, y: Array) -> Score:
        series = self._split(y)[0]
        find = self._by_spectrum if self.spectral else self._by_latent
        value, solved, product, in_sizes, in_noises, in_shared = find(series)

        def between_outputs(other: Array, diagonal: Array) -> Array:
            weights = 0.5 * np.tensordot(solved, other, ([0, 2], [0, 2]))
            np.fill_diagonal(weights, diagonal)
            return self.into @ weights @ self.into.T

        in_matrix = np.zeros((self.kernel.outputs or 0,) * 2)
        in_matrix[np.ix_(self.x.outputs, self.x.outputs)] = between_outputs(product, in_sizes)
        return Score(
            value + series[:, 0].size * np.linalg.slogdet(self.into)[1],
            [*self.to_matrix(in_matrix), *in_shared],
            np.tile(between_outputs(solved, in_noises).diagonal() / len(series), len(series)),
            -(self.into @ solved).reshape(y.shape),
        )

    def _by_latent(self, series: Array) -> tuple[Any, ...]:
        """The latents' log density; a = K^-1 x; k a; and gradients in sizes, noises and k."""
        scores = [solver.score(series[:, i]) for i, solver in enumerate(self.latents)]
        solved = -np.stack([score.values for score in scores], axis=1)
        variance = self.shared.diagonal(self.x.points[:1])[0]
        product = (
            factorise(self.shared, self.x.points, variance).multiply(solved) - variance * solved
        )
        in_sizes, *in_shared = zip(*(score.kernel for score in scores), strict=True)
        in_noises = [score.noise.sum() for score in scores]
        value = sum(score.value for score in scores)
        return value, solved, product, in_sizes, in_noises, [np.sum(g, axis=0) for g in in_shared]

    def _by_spectrum(self, series: Array) -> tuple[Any, ...]:
        count, variances = series.shape[2], 1 + np.outer(self.values, self.sizes)
        turned = np.tensordot(self.vectors.T, series, 1) / variances[..., None]
        solved = np.tensordot(self.vectors, turned, 1)
        product = np.tensordot(self.vectors, self.values[:, None, None] * turned, 1)
        slopes = 0.5 * ((turned**2).sum(2) - count / variances)
        fit = as_columns(solved * np.sqrt(self.sizes)[:, None])
        volume = self.vectors * np.sqrt(count / variances @ self.sizes)
        weights = fit @ fit.T
        weights -= volume @ volume.T
        in_shared = [0.5 * gradient for gradient in self.gram.pullback(weights)]
        value = np.vdot(series, solved) + count * np.log(variances).sum() + series.size * LOG_2PI
        return -0.5 * value, solved, product, self.values @ slopes, slopes.sum(0), in_shared
