"""A stationary kernel on a regular grid, which may have holes: quadratic time, linear memory."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy.fft import irfft, next_fast_len, rfft
from scipy.linalg import cho_solve, cholesky, solve_toeplitz, solve_triangular

from mixgp.arrays import LOG_2PI, Array, as_columns, is_constant, unit_vectors
from mixgp.covariance.kernel import Kernel
from mixgp.solvers.base import Score, Solver

_STEPS_A_SOLVE = 10  # of the recursion over leads, for the cost of one solve
_WORTH_COMPILING = 2_000  # steps, from which a few factorisations repay loading numba


def grid_of(x: Any) -> tuple[float, Array] | None:
    """The step and each input's position, if the inputs rise along a grid at least half full."""
    if not isinstance(x, np.ndarray) or x.shape[1] != 1 or len(x) < 2:
        return None
    offsets = x[:, 0] - x[0, 0]
    least = np.diff(offsets).min()
    if least <= 0 or offsets[-1] > 2 * len(x) * least:
        return None
    positions = np.rint(offsets / least)
    step = offsets[-1] / positions[-1]
    rounding = min(8 * np.spacing(np.abs(x).max()), 1e-9 * step)
    on_grid = np.abs(positions * step - offsets).max() <= rounding
    return (step, positions.astype(np.intp)) if on_grid else None


