"""Pairs that fill a table of inputs by outputs, or most of one."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import cho_solve, cholesky, solve_triangular

from mixgp.arrays import LOG_2PI, Array, as_columns, is_constant
from mixgp.multioutput.pairs import Grid, Pairs
from mixgp.solvers.base import Score, Solver
from mixgp.solvers.dense import check_size


def on_table(
    x: Pairs,
    noise: Array | float,
    outputs: Array,
    build: Callable[[Grid, Array], Solver],
    most_gaps: int,
) -> Solver | None:
    """A solver for x, from one for a full table of these outputs with a noise for each.

    There is none if a pair repeats, an output's noise varies, or gaps are too many.
    """
    noise, width = np.broadcast_to(noise, len(x)), len(outputs)
    if isinstance(x, Grid) and np.array_equal(x.outputs, outputs):
        by_input = noise.reshape(-1, width)
        return (
            build(x, by_input[0]) if is_constant(noise) or (by_input == by_input[0]).all() else None
        )
    used, index = np.unique(x.index, return_inverse=True)
    points, merged = np.unique(x.points[used], axis=0, return_inverse=True)
    column = np.searchsorted(outputs, x.output)
    cells, by_output = merged[index] * width + column, np.full(width, noise[0])
    by_output[column] = noise
    if len(points) * width - len(x) > most_gaps or np.bincount(cells).max() > 1:
        return None
    if (by_output[column] != noise).any():
        return None
    return Incomplete(build(Grid(points, outputs), by_output), cells)


class Incomplete(Solver):
    """Some of the inputs of another solver, `whole`, whose precision is Q.

    The g missing values have precision Q_mm given the rest. Completing the data with their mean
    gives every posterior mean, and their spread adds a term of rank g to the rest.
    """

    def __init__(self, whole: Solver, present: Array) -> None:
        super().__init__(whole.kernel, whole.x[present], whole.noise[present])
        self.whole, self.present = whole, present
        self.missing = np.flatnonzero(np.bincount(present, minlength=len(whole.x)) == 0)

    @cached_property
    def factor(self) -> Array:
        check_size(len(self.missing))
        return cholesky(self.whole.precision(self.missing), lower=True)

    @cached_property
    def _root(self) -> Array:
        """(g, g): times its transpose, it is the covariance of the missing values."""
        return solve_triangular(self.factor, np.eye(len(self.missing)), lower=True, trans="T")

    def _deviations(self) -> Any:
        """The columns of that root, a batch at a time, with zeros at the values present."""
        for part in self._batches(self.missing, len(self.whole.x)) if len(self.missing) else []:
            yield self._placed(self._root[:, part], self.missing)

    def _placed(self, values: Array, places: Array) -> Array:
        whole = np.zeros((len(self.whole.x), *values.shape[1:]))
        whole[places] = values
        return whole

    def _completed(self, y: Array) -> Array:
        whole = self._placed(y, self.present)
        iterate = getattr(self.whole, "complete", None)
        if iterate and y.ndim == 1 and len(self.missing) > 1000 and "factor" not in vars(self):
            whole[self.missing] = np.nan
            return iterate(whole)
        slope = self.whole.solve(whole)[self.missing]
        whole[self.missing] = -cho_solve((self.factor, True), slope)
        return whole

    def solve(self, y: Array) -> Array:
        return self.whole.solve(self._completed(y))[self.present]

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        return self.whole.draw(count, rng)[self.present]

    def _correction(self, y: Array) -> float:
        each = 0.5 * len(self.missing) * LOG_2PI - np.log(self.factor.diagonal()).sum()
        return float(as_columns(y).shape[1] * each)

    def log_density(self, y: Array) -> float:
        return self._correction(y) + self.whole.log_density(self._completed(y))

    def score(self, y: Array) -> Score:
        """Fisher's identity: the mean, over the missing values, of the whole table's gradient."""
        correction, count = self._correction(y), as_columns(y).shape[1]
        base = self.whole.score(self._completed(y))
        extra = [(count, self.whole.score(columns)[1:3]) for columns in self._deviations()]
        if extra:  # each of those columns brought a log determinant with it
            extra.append((-count * len(self.missing), self.whole.score(0 * self.whole.noise)[1:3]))
        kernel = [own + sum(w * k[i] for w, (k, _) in extra) for i, own in enumerate(base.kernel)]
        noise = base.noise + sum(w * noise for w, (_, noise) in extra)
        # Only each output's total is defined, and the gaps' shares of it must not be dropped.
        output, pooled = self.x.output, self.whole.x.output
        shares = np.bincount(pooled, noise)[output] / np.bincount(output)[output]
        shares += noise[~np.isin(pooled, output)].sum() / len(output)
        return Score(base.value + correction, kernel, shares, base.values[self.present])

    def mean(self, y: Array, targets: Any) -> Array:
        return self.whole.mean(self._completed(y), targets)

    def variance(self, targets: Any) -> Array:
        shifts = (self.whole.mean(columns, targets) for columns in self._deviations())
        return self.whole.variance(targets) + sum((shift**2).sum(1) for shift in shifts)

    def covariance(self, targets: Any) -> Array:
        shifts = (self.whole.mean(columns, targets) for columns in self._deviations())
        return self.whole.covariance(targets) + sum(shift @ shift.T for shift in shifts)

    def sample(self, y: Array, targets: Any, count: int, rng: np.random.Generator) -> Array:
        gaps = self._root @ rng.standard_normal((len(self.missing), count))
        shifts = self.whole.mean(self._placed(gaps, self.missing), targets)
        return self.whole.sample(self._completed(y), targets, count, rng) + shifts
