"""Array types, and the few array helpers that every part needs."""

from math import prod
from typing import Any

import numpy as np
from numpy.ma import MaskedArray, filled
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]
Seed = int | list[int] | np.random.Generator | None

LOG_2PI = float(np.log(2 * np.pi))


def as_values(y: ArrayLike) -> Array:
    """Floats, with NaN for whatever a mask hides."""
    return filled(y.astype(float), np.nan) if isinstance(y, MaskedArray) else np.asarray(y, float)


def as_points(x: ArrayLike) -> Array:
    """Inputs as an (n, d) array. A flat array is n inputs of one dimension."""
    if np.asarray(x).dtype.kind not in "biuf":  # dates would lose their unit
        raise ValueError("inputs must be an array of numbers; turn dates into, say, hours")
    points = as_values(x).copy()
    if points.ndim > 2:
        raise ValueError(f"inputs must have shape (n,) or (n, d), not {points.shape}")
    if not np.isfinite(points).all():
        raise ValueError("inputs must be finite")
    return points if points.ndim == 2 else points.reshape(-1, 1)


def as_columns(values: Array) -> Array:
    """A view of shape (n, B), whatever follows the first axis."""
    return values.reshape(len(values), prod(values.shape[1:]))


def is_constant(values: Array | float) -> bool:
    array = np.asarray(values)
    return not any(array.strides) or bool(array.min() == array.max())


def unit_vectors(size: int, positions: Array) -> Array:
    """The given columns of an identity matrix."""
    columns = np.zeros((size, len(positions)))
    columns[positions, np.arange(len(positions))] = 1.0
    return columns


def root(covariance: Array) -> Array:
    """R with R R' = covariance, for a matrix (or a stack of them) that may be singular."""
    try:
        return np.linalg.cholesky(covariance)
    except np.linalg.LinAlgError:
        values, vectors = np.linalg.eigh(covariance)
        return vectors * np.sqrt(values.clip(0))[..., None, :]