class Toeplitz(Solver):
    """The inverse of the whole grid's covariance is (A A' - B B') / a[0], where A and B are
    triangular Toeplitz matrices made of its first column a (Gohberg and Semencul), so FFTs apply
    it. Holes are then removed by a Schur complement.
    """

    def __init__(self, kernel: Kernel, x: Array, noise: Array | float = 0.0) -> None:
        super().__init__(kernel, x, noise)
        grid = grid_of(x)
        if grid is None or not kernel.stationary or not is_constant(self.noise):
            raise ValueError(
                "the Toeplitz solver needs a stationary scalar kernel, inputs that rise along a "
                "regular grid, and the same noise everywhere"
            )
        self.step, self.positions = grid
        self.size = int(self.positions[-1]) + 1
        self.holes = np.flatnonzero(np.bincount(self.positions) == 0)
        self.padded = 2 * next_fast_len(self.size, real=True)
        lags = self.step * np.arange(self.size)[:, None]
        values, self.pullback = kernel.evaluate(lags, np.zeros((1, 1)))
        self.column = values.copy()
        self.column[0] += self.noise[0]

    @cached_property
    def _durbin(self) -> tuple[Array, float]:
        """The first column of the inverse, and the log determinant."""
        from mixgp.solvers.durbin import durbin

        forward, errors = np.zeros((2, self.size))
        durbin(self.column, forward, errors)
        if not errors.min() > 0:
            raise np.linalg.LinAlgError("the covariance is not positive definite")
        return forward / errors[-1], float(np.log(errors).sum())

    @cached_property
    def _generators(self) -> Array:
        """(2, size): the first columns of A and B, over the root of a[0]."""
        if "_durbin" in vars(self) or self.size >= _WORTH_COMPILING:
            first = self._durbin[0]
        else:  # a few times slower, but a process that only predicts never has to load numba
            first = solve_toeplitz(self.column, np.eye(1, self.size)[0], check_finite=False)
        if not first[0] > 0:
            raise np.linalg.LinAlgError("the covariance is not positive definite")
        return np.stack([first, np.append(0.0, first[:0:-1])]) / np.sqrt(first[0])

    @cached_property
    def _spectra(self) -> Array:
        return rfft(self._generators, self.padded)

    @cached_property
    def _hole_factor(self) -> Array:
        return cholesky(self._grid_precision(self.holes), lower=True)

    def _hole_solve(self, values: Array) -> Array:
        return cho_solve((self._hole_factor, True), values, check_finite=False)

    def _grid_solve(self, rows: Array) -> Array:
        """Apply the whole grid's inverse to each row, a cache's worth at a time."""
        solved, spectra = np.empty(rows.shape), self._spectra[:, None]
        height = max(1, 50_000 // self.padded)
        for top in range(0, len(rows), height):
            halves = irfft(spectra.conj() * rfft(rows[top : top + height], self.padded))
            halves[..., self.size :] = 0.0
            first, second = spectra * rfft(halves)
            solved[top : top + height] = irfft(first - second)[:, : self.size]
        return solved

    def _grid_precision(self, rows: Array, columns: Array | None = None) -> Array:
        """Entries of the whole grid's inverse, in rising rows."""
        columns = rows if columns is None else columns
        if len(rows) < 100:
            return self._grid_solve(unit_vectors(self.size, rows).T)[:, columns]
        # Trench: each entry is the one above and to its left, plus a term of rank two.
        entries, signed = np.empty((len(rows), len(columns))), self._generators.T * [1, -1]
        diagonals, done = np.zeros(2 * self.size), 0
        for row in range(rows[-1] + 1):
            current = diagonals[self.size - row : 2 * self.size - row]
            current += signed[row] @ self._generators
            if row == rows[done]:
                entries[done] = current[columns]
                done += 1
        return entries

    def _on_grid(self, y: Array) -> Array:
        """(B, size): the columns of y as rows, with zeros in the holes."""
        if not len(self.holes):
            return as_columns(y).T
        rows = np.zeros((as_columns(y).shape[1], self.size))
        rows[:, self.positions] = as_columns(y).T
        return rows

    def _off_grid(self, rows: Array, shape: tuple[int, ...]) -> Array:
        return (rows[:, self.positions] if len(self.holes) else rows).T.reshape(shape)

    def solve(self, y: Array) -> Array:
        rows = self._on_grid(y)
        solved = self._grid_solve(rows)
        if len(self.holes):
            rows[:, self.holes] = -self._hole_solve(solved[:, self.holes].T).T
            solved = self._grid_solve(rows)
        return self._off_grid(solved, y.shape)

    def regression(self, targets: Any) -> tuple[Array, Array]:
        """For steps just after the grid, each lead's weights follow from the last's in linear time.

        K commutes with a shift but for its first row and last column, whose share of the solution
        is a multiple of the inverse's last column and one of the first lead's weights.
        """
        n, grid = self.size, grid_of(np.concatenate([self.x, targets]))
        if len(self.holes) or grid is None or grid[1][n - 1] != n - 1 or not len(targets):
            return super().regression(targets)
        leads = grid[1][n:] - n
        if leads[-1] > _STEPS_A_SOLVE * len(leads):
            return super().regression(targets)
        lags = self.step * np.arange(1, n + leads[-1] + 1)[:, None]
        later = self.kernel.evaluate(lags, np.zeros((1, 1)))[0]
        # Weights run from the latest input back, as the lags do.
        wanted = np.column_stack([later[:n], np.arange(n) == n - 1])
        solved = self.solve(wanted)
        for _ in range(2):  # the recursion would magnify their rounding errors
            solved += (change := self.solve(wanted - self.multiply(solved)))
        if (np.abs(change).max(0) > 1e-6 * np.abs(solved).max(0)).any():
            return super().regression(targets)
        nearest, oldest = np.ascontiguousarray(solved.T)
        weights, explained = np.empty((len(leads), n)), np.empty(len(leads))
        current, done = nearest, 0
        for lead in range(leads[-1] + 1):
            if lead == leads[done]:
                weights[done], explained[done] = current[::-1], current @ later[lead:][:n]
                done += 1
            if done < len(leads):
                following = current[0] * nearest
                following[:-1] += current[1:]
                following += (later[n + lead] - current[::-1] @ later[:n]) * oldest
                current = following
        return weights, explained

    def multiply(self, y: Array) -> Array:
        spectrum = 2 * rfft(self.column, self.padded).real - self.column[0]
        rows = irfft(spectrum * rfft(self._on_grid(y), self.padded))
        return self._off_grid(rows[:, : self.size], y.shape)

    def precision(self, positions: Array) -> Array:
        places = self.positions[positions]
        entries = self._grid_precision(places)
        if len(self.holes):
            coupling = self._grid_precision(self.holes, places)
            entries -= coupling.T @ self._hole_solve(coupling)
        return entries

    def _density(self, y: Array) -> tuple[float, Array]:
        log_determinant = self._durbin[1]
        if len(self.holes):
            log_determinant += 2 * np.log(self._hole_factor.diagonal()).sum()
        solved, count = self.solve(y), as_columns(y).shape[1]
        value = -0.5 * ((y * solved).sum() + count * log_determinant + y.size * LOG_2PI)
        return float(value), solved

    def log_density(self, y: Array) -> float:
        return self._density(y)[0]

    def score(self, y: Array) -> Score:
        """The gradient at each lag is a sum along a diagonal of a a' - B K^-1, with a = K^-1 y.

        Such sums are correlations, so their cost does not grow with the number of parameters.
        """
        value, solved = self._density(y)
        count = as_columns(y).shape[1]
        tapered = rfft(self._generators * np.arange(self.size, 0, -1), self.padded)
        first, second = tapered * self._spectra.conj()
        spectrum = self._power(self._on_grid(solved)) - count * (first - second)
        if len(self.holes):
            coupling = self._grid_precision(self.holes, np.arange(self.size))
            spectrum += count * self._power(
                solve_triangular(self._hole_factor, coupling, lower=True)
            )
        by_lag = irfft(spectrum)[: self.size]
        by_lag[0] /= 2
        return Score(value, self.pullback(by_lag), np.full(len(y), by_lag[0] / len(y)), -solved)

    def _power(self, rows: Array) -> Array:
        spectra = rfft(rows, self.padded)
        return (spectra.real**2 + spectra.imag**2).sum(0)

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """(n, count): draws of y, by Schur's algorithm, which yields the Cholesky factor a column
        at a time. Embedding in a circulant matrix would fail for kernels that decay slowly.
        """
        draws, height = np.zeros((self.size, count)), 256
        ahead = self.column / np.sqrt(self.column[0])
        behind = ahead.copy()
        for top in range(0, self.size, height):
            columns = np.zeros((min(height, self.size - top), self.size - top))
            for row, column in enumerate(columns):
                column[row:] = ahead
                if len(ahead) > 1:
                    ahead, behind = ahead[:-1], behind[1:]
                    reflection = behind[0] / ahead[0]
                    shrink = np.sqrt(1 - reflection**2)
                    ahead = (ahead - reflection * behind) / shrink
                    behind = shrink * behind - reflection * ahead
            draws[top:] += columns.T @ rng.standard_normal((len(columns), count))
        return draws[self.positions]
