"""Unrelated outputs: a scalar problem each, on whatever inputs it has."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from mixgp.arrays import Array
from mixgp.covariance.kernel import Kernel
from mixgp.multioutput.pairs import Pairs
from mixgp.solvers import factorise
from mixgp.solvers.base import Score, Solver


class Apart(Solver):
    def __init__(
        self, kernel: Kernel, x: Pairs, noise: Array | float, kernels: Sequence[Kernel]
    ) -> None:
        super().__init__(kernel, x, noise)
        self.places = _places(x, len(kernels))
        self.solvers = [
            factorise(own, x[place].x, self.noise[place])
            for own, place in zip(kernels, self.places, strict=True)
        ]

    def _parts(self, targets: Pairs) -> Iterator[tuple[Solver, Array, Array]]:
        """Each output's solver, and its places among the observations and among the targets."""
        return zip(self.solvers, self.places, _places(targets, len(self.solvers)), strict=True)

    def _joined(self, parts: list[Array], targets: Pairs) -> Array:
        whole = np.concatenate(parts)
        whole[np.argsort(targets.output, kind="stable")] = whole.copy()
        return whole

    def solve(self, y: Array) -> Array:
        return self._joined([s.solve(y[own]) for s, own, _ in self._parts(self.x)], self.x)

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        return self._joined([solver.draw(count, rng) for solver in self.solvers], self.x)

    def log_density(self, y: Array) -> float:
        return sum(solver.log_density(y[own]) for solver, own, _ in self._parts(self.x))

    def score(self, y: Array) -> Score:
        scores = [solver.score(y[own]) for solver, own, _ in self._parts(self.x)]
        return Score(
            sum(score.value for score in scores),
            [gradient for score in scores for gradient in score.kernel],
            self._joined([score.noise for score in scores], self.x),
            self._joined([score.values for score in scores], self.x),
        )

    def mean(self, y: Array, targets: Any) -> Array:
        parts = [s.mean(y[own], targets[at].x) for s, own, at in self._parts(targets)]
        return self._joined(parts, targets)

    def variance(self, targets: Any) -> Array:
        parts = [solver.variance(targets[at].x) for solver, _, at in self._parts(targets)]
        return self._joined(parts, targets)

    def sample(self, y: Array, targets: Any, count: int, rng: np.random.Generator) -> Array:
        parts = [s.sample(y[own], targets[at].x, count, rng) for s, own, at in self._parts(targets)]
        return self._joined(parts, targets)


def _places(x: Pairs, count: int) -> list[Array]:
    ends = np.cumsum(np.bincount(x.output, minlength=count))
    return np.split(np.argsort(x.output, kind="stable"), ends[:-1])
