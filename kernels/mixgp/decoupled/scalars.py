"""The scalar problems into which the model falls apart."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from mixgp.arrays import Array
from mixgp.covariance.kernel import Kernel
from mixgp.series import Predictor, predictor
from mixgp.solvers.base import Solver

PRIVATE = -1
"""The private process follows the latents, which are numbered from 0."""

_WIDE_BLOCK = 500
_MOST_HELD = 3_500  # times, whose whole precision is 100 MB


@lru_cache(maxsize=1)
def _whole_precision(solver: Solver) -> Array:
    """Every block with scattered gaps needs it, in both passes."""
    return solver.precision(np.arange(len(solver.x)))


class Scalars:
    """The latents and the private process, each factorised when first needed.

    Times at which no output was observed are `silent`. The model still decouples without them,
    so every solver here has only the others, which are `kept`. When smoothing, the silent times
    are the targets.
    """

    def __init__(
        self, kernels: Sequence[Kernel], context: Array, targets: Array | None, silent: Array
    ) -> None:
        self.kernels, self.context = kernels, context
        self.silent, self.kept = np.flatnonzero(silent), np.flatnonzero(~silent)
        self.smoothing = targets is None
        self.targets = context[silent] if targets is None else targets
        self.latents = range(len(kernels) - 1)
        self._predictors: dict[int, Predictor] = {}

    def solver(self, i: int) -> Solver:
        return self.predictor(i).solver

    def predictor(self, i: int) -> Predictor:
        if i not in self._predictors:
            self._predictors[i] = predictor(self.kernels[i], self.context[self.kept], self.targets)
        kept = self._predictors[i]
        too_large = i != PRIVATE and len(self.kept) * len(self.targets) > 200_000
        return Predictor(kept.solver, self.targets) if too_large else kept

    def excess(self, series: Array) -> Array:
        """(Q_i - Q_e) x_i for each latent, where `series` has shape (kept, m)."""
        own = [self.solver(i).solve(series[:, i]) for i in self.latents]
        return np.stack(own, axis=1) - self.solver(PRIVATE).solve(series)

    def slopes(self, values: Array, missing: Array) -> Array:
        """Q_e values, for (kept, b) values. Only the entries at the gaps are to be read."""
        (n, b), solver = values.shape, self.solver(PRIVATE)
        if b < _WIDE_BLOCK or n > _MOST_HELD or np.count_nonzero(missing) > 50 * b:
            return solver.solve(values)
        slopes, precision = np.zeros(values.shape), _whole_precision(solver)
        outputs = np.ascontiguousarray(values.T)
        for t, row in enumerate(precision):
            slopes[t, missing[t]] = outputs[missing[t]] @ row
        return slopes

    def precision(self, times: Array) -> tuple[Array, Array]:
        """A part of Q_e that covers the kept times marked, and where each of those lies in it."""
        solver, n = self.solver(PRIVATE), len(times)
        if n <= _MOST_HELD and 2 * times.sum() > n:
            return _whole_precision(solver), np.arange(n)
        return solver.precision(np.flatnonzero(times)), np.cumsum(times) - 1

    def stiffness(self, i: int) -> float:
        """One number for the size of Q_i / Q_e: their ratio in the middle of the diagonal."""
        if not len(self.kept):
            return 1.0
        middle = np.array([len(self.kept) // 2])
        return (self.solver(i).precision(middle) / self.solver(PRIVATE).precision(middle)).item()

    def across_silence(self, i: int, values: Array) -> Array:
        """Values at the kept times, with their conditional means put in at the silent ones."""
        if not len(self.silent):
            return values
        whole = np.empty((len(self.context), *values.shape[1:]))
        whole[self.kept] = values
        solver, times = self.solver(i), self.context[self.silent]
        if values[:1].size > len(times):  # fewer solves this way round
            whole[self.silent] = Predictor(solver, times).weights @ values
        else:
            whole[self.silent] = solver.mean(values, times)
        return whole
