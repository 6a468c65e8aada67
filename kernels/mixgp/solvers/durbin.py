"""Durbin's recursion on a symmetric Toeplitz matrix."""

import numpy as np

from mixgp.arrays import Array
from mixgp.solvers.compiled import compiled


@compiled
def durbin(column: Array, filtered: Array, errors: Array) -> None:
    """Fill `filtered` with the longest prediction-error filter, and `errors` with every variance.

    The filter is kept as its first half, `front`, and its second half reversed, `back`, so that the
    inner loop runs forward through both and vectorises. `back` grows leftwards.
    """
    n = len(column)
    front, store, lags, reversed_lags = filtered, np.zeros(n), np.zeros(n + 1), np.zeros(n + 1)
    for i in range(n):
        lags[i] = reversed_lags[n - i] = column[i]
    front[0] = store[n - 1] = 1.0
    errors[0], missed = column[0], lags[1]
    for order in range(1, n):
        reflection = -missed / errors[order - 1]
        errors[order] = errors[order - 1] * (1.0 - reflection * reflection)
        back, near, far = store[n - 1 - order :], lags[1:], reversed_lags[n - 1 - order :]
        missed, rest, pairs = 0.0, 0.0, (order + 1) // 2
        # Unsigned indices spare numba its test for negative ones, which would stop vectorising.
        for i in range(np.uint64(pairs)):
            ahead, behind = front[i] + reflection * back[i], back[i] + reflection * front[i]
            front[i], back[i] = ahead, behind
            missed += behind * near[i]
            rest += ahead * far[i]  # a sum of its own, so that neither waits for the other
        missed += rest
        if order % 2 == 0:  # the middle coefficient is its own mirror image
            front[pairs] = back[pairs] = back[pairs] * (1.0 + reflection)
            missed += back[pairs] * near[pairs]
    for i in range(n // 2):
        front[n - 1 - i] = store[i]
