"""The state-space form of a kernel of one dimension.

Such a kernel is Re sum_z p_z(lag) exp(-z lag), for lags of zero or more: polynomials times complex
exponentials. Its derivatives in its parameters have the same rates z, and so do sums; in products
the rates add. Each coefficient becomes one state, or two if its rate is complex.
"""

from collections.abc import Iterable

import numpy as np

from mixgp.arrays import Array

Terms = dict[complex, Array]
"""For each rate, rising coefficients: one row for the kernel, then one for each parameter."""

INSTANT = 1e150
"""The rate of white noise, which forgets everything over any lag but zero."""


def add(first: Terms, second: Terms) -> Terms:
    rows, more = (len(next(iter(terms.values()))) for terms in (first, second))
    before = [(z, np.pad(p, ((0, more - 1), (0, 0)))) for z, p in first.items()]
    after = [(z, np.insert(p, [1] * (rows - 1), 0, axis=0)) for z, p in second.items()]
    return _collect(before + after)


def multiply(first: Terms, second: Terms) -> Terms:
    """Re(a) Re(b) is the mean of Re(a b) and Re(a conj(b))."""
    halves = [*second.items(), *((z.conjugate(), q.conj()) for z, q in second.items())]
    return _collect((z + w, _product_rule(p, q) / 2) for z, p in first.items() for w, q in halves)


def _product_rule(p: Array, q: Array) -> Array:
    rows = [np.convolve(row, q[0]) for row in p] + [np.convolve(p[0], row) for row in q[1:]]
    return np.array(rows)


def _collect(pieces: Iterable[tuple[complex, Array]]) -> Terms:
    terms: Terms = {}
    for rate, table in pieces:
        if rate.imag < 0:
            rate, table = rate.conjugate(), table.conj()
        known = terms.get(rate, table[:, :0])
        total = np.zeros((len(table), max(table.shape[1], known.shape[1])), complex)
        total[:, : table.shape[1]] += table
        total[:, : known.shape[1]] += known
        terms[rate] = total
    return terms
