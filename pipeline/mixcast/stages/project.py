"""Stage 2: find the directions that outputs share, in one pass over the blocks.

A panel of outputs gives the shared movements in time. Each output's regression on those is its raw
row of the basis, and a small rotation makes the rows of all blocks orthonormal together. When the
panel is all the outputs, this is principal component analysis of seasonal differences.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

_RANK_TOLERANCE = 1e-8  # of the leading eigenvalue: above the rounding of float32 residuals
_IMPUTATION_ROUNDS = 3


@dataclass(frozen=True)
class Movements:
    """Shared series whose seasonal differences, over the last `recent` steps, are orthonormal."""

    series: NDArray  # (window, latents)
    lag: int
    recent: int

    def loadings(self, residuals: NDArray) -> NDArray:
        """Each output's regression on the movements, from the differences that it has."""
        shared = _differences(self.series, self.lag, self.recent)
        own = _differences(residuals, self.lag, self.recent)
        missing = np.isnan(own)
        own[missing] = 0
        loadings = own.T @ shared
        gappy, size = np.flatnonzero(missing.any(axis=0)), shared.shape[1]
        if len(gappy) and size:
            seen = (~missing[:, gappy]).astype(np.float32)
            i, j = np.triu_indices(size)
            gram = np.empty((len(gappy), size, size))
            gram[:, i, j] = gram[:, j, i] = seen.T @ (shared[:, i] * shared[:, j])
            # Worth a few steps that say "unrelated", so an output a few days old borrows little.
            gram += np.eye(size) * (1 - seen.mean(axis=0))[:, None, None] * size / len(own)
            loadings[gappy] = np.linalg.solve(gram, loadings[gappy, :, None])[..., 0]
        return loadings

    def complete(self, residuals: NDArray, loadings: NDArray) -> NDArray:
        """Fill gaps cheaply, for fitting: the shared part, plus a line through what is left."""
        if not np.isnan(residuals).any():
            return residuals
        shared = self.series @ loadings.T
        return bridge(residuals - shared) + shared


@dataclass(frozen=True)
class Projection:
    """A block's history on its raw rows. Those of other blocks add."""

    gram: NDArray  # (latents, latents)
    series: NDArray  # (window, latents)
    unseen: NDArray  # (window,): the squared rows of the outputs that were missing

    def __add__(self, other: "Projection") -> "Projection":
        return Projection(*(mine + vars(other)[name] for name, mine in vars(self).items()))


@dataclass(frozen=True)
class Basis:
    """The orthonormal basis, as `raw rows @ rotation`, and the history projected on it."""

    rotation: NDArray
    series: NDArray  # (window, latents)
    observed: NDArray  # (window,): whether most of what the latents are made of was there


def find_movements(panel: NDArray, latents: int, season: int, recent: int) -> Movements:
    """The leading principal components of the panel's seasonal differences, up to its rank."""
    recent = min(recent, len(panel))
    lag = season if recent > 2 * season else 1
    completed = bridge(panel)
    for _ in range(_IMPUTATION_ROUNDS if np.isnan(panel).any() else 1):
        differences = _differences(completed, lag, recent).astype(float)
        variances, directions = _leading(differences.T @ differences, latents)
        series = completed @ (directions / np.sqrt(variances)).astype(np.float32)
        movements = Movements(series, lag, recent)
        completed = movements.complete(panel, movements.loadings(panel))
    return movements


def project(
    residuals: NDArray, movements: Movements, given: NDArray | None = None
) -> tuple[NDArray, NDArray, Projection]:
    """A block's raw rows (its loadings, unless `given`), its filled history and its projection."""
    loadings = movements.loadings(residuals)
    completed = movements.complete(residuals, loadings)
    rows = (loadings if given is None else given).astype(np.float32)
    weights = (rows**2).sum(axis=1)
    unseen = np.zeros(len(residuals)) if completed is residuals else np.isnan(residuals) @ weights
    gram = rows.T.astype(float) @ rows
    return rows, completed, Projection(gram, (completed @ rows).astype(float), unseen)


def orthonormalise(total: Projection, keep_directions: bool = False) -> Basis:
    """Rotate to principal axes or, for a mixing that was given, as little as possible."""
    variances, axes = _leading(total.gram, len(total.gram))
    rotation = axes / np.sqrt(variances)
    if keep_directions and len(variances) == len(total.gram):
        rotation = rotation @ axes.T
    observed = total.unseen <= 0.5 * np.trace(total.gram)
    return Basis(rotation, total.series @ rotation, observed)


def bridge(values: NDArray) -> NDArray:
    """A copy with a straight line across each gap. Gaps at either end are held level."""
    filled = values.copy()
    column, step = np.nonzero(np.isnan(values).T)
    if not len(step):
        return filled
    opens = np.diff(column * (len(values) + 1) + step, prepend=-2) > 1
    gap = np.cumsum(opens) - 1
    before, after = step[opens] - 1, step[np.roll(opens, -1)] + 1
    # Off either end this picks a missing value, and the other side stands in for it.
    left = values[np.maximum(before, 0), column[opens]]
    right = values[np.minimum(after, len(values) - 1), column[opens]]
    left, right = np.where(np.isnan(left), right, left), np.where(np.isnan(right), left, right)
    slope = (right - left) / (after - before)
    filled[step, column] = np.nan_to_num(left[gap] + slope[gap] * (step - before[gap]))
    return filled


def bridge_before(values: NDArray, latest: int) -> NDArray:
    """Bridge all but the `latest` steps, and the rest of any silence that is still going on."""
    missing = np.isnan(values)
    left = missing & (np.arange(len(values))[:, None] >= len(values) - latest)
    if latest:
        left |= np.logical_and.accumulate(missing[::-1])[::-1]
    return np.where(left, np.nan, bridge(values))


def _differences(values: NDArray, lag: int, recent: int) -> NDArray:
    return values[-recent:][lag:] - values[-recent:][:-lag]


def _leading(gram: NDArray, count: int) -> tuple[NDArray, NDArray]:
    """Up to `count` eigenpairs that are not rounding noise, largest first, with fixed signs."""
    values, vectors = np.linalg.eigh(gram)
    keep = np.flatnonzero(values > _RANK_TOLERANCE * values.max(initial=0))[::-1][:count]
    vectors = vectors[:, keep]
    return values[keep], vectors * np.where(vectors.sum(axis=0) < 0, -1, 1)
