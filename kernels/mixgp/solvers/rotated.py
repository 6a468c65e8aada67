"""Full tables whose outputs, once rotated, are independent scalar processes."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mixgp.arrays import LOG_2PI, Array, as_columns
from mixgp.covariance.kernel import Constant, Kernel
from mixgp.covariance.parameters import fixed
from mixgp.multioutput.pairs import Grid, Pairs
from mixgp.solvers import factorise
from mixgp.solvers.base import Score, Solver


class Rotated(Solver):
    """Latent i is `y @ into[:, i]`, and `back` mixes the latents into the outputs again.

    If there are fewer latents than outputs, then `into` and `back` are one orthonormal basis, and
    every direction outside it follows the solver `private`. Tables are (n, p, B) inside.
    """

    into: Array
    back: Array
    latents: Sequence[Solver]
    private: Solver | None = None

    def _table(self, y: Array) -> Array:
        return as_columns(y).reshape(*self.x.shape, -1)

    def _split(self, y: Array) -> tuple[Array, Array]:
        """The latents (n, m, B), and the (n, p B) rest of y."""
        table = self._table(y)
        series = _mixed(self.into.T, table)
        if not self.private:
            return series, table
        inside = _mixed(self.back, series)
        return series, as_columns(np.subtract(table, inside, out=inside))

    def _each(self, series: Array, method: Callable[[Solver, Array], Array]) -> Array:
        return np.stack([method(s, series[:, i]) for i, s in enumerate(self.latents)], axis=1)

    def solve(self, y: Array) -> Array:
        series, rest = self._split(y)
        solved = _mixed(self.into, self._each(series, lambda solver, x: solver.solve(x)))
        return solved.reshape(y.shape) + (
            self.private.solve(rest).reshape(y.shape) if self.private else 0
        )

    def log_density(self, y: Array) -> float:
        series, rest = self._split(y)
        value = sum(solver.log_density(series[:, i]) for i, solver in enumerate(self.latents))
        if self.private:  # the rest has m fewer degrees of freedom than columns
            nothing = self.private.log_density(np.zeros(len(series)))
            return value + self.private.log_density(rest) - series[0].size * nothing
        return value + series[:, 0].size * np.linalg.slogdet(self.into)[1]

    def _matrix(
        self, block: Callable[[Solver], Array], index: Array, output: Array, rows: Array
    ) -> Array:
        """sum_i rows_i rows_i' (x) block_i, with the private block outside the basis."""
        private = block(self.private) if self.private else np.zeros((index.max(initial=0) + 1,) * 2)
        total = private[index[:, None], index] * (output[:, None] == output)
        for solver, column in zip(self.latents, rows.T, strict=True):
            total += np.outer(column, column) * (block(solver) - private)[index[:, None], index]
        return total

    def precision(self, positions: Array) -> Array:
        times, column = np.divmod(positions, len(self.into))
        times, index = np.unique(times, return_inverse=True)
        return self._matrix(lambda s: s.precision(times), index, column, self.into[column])

    def _located(self, targets: Pairs) -> tuple[Array, Array, Array]:
        """The targets' distinct points, and each target's point and column."""
        used, index = np.unique(targets.index, return_inverse=True)
        return targets.points[used], index, np.searchsorted(self.x.outputs, targets.output)

    def _covers(self, targets: Pairs) -> bool:
        return bool(np.isin(targets.output, self.x.outputs).all())

    def mean(self, y: Array, targets: Any) -> Array:
        if not self._covers(targets):
            return super().mean(y, targets)
        (series, rest), (points, index, column) = self._split(y), self._located(targets)
        table = _mixed(self.back, self._each(series, lambda solver, x: solver.mean(x, points)))
        if self.private:
            table += self.private.mean(rest, points).reshape(table.shape)
        return table[index, column].reshape(len(targets), *y.shape[1:])

    def variance(self, targets: Any) -> Array:
        if not self._covers(targets):
            return super().variance(targets)
        points, index, column = self._located(targets)
        table = np.stack([solver.variance(points) for solver in self.latents], 1) @ self.back.T**2
        if self.private:
            table += np.outer(self.private.variance(points), (1 - (self.back**2).sum(1)).clip(0))
        return table[index, column]

    def covariance(self, targets: Any) -> Array:
        if not self._covers(targets):
            return super().covariance(targets)
        points, index, column = self._located(targets)
        return self._matrix(lambda s: s.covariance(points), index, column, self.back[column])

    def _draws(self, draw: Callable[[Solver, int], Array], count: int) -> Array:
        series = np.stack([draw(solver, count) for solver in self.latents], axis=1)
        if not self.private:
            return _mixed(self.back, series)
        rest = draw(self.private, len(self.back) * count).reshape(len(series), -1, count)
        return rest + _mixed(self.back, series - _mixed(self.into.T, rest))

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        return self._draws(lambda solver, size: solver.draw(size, rng), count).reshape(-1, count)

    def sample(self, y: Array, targets: Any, count: int, rng: np.random.Generator) -> Array:
        if not self._covers(targets):
            return super().sample(y, targets, count, rng)
        (points, index, column), zeros = self._located(targets), np.zeros(len(self.x.points))
        errors = self._draws(lambda solver, size: solver.sample(zeros, points, size, rng), count)
        return self.mean(y, targets)[:, None] + errors[index, column]


