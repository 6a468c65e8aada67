"""Short cuts for complete series that share one scalar kernel, which includes their noise.

Wherever inputs are asked for, a whole number n stands for the steps 0 to n - 1.
"""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mixgp.arrays import Array, Seed, as_points
from mixgp.covariance.kernel import Constant, Kernel, Product, Sum
from mixgp.covariance.parameters import fixed
from mixgp.covariance.simple import White
from mixgp.inference.optimise import maximise
from mixgp.solvers import factorise, scalar_solver
from mixgp.solvers.base import NOISE_FLOOR, Solver, noise_floor


def steps(x: Any, after: Array | None = None) -> Array:
    """Inputs as (n, d). A count gives unit steps: from 0, or following the inputs `after`."""
    if not isinstance(x, int | np.integer):
        return as_points(x)
    return as_points(np.arange(x) + (0 if after is None else after[-1, 0] + 1))


def floored(kernel: Kernel, x: Array) -> Kernel:
    """The kernel, with white noise added if it has less than the floor at these inputs."""
    shortfall = noise_floor(kernel, x)[0].max()
    return kernel + fixed(shortfall) * White() if shortfall > 0 else kernel


def predicting(kernel: Kernel, x: Array) -> Solver:
    return scalar_solver(kernel, x, once=True)(kernel, x)


class Predictor:
    """The posterior at some targets, as a linear map of whatever values the context holds."""

    def __init__(self, solver: Solver, targets: Array) -> None:
        self.solver, self.targets = solver, targets
        self._cross = solver.cross(targets)
        self.weights: Array = solver.solve(self._cross).T
        """(h, n): the posterior mean is `weights @ values`."""

    @cached_property
    def variance(self) -> Array:
        explained = np.einsum("hn,nh->h", self.weights, self._cross)
        return (self.solver.kernel.diagonal(self.targets) - explained).clip(0)

    @cached_property
    def covariance(self) -> Array:
        return self.solver.kernel(self.targets) - self.weights @ self._cross


def predictor(kernel: Kernel, context: Any, targets: Any) -> Predictor:
    """Predictive weights and variances. A count of targets means the steps after the context."""
    x = steps(context)
    return Predictor(predicting(floored(kernel, x), x), steps(targets, after=x))


def draw(kernel: Kernel, x: Any, count: int = 1, seed: Seed = None) -> Array:
    """(n, count): draws from the prior."""
    x = steps(x)
    return factorise(floored(kernel, x), x).draw(count, np.random.default_rng(seed))


def log_density(kernel: Kernel, columns: ArrayLike, x: Any = None) -> float:
    """The log density of independent series, of shape (n,) or (n, B)."""
    y, x = _checked(columns, x)
    return factorise(floored(kernel, x), x).log_density(y)


def fit_kernel(
    kernel: Kernel,
    columns: ArrayLike,
    x: Any = None,
    *,
    iterations: int = 60,
    rescale: bool = False,
) -> Kernel:
    """The kernel of greatest likelihood for series of shape (n,) or (n, B), starting from this one.

    With `rescale`, the start's variance is first matched to the data's. Series of zeros say
    nothing of any parameter, and give back the start.
    """
    y, x = _checked(columns, x)
    if not y.any():
        return kernel
    if rescale:
        kernel = scaled(kernel, np.mean(y**2) / kernel.diagonal(x).mean())
    probe = x[[np.abs(x).sum(1).argmax()]]

    def objective(trial: Kernel) -> tuple[float, list[Array]]:
        # The floor is always added here: a maximum would leave a kink for the optimiser.
        variance, pullback = trial.evaluate(probe, probe)
        score = factorise(trial, x, NOISE_FLOOR * variance[0]).score(y)
        through_floor = pullback(NOISE_FLOOR * score.noise.sum(keepdims=True))
        return score.value, [a + b for a, b in zip(score.kernel, through_floor, strict=True)]

    return maximise(objective, kernel, iterations=iterations, scale=y.size)


def scaled(kernel: Kernel, factor: float) -> Kernel:
    """`factor * kernel`, folded into each term's own variance as far as its bounds allow."""
    if isinstance(kernel, Sum):
        return Sum(*(scaled(term, factor) for term in kernel.parts))
    first, *rest = kernel.parts if isinstance(kernel, Product) else [kernel]
    if not isinstance(first, Constant):
        return factor * kernel
    old = first.variance
    new = old if old.fixed else old.at(np.clip(old.value * factor, old.low, old.high))
    return Product(Constant(new), *rest) if rest else Constant(new)


def _checked(columns: ArrayLike, x: Any) -> tuple[Array, Array]:
    y = np.asarray(columns, dtype=float)
    x = steps(len(y) if x is None else x)
    if y.ndim > 2 or len(y) != len(x):
        raise ValueError(f"values of shape {y.shape} do not suit {len(x)} inputs")
    if not np.isfinite(y).all():
        raise ValueError("values must be finite: fill the gaps, or leave those inputs out")
    return y, x
