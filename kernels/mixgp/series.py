"""Short cuts for complete series that share one scalar kernel, which includes their noise.

Wherever inputs are asked for, a whole number n stands for the steps 0 to n - 1.
"""

from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mixgp.arrays import Array, Seed, as_points, as_values
from mixgp.covariance.kernel import Constant, Kernel, Product, Sum
from mixgp.covariance.parameters import fixed
from mixgp.covariance.simple import White
from mixgp.inference.optimise import maximise
from mixgp.solvers import factorise, scalar_solver
from mixgp.solvers.base import Solver, floor_share, noise_floor


def steps(x: Any, after: Array | None = None) -> Array:
    """Inputs as (n, d). A count gives unit steps: from 0, or following the inputs `after`."""
    if not isinstance(x, int | np.integer):
        return as_points(x)
    return as_points(np.arange(x) + (0 if after is None else after[-1, 0] + 1))


def floored(kernel: Kernel, x: Array) -> Kernel:
    """The kernel, with white noise added if it has less than the floor at these inputs."""
    shortfall = noise_floor(kernel, x)[0].max()
    return kernel + fixed(shortfall) * White() if shortfall > 0 else kernel


class Predictor:
    """The posterior at some targets, as a linear map of whatever values the context holds."""

    def __init__(self, solver: Solver, targets: Array) -> None:
        self.solver, self.targets = solver, targets

    @cached_property
    def _solved(self) -> tuple[Array, Array]:
        weights, explained = self.solver.regression(self.targets)
        variance = (self.solver.kernel.diagonal(self.targets) - explained).clip(0)
        weights.flags.writeable = variance.flags.writeable = False  # a predictor may be shared
        return weights, variance

    @property
    def weights(self) -> Array:
        """(h, n): the posterior mean is `weights @ values`."""
        return self._solved[0]

    @property
    def variance(self) -> Array:
        return self._solved[1]

    @cached_property
    def covariance(self) -> Array:
        matrix = self.solver.kernel(self.targets) - self.weights @ self.solver.cross(self.targets)
        matrix.flags.writeable = False
        return matrix


def predictor(kernel: Kernel, context: Any, targets: Any) -> Predictor:
    """Predictive weights and variances. A count of targets means the steps after the context.

    Forecasts on a schedule ask for the same ones again and again, so small ones are remembered.
    """
    x = steps(context)
    targets = steps(targets, after=x)
    n, h, both = len(x), len(targets), np.concatenate([x, targets])
    if n and (n + h) * (h + 50) <= 250_000 and np.array_equal(both, steps(n + h)):
        return _remembered(kernel, n, h)
    return _predictor(kernel, x, targets)


def _predictor(kernel: Kernel, x: Array, targets: Array) -> Predictor:
    kernel = floored(kernel, x)
    return Predictor(scalar_solver(kernel, x, once=True)(kernel, x), targets)


@lru_cache(maxsize=128)
def _remembered(kernel: Kernel, n: int, h: int) -> Predictor:
    return _predictor(kernel, steps(n), n + steps(h))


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
    # The floor is always added here: a maximum would leave a kink for the optimiser.
    floor = fixed(1.0) + fixed(floor_share(kernel)) * White()
    solver = scalar_solver(kernel * floor, x)

    def objective(trial: Kernel) -> tuple[float, list[Array]]:
        score = solver(trial * floor, x).score(y)
        return score.value, score.kernel[:-2]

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
    y = as_values(columns)
    may_repeat, x = np.ndim(x) > 0, steps(len(y) if x is None else x)
    if y.ndim > 2 or len(y) != len(x):
        raise ValueError(f"values of shape {y.shape} do not suit {len(x)} inputs")
    if not np.isfinite(y).all():
        raise ValueError("values must be finite: fill the gaps, or leave those inputs out")
    if len(np.unique(x, axis=0) if may_repeat else x) < len(x):
        raise ValueError("an input is repeated; a GP with noise of its own allows that")
    return y, x
