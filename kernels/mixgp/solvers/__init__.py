"""Ways to factorise a covariance, behind one interface. All that are chosen here are exact."""

from typing import Any

import numpy as np

from mixgp.arrays import Array
from mixgp.covariance.kernel import Kernel
from mixgp.solvers.base import Solver
from mixgp.solvers.dense import Dense
from mixgp.solvers.toeplitz import Toeplitz, grid_of


def factorise(kernel: Kernel, x: Any, noise: Array | float = 0.0) -> Solver:
    """The quickest exact solver for the structure that the kernel and the inputs show."""
    if len(x) and (own := kernel.solver(x, noise)):
        return own
    if kernel.stationary and grid_of(x) and np.ptp(noise) == 0:
        return Toeplitz(kernel, x, noise)
    return Dense(kernel, x, noise)
