"""Mixtures of m latents: whatever is observed at one input reduces, exactly, to m values."""

from collections.abc import Callable, Sequence
from functools import cached_property, reduce
from operator import add
from typing import Any

import numpy as np
from scipy.linalg import cho_solve, cholesky

from mixgp.arrays import LOG_2PI, Array, as_columns, root
from mixgp.covariance.kernel import Evaluation, Kernel
from mixgp.multioutput.pairs import Pairs
from mixgp.solvers import factorise
from mixgp.solvers.base import Score, Solver, noise_floor
from mixgp.solvers.dense import check_size, inverse_from


class Projection(Solver):
    """y = H x + noise, for any pairs and any diagonal noise, in (n m)^3 time.

    At input t, the rows of H over their noise's root factor as E_t R_t', with E_t orthonormal. The
    projections z = E'y are then sufficient, with covariance M = I + R' K R. `to_parameters`
    takes the gradients in H and the latents to those in the kernel's own parameters.
    """

    def __init__(
        self,
        kernel: Kernel,
        x: Pairs,
        noise: Array | float,
        matrix: Array,
        latents: Sequence[Kernel],
        to_parameters: Callable[[list[Array]], list[Array]],
    ) -> None:
        from scipy.sparse import csr_array

        super().__init__(kernel, x, noise)
        self.matrix, self.latents, self.to_parameters = matrix, latents, to_parameters
        used, self.index = np.unique(x.index, return_inverse=True)
        self.points, self.spread = x.points[used], np.sqrt(self.noise)[:, None]
        n, m = self.shape = len(used), len(latents)

        weights = np.bincount(self.index * len(matrix) + x.output, 1 / self.noise, n * len(matrix))
        weights = weights.reshape(n, -1)
        distinct = weights[:1] if (weights == weights[0]).all() else weights
        _, sizes, turns = np.linalg.svd(np.sqrt(distinct)[..., None] * matrix, len(matrix) < m)
        sizes = np.pad(sizes, ((0, 0), (0, m - sizes.shape[1])))
        inverse = np.divide(1, sizes, out=np.zeros_like(sizes), where=sizes > 1e-12 * sizes[:, :1])
        self.roots = np.broadcast_to(turns.mT * sizes[:, None], (n, m, m))
        unroots = np.broadcast_to(turns.mT * inverse[:, None], (n, m, m))
        self.rows = np.einsum("oi,oia->oa", matrix[x.output] / self.spread, unroots[self.index])
        columns = self.index[:, None] * m + np.arange(m)
        layout = self.rows.ravel(), columns.ravel(), np.arange(0, self.rows.size + 1, m)
        self.basis = csr_array(layout, shape=(len(x), n * m))

    @cached_property
    def _evaluated(self) -> list[Evaluation]:
        check_size(self.basis.shape[1])
        return [k.evaluate(self.points[:, None], self.points[None]) for k in self.latents]

    @cached_property
    def coupling(self) -> Array:
        """K R, as (n, m, n m)."""
        grams = np.stack([gram for gram, _ in self._evaluated], axis=1)
        return (grams[..., None] * self.roots.swapaxes(0, 1)).reshape(*self.shape, -1)

    @cached_property
    def factor(self) -> Array:
        n, m = self.shape
        inner = (self.roots.mT @ self.coupling).reshape(n * m, n * m)
        inner[np.diag_indices(n * m)] += 1
        return cholesky(inner.T, overwrite_a=True, check_finite=False).T

    def _inner_solve(self, values: Array) -> Array:
        return cho_solve((self.factor.T, False), values, check_finite=False)

    def _split(self, y: Array) -> tuple[Array, Array]:
        """K^-1 y, and its (n, m, B) weights on the latents."""
        whitened = as_columns(y) / self.spread
        projected = self.basis.T @ whitened
        inner = self._inner_solve(projected)
        solved = (whitened - self.basis @ projected + self.basis @ inner) / self.spread
        return solved.reshape(y.shape), self.roots @ inner.reshape(*self.shape, -1)

    def solve(self, y: Array) -> Array:
        return self._split(y)[0]

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """Each latent is drawn by its own fast solver, and nothing of size n m is factorised."""
        x = self.points
        solvers = (factorise(k, x, noise_floor(k, x, extra=True)[0][0]) for k in self.latents)
        latents = np.stack([solver.draw(count, rng) for solver in solvers], axis=1)
        mixed = self.basis @ (self.roots.mT @ latents).reshape(self.basis.shape[1], count)
        return self.spread * (mixed + rng.standard_normal(mixed.shape))

    def log_density(self, y: Array) -> float:
        half = np.log(self.factor.diagonal()).sum() + np.log(self.spread).sum()
        fit = np.vdot(y, self.solve(y))
        return float(-0.5 * (fit + y.size * LOG_2PI) - as_columns(y).shape[1] * half)

    def score(self, y: Array) -> Score:
        (solved, weights), (n, m) = self._split(as_columns(y)), self.shape
        count, inverse = solved.shape[1], inverse_from(self.factor).reshape(n, m, n * m)
        halfway = (self.roots @ inverse).reshape(n, m, n, m)
        information = np.einsum("tisa,sia->its", halfway, self.roots)
        in_latents, means = [], np.empty(weights.shape)
        for i, (gram, pullback) in enumerate(self._evaluated):
            in_latents += pullback(0.5 * (weights[:, i] @ weights[:, i].T - count * information[i]))
            means[:, i] = gram @ weights[:, i]

        def through(blocks: Array) -> Array:
            return np.einsum("oa,oab->ob", self.rows, blocks[self.index])

        on_rows = np.einsum("ob,oib->oi", solved, means[self.index])
        on_rows -= count * through(inverse @ self.coupling.mT) / self.spread
        in_matrix = np.stack(
            [np.bincount(self.x.output, r, len(self.matrix)) for r in on_rows.T], 1
        )
        own = np.einsum("tatb->tab", inverse.reshape(n, m, n, m)) - np.eye(m)
        precision = (1 + np.einsum("ob,ob->o", through(own), self.rows)) / self.noise
        noise = 0.5 * ((solved**2).sum(1) - count * precision)
        kernel = self.to_parameters([in_matrix, *in_latents])
        return Score(self.log_density(y), kernel, noise, -solved.reshape(y.shape))

    def _crosses(self, targets: Pairs) -> tuple[Array, Array]:
        """(m, n, t): each latent at the inputs against the targets' points; and which point."""
        used, index = np.unique(targets.index, return_inverse=True)
        return np.stack([k(self.points, targets.points[used]) for k in self.latents]), index

    def mean(self, y: Array, targets: Any) -> Array:
        crosses, index = self._crosses(targets)
        latent = crosses.mT @ self._split(y)[1].swapaxes(0, 1)
        mean = np.einsum("oi,iob->ob", self.matrix[targets.output], latent[:, index])
        return mean.reshape(len(targets), *y.shape[1:])

    def _explained(self, targets: Pairs) -> tuple[Array, Array, Array]:
        """R' k(x, t) as (n m, t, m), M^-1 times that, and each target's point."""
        crosses, index = self._crosses(targets)
        cross = np.einsum("nia,int->nati", self.roots, crosses).reshape(len(self.factor), -1)
        shape = len(cross), crosses.shape[2], len(crosses)
        return cross.reshape(shape), self._inner_solve(cross).reshape(shape), index

    def variance(self, targets: Any) -> Array:
        explained = np.empty(len(targets))
        batch = targets.index // max(1, 2_000_000 // self.coupling[0].size)
        for number in np.unique(batch):
            some = targets[batch == number]
            cross, solved, index = self._explained(some)
            blocks, rows = (
                cross.transpose(1, 2, 0) @ solved.swapaxes(0, 1),
                self.matrix[some.output],
            )
            explained[batch == number] = np.einsum("oi,oij,oj->o", rows, blocks[index], rows)
        return (self.kernel.diagonal(targets) - explained).clip(0)

    def _latent_covariance(self, targets: Pairs) -> tuple[Array, Array]:
        """(t, m, t, m), and each target's point."""
        cross, solved, index = self._explained(targets)
        covariance, points = -np.tensordot(cross, solved, (0, 0)), np.unique(targets.index)
        for i, latent in enumerate(self.latents):
            covariance[:, i, :, i] += latent(targets.points[points])
        return covariance, index

    def covariance(self, targets: Any) -> Array:
        (latent, index), rows = self._latent_covariance(targets), self.matrix[targets.output]
        half = np.einsum("oi,oitj->otj", rows, latent[index])
        return reduce(add, (half[:, index, j] * rows[:, j] for j in range(len(self.latents))))

    def sample(self, y: Array, targets: Any, count: int, rng: np.random.Generator) -> Array:
        latent, index = self._latent_covariance(targets)
        size = len(latent) * len(self.latents)
        errors = root(latent.reshape(size, size)) @ rng.standard_normal((size, count))
        errors = errors.reshape(len(latent), -1, count)[index]
        mixed = np.einsum("oi,ois->os", self.matrix[targets.output], errors)
        return self.mean(y, targets)[:, None] + mixed