def _mixed(matrix: Array, table: Array) -> Array:
    """Apply a matrix to the middle axis of an (n, any, B) table."""
    return (table[..., 0] @ matrix.T)[..., None] if table.shape[2] == 1 else matrix @ table


class OnlyNoise(Solver):
    """A process that is zero, observed with the same noise everywhere."""

    def __init__(self, x: Array, noise: float) -> None:
        super().__init__(Constant(fixed(0.0)), x, noise)

    def solve(self, y: Array) -> Array:
        return y / self.noise[0]

    def log_density(self, y: Array) -> float:
        return self.score(y).value

    def score(self, y: Array) -> Score:
        fit = np.vdot(y, y) / self.noise[0]
        value = float(-0.5 * (fit + y.size * (np.log(self.noise[0]) + LOG_2PI)))
        return Score(
            value, [], 0.5 * (fit - y.size) / self.noise / len(y), y * (-1 / self.noise[0])
        )

    def mean(self, y: Array, targets: Any) -> Array:
        return np.zeros((len(targets), *y.shape[1:]))

    def variance(self, targets: Any) -> Array:
        return np.zeros(len(targets))

    def sample(self, y: Array, targets: Any, count: int, rng: np.random.Generator) -> Array:
        return np.zeros((len(targets), count))

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        return np.sqrt(self.noise[0]) * rng.standard_normal((len(self.x), count))


class OnBasis(Rotated):
    """The solver of `Orthogonal`: one scalar problem a latent, and one for all the rest."""

    private: Solver

    def __init__(self, kernel: Any, x: Grid, noise: Array) -> None:
        super().__init__(kernel, x, noise[0])
        self.into, self.to_basis = kernel.orthonormal()
        self.back, points = self.into, x.points
        self.latents = [factorise(latent, points, noise[0]) for latent in kernel.latents]
        own = kernel.private
        self.private = factorise(own, points, noise[0]) if own else OnlyNoise(points, noise[0])

    def score(self, y: Array) -> Score:
        series, rest = self._split(y)
        scores = [solver.score(series[:, i]) for i, solver in enumerate(self.latents)]
        outside, nothing = self.private.score(rest), self.private.score(np.zeros(len(series)))
        del rest  # so that its memory is used again: fresh pages cost as much as the products
        spare, slopes = series[0].size, np.stack([score.values for score in scores], axis=1)
        off_basis, over = self._table(outside.values.reshape(y.shape)), ([0, 2], [0, 2])
        in_basis = np.tensordot(self._table(y), slopes, over)
        in_basis -= np.tensordot(off_basis, series, over)
        kernel = [
            *self.to_basis(in_basis),
            *(gradient for score in scores for gradient in score.kernel),
            *(a - spare * b for a, b in zip(outside.kernel, nothing.kernel, strict=True)),
        ]
        value = sum(score.value for score in [*scores, outside]) - spare * nothing.value
        in_values = np.add(off_basis, _mixed(self.into, slopes), out=off_basis)
        # The noises are equal, but each output's has its own gradient: (a'a - trace K^-1) / 2.
        private = series.shape[2] * nothing.noise.sum()
        traces = np.array([s.noise.sum() for s in scores]) - 0.5 * (slopes**2).sum((0, 2))
        noise = 0.5 * np.einsum("npb,npb->p", in_values, in_values)
        noise += private + self.into**2 @ (traces - private)
        noise = np.tile(noise / len(series), len(series))
        return Score(value, kernel, noise, in_values.reshape(y.shape))

    def complete(self, y: Array) -> Array:
        """y with the posterior mean in place of each NaN, however many there are."""
        from mixgp.covariance.simple import White
        from mixgp.decoupled.steps import Decoupling

        def noisy(solver: Solver) -> Kernel:
            return solver.kernel + fixed(self.noise[0]) * White()

        points = self.x.points
        model = Decoupling([*map(noisy, self.latents)], noisy(self.private), points, points[:0])
        return model.run(y.reshape(self.x.shape), self.into).completed.ravel()
