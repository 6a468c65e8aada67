"""Durbin's recursion on a symmetric Toeplitz matrix."""

import numpy as np

from mixgp.arrays import Array
from mixgp.solvers.compiled import compiled


@compiled
def durbin(column: Array, forward: Array, backward: Array, errors: Array) -> None:
    """Fill `forward` with the longest prediction-error filter, and `errors` with every variance.

    `backward` holds the filter reversed and right-aligned, so that the inner loop runs forward
    through both and vectorises. Both start as zeros.
    """
    n = len(column)
    forward[0] = backward[n - 1] = 1.0
    errors[0] = column[0]
    missed = column[1] if n > 1 else 0.0
    for order in range(1, n):
        reflection = -missed / errors[order - 1]
        errors[order] = errors[order - 1] * (1.0 - reflection * reflection)
        mirrored, lagged = backward[n - 1 - order :], column[1:]
        missed = 0.0
        # Unsigned indices spare numba its test for negative ones, which would stop vectorising.
        for i in range(np.uint64(min(order + 1, n - 1))):
            ahead, behind = forward[i], mirrored[i]
            forward[i] = ahead + reflection * behind
            mirrored[i] = behind = behind + reflection * ahead
            missed += behind * lagged[i]
        forward[order] = reflection
