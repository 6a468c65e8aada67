"""The gaps of all outputs at once: conjugate gradients on the missing entries alone."""

import warnings
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np

from mixgp.arrays import Array
from mixgp.decoupled.patterns import Gaps, batches
from mixgp.decoupled.scalars import Scalars

ITERATIONS = 10_000
CHUNK = 2_000_000


class JointGaps:
    """The precision at the gaps, Q_mm = G^-1 + L (Q_i - Q_e) L'.

    G is block diagonal, and L' projects values at the gaps onto the latents. A vector over the
    gaps has shape (gaps, S), for S right-hand sides. The latents are needed only at the kept
    times in `span`, which must cover the gaps.
    """

    def __init__(self, scalars: Scalars, gaps: Gaps, span: Array) -> None:
        self.rows, self.length = gaps.rows, len(span)
        self.batches = list(batches(scalars, gaps.patterns))
        entries = [np.broadcast_arrays(*batch.entries) for batch in self.batches]
        self.times = np.searchsorted(span, np.concatenate([times.ravel() for times, _ in entries]))
        self.outputs = np.concatenate([outputs.ravel() for _, outputs in entries])
        self.ends = np.cumsum([times.size for times, _ in entries])[:-1]

    def private(self, values: Array) -> Array:
        """G values."""
        parts = zip(self.batches, np.split(values, self.ends), strict=True)
        return np.concatenate(
            [b.apply(part.reshape(*b.times.shape, -1)).reshape(part.shape) for b, part in parts]
        )

    def project(self, values: Array) -> Array:
        """L' values, of shape (span, m, S)."""
        total: Any = sum(matrix.T @ values[part] for part, matrix in self._pieces())
        return total.reshape(self.length, self.rows.shape[1], -1)

    def spread(self, series: Array) -> Array:
        """L series."""
        flat = series.reshape(self.length * self.rows.shape[1], -1)
        return np.concatenate([matrix @ flat for _, matrix in self._pieces()])

    def solve(self, excess: Callable[[Array], Array], target: Array, tolerance: float) -> Array:
        """Q_mm^-1 target, where `excess` applies Q_i - Q_e. G is the preconditioner."""

        def ratio(a: Array, b: Array) -> Array:
            return np.divide(a, b, out=np.zeros_like(a), where=b > 0)

        solution, residual = np.zeros_like(target), target.copy()
        # The direction is G times `undone`, so G^-1 need never be applied, or stored.
        direction, undone = self.private(residual), residual.copy()
        size = np.einsum("gs,gs->s", residual, direction)
        enough = tolerance**2 * size
        for _ in range(ITERATIONS):
            if (size <= enough).all():
                return solution
            image = undone + self.spread(excess(self.project(direction)))
            step = ratio(size, np.einsum("gs,gs->s", direction, image))
            solution += step * direction
            residual -= step * image
            preconditioned = self.private(residual)
            size, last = np.einsum("gs,gs->s", residual, preconditioned), size
            direction = preconditioned + ratio(size, last) * direction
            undone = residual + ratio(size, last) * undone
        shortfall = np.sqrt(ratio(size, enough).max()) * tolerance
        warnings.warn(f"the gaps converged only to {shortfall:.1e}", RuntimeWarning, stacklevel=2)
        return solution

    def _pieces(self) -> Iterator[tuple[slice, Any]]:
        """L as sparse matrices. It is m times the size of a vector, so only the first is kept."""
        height = max(1, CHUNK // self.rows.shape[1])
        for top in range(0, len(self.times), height):
            part = slice(top, top + height)
            yield part, self._piece(part) if top else self._first_piece

    @cached_property
    def _first_piece(self) -> Any:
        return self._piece(slice(max(1, CHUNK // self.rows.shape[1])))

    def _piece(self, part: slice) -> Any:
        from scipy.sparse import csr_array

        values, m = self.rows[self.outputs[part]], self.rows.shape[1]
        columns = self.times[part, None].astype(np.int32) * m + np.arange(m, dtype=np.int32)
        starts = np.arange(0, values.size + 1, m, dtype=np.int32)
        return csr_array((values.ravel(), columns.ravel(), starts), (len(values), self.length * m))
