"""Ways to factorise a covariance, behind one interface. All that are chosen here are exact."""

from typing import Any

import numpy as np

from mixgp.arrays import Array, is_constant
from mixgp.covariance.kernel import Kernel
from mixgp.solvers.base import Solver
from mixgp.solvers.dense import Dense
from mixgp.solvers.statespace import MOST_STATES, StateSpace
from mixgp.solvers.toeplitz import Toeplitz, grid_of

SHORT = 200
"""Up to this many inputs, nothing is gained that would pay for loading a compiled recursion."""


def factorise(kernel: Kernel, x: Any, noise: Array | float = 0.0) -> Solver:
    """The quickest exact solver for the structure that the kernel and the inputs show."""
    own = kernel.solver(x, noise) if len(x) else None
    return own or scalar_solver(kernel, x, noise)(kernel, x, noise)


def scalar_solver(
    kernel: Kernel, x: Any, noise: Array | float = 0.0, *, once: bool = False
) -> type[Solver]:
    """The choice, by rough costs in nanoseconds an input.

    A solver that is used only `once` is also charged for loading numba.
    """
    n = len(x)
    if n <= SHORT or not isinstance(x, np.ndarray) or x.shape[1] != 1 or not kernel.stationary:
        return Dense
    costs: dict[type[Solver], float] = {Dense: 20 * n + n**2 / 30}
    if (states := kernel.states) <= MOST_STATES:
        costs[StateSpace] = 8 * states**2 + once * 3e7 / n
    if n / 6 < min(costs.values()) and is_constant(noise) and (grid := grid_of(x)):
        size = int(grid[1][-1]) + 1
        costs[Toeplitz] = size / 6 + 20 * (size - n)
    return min(costs, key=costs.__getitem__)
