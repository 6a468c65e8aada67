"""Patterns of missing times, and the covariance of an output's gaps given its own values.

That covariance, G, is the inverse of the private precision at the gaps. Outputs with equal
patterns share it. A pattern is a row of bits, one for each time, packed into bytes.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import cholesky

from mixgp.arrays import Array, unit_vectors
from mixgp.decoupled.scalars import PRIVATE, Scalars
from mixgp.solvers.base import Solver
from mixgp.solvers.dense import inverse_from

MEMORY = 60_000_000
"""The numbers that the joint solve may hold: 480 MB."""


def pack(missing: Array) -> Array:
    """The pattern of each column of an (n, b) mask."""
    return np.packbits(np.ascontiguousarray(missing.T), axis=-1)


def group(patterns: Array) -> tuple[Array, Array, Array]:
    """An order that brings equal patterns together, and the start and size of each group in it."""
    keys = np.ascontiguousarray(patterns).view(f"V{patterns.shape[1]}")[:, 0]
    order = np.argsort(keys, kind="stable")
    starts = np.flatnonzero(np.append(len(keys) > 0, keys[order[1:]] != keys[order[:-1]]))
    return order, starts, np.diff(starts, append=len(keys))


def count(patterns: Array) -> Array:
    return np.bitwise_count(patterns).sum(1, dtype=np.intp)


@dataclass(frozen=True)
class Gaps:
    """All that the joint solve needs to know of the outputs that have gaps."""

    patterns: Array
    rows: Array
    """Their rows of the basis."""
    leverage: Array
    """The squared norm of a row, or the largest among the rows that it stands for."""

    @staticmethod
    def of(missing: Array, rows: Array) -> "Gaps":
        return Gaps(pack(missing), rows, (rows**2).sum(1))

    def __add__(self, other: "Gaps") -> "Gaps":
        return Gaps(
            *map(np.concatenate, zip(vars(self).values(), vars(other).values(), strict=True))
        )

    def within(self, times: Array) -> "Gaps":
        """The gaps at the times marked, with at most m rows left for each pattern.

        Outputs that share a pattern reach the latents only through the Gram matrix of their
        rows, so a triangular factor can stand for any number of them.
        """
        patterns = self.patterns & pack(times)
        left = patterns.any(1) & (self.leverage > 0)
        patterns, rows, leverage = patterns[left], self.rows[left], self.leverage[left]
        order, starts, sizes = group(patterns)
        m, needed = rows.shape[1], np.ones(len(rows), bool)
        for start, size in zip(starts[sizes > m], sizes[sizes > m], strict=True):
            members = order[start : start + size]
            rows[members[:m]] = np.linalg.qr(rows[members], mode="r")
            leverage[members[:m]] = leverage[members].max()
            needed[members[m:]] = False
        return Gaps(patterns[needed], rows[needed], leverage[needed])

    def fit_in_memory(self, times: Array) -> bool:
        """Whether the joint solve on the times marked stays within its limit."""
        patterns = self.patterns & pack(times)
        order, starts, sizes = group(patterns)
        missing = count(patterns[order[starts]])
        factors = np.minimum(missing, times.sum() - missing) ** 2
        vectors = 10 * missing * np.minimum(sizes, self.rows.shape[1])
        return bool((factors + vectors).sum() <= MEMORY)


class Batch(NamedTuple):
    """B patterns of g gaps each, with k outputs to a pattern."""

    times: Array
    """(B, g): positions among the kept times."""
    outputs: Array
    """(B, k)"""
    apply: Callable[[Array], Array]
    """Multiplies an array of shape (B, g, any) by each pattern's G."""

    @property
    def entries(self) -> tuple[Array, Array]:
        """An index that takes (B, g, k) values from a (kept, outputs) array."""
        return self.times[:, :, None], self.outputs[:, None, :]


def inverses(matrices: Array) -> Array:
    """Of a stack of positive-definite matrices. Large ones repay a Cholesky factorisation each."""
    if matrices.shape[1] < 50:
        return np.linalg.inv(matrices)
    return np.stack([inverse_from(cholesky(m, check_finite=False).T) for m in matrices])


def batches(scalars: Scalars, patterns: Array) -> Iterator[Batch]:
    """Factorise every distinct pattern once, in batches of bounded size."""

    def unpack(packed: Array) -> Array:
        return np.unpackbits(packed, axis=-1).view(bool).take(scalars.kept, axis=-1)

    if not len(patterns):
        return
    solver, n = scalars.solver(PRIVATE), len(scalars.kept)
    order, starts, sizes = group(patterns)
    distinct = patterns[order[starts]]
    lengths = count(distinct)
    wide = 2 * lengths > n

    ever_missing = unpack(np.bitwise_or.reduce(distinct[~wide]))
    precision, place = scalars.precision(ever_missing)
    for g, k in np.unique(np.c_[lengths, sizes][~wide & (lengths > 0)], axis=0):
        alike = np.flatnonzero((lengths == g) & (sizes == k))
        height = max(1, min(512, 1_000_000 // g**2))
        for some in np.split(alike, range(height, len(alike), height)):
            times = np.flatnonzero(unpack(distinct[some])).reshape(len(some), g) % n
            at = place[times]
            factors = inverses(precision.take(at[:, :, None] * len(precision) + at[:, None, :]))
            yield Batch(
                times, order[starts[some, None] + np.arange(k)], partial(np.matmul, factors)
            )

    ever_seen = np.flatnonzero(unpack(np.bitwise_or.reduce(~distinct[wide])))
    covariance = solver.multiply(unit_vectors(n, ever_seen))[ever_seen]
    for i in np.flatnonzero(wide):
        missing = unpack(distinct[i])
        inverse = inverses(covariance[np.ix_(~missing[ever_seen], ~missing[ever_seen])][None])[0]
        outputs = order[None, starts[i] : starts[i] + sizes[i]]
        yield Batch(
            np.flatnonzero(missing)[None], outputs, partial(_wide, solver, missing, inverse)
        )


def _wide(solver: Solver, missing: Array, inverse: Array, values: Array) -> Array:
    """G = K_mm - K_mo K_oo^-1 K_om, the smaller form where most times are missing."""
    spread = np.zeros((len(missing), values.shape[2]))
    spread[missing] = values[0]
    if inverse.size:
        spread[~missing] = -inverse @ solver.multiply(spread)[~missing]
    return solver.multiply(spread)[None, missing]
