"""The state-space form of a kernel of one dimension.

Such a kernel is Re sum_z p_z(lag) exp(-z lag), for lags of zero or more: polynomials times complex
exponentials. Its derivatives in its parameters have the same rates z, and so do sums; in products
the rates add. Each coefficient becomes one state, or two if its rate is complex.
"""

from itertools import product

import numpy as np

from mixgp.arrays import Array

Terms = dict[complex, Array]
"""For each rate, rising coefficients: one row for the kernel, then one for each parameter."""

INSTANT = 1e150
"""The rate of white noise, which forgets everything over any lag but zero."""


def add(first: Terms, second: Terms) -> Terms:
    rows, more = (len(next(iter(terms.values()))) for terms in (first, second))
    total: Terms = {}
    for terms, own in (first, slice(1, rows)), (second, slice(rows, None)):
        for rate, p in terms.items():
            table = _room(total, rate, rows + more - 1, p.shape[1])
            table[0] += p[0]
            table[own] += p[1:]
    return total


def multiply(first: Terms, second: Terms) -> Terms:
    total: Terms = {}
    for (z, p), (w, q) in product(first.items(), second.items()):
        # Re(a) Re(b) is the mean of Re(a b) and Re(a conj(b)).
        halves = (
            [(z + w, q / 2), (z + w.conjugate(), q.conj() / 2)] if w.imag else [(z + w, q.real)]
        )
        for rate, half in halves:
            if rate.real >= INSTANT:  # only the value at a lag of zero is left
                _add_product(total, complex(INSTANT), p[:, :1], half[:, :1])
            elif rate.imag < 0:
                _add_product(total, rate.conjugate(), p.conj(), half.conj())
            else:
                _add_product(total, rate, p, half)
    return total


def _add_product(terms: Terms, rate: complex, p: Array, q: Array) -> None:
    """Polynomials multiply by convolution, and their derivatives by the product rule."""
    table = _room(terms, rate, len(p) + len(q) - 1, p.shape[1] + q.shape[1] - 1)
    for k, column in enumerate(p.T):
        table[: len(p), k : k + q.shape[1]] += column[:, None] * q[0]
        table[len(p) :, k : k + q.shape[1]] += column[0] * q[1:]


def _room(terms: Terms, rate: complex, rows: int, width: int) -> Array:
    """The first `width` coefficients at a rate, to add to."""
    if rate not in terms:
        terms[rate] = np.zeros((rows, width), complex)
    elif terms[rate].shape[1] < width:
        terms[rate] = np.pad(terms[rate], ((0, 0), (0, width - terms[rate].shape[1])))
    return terms[rate][:, :width]
