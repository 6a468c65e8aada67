"""Joint sample paths: the calibrated marginals, tied together as recent errors were.

The process gives every output a private part of its own, so under it two identical outputs would
drift apart. Their past errors know better. A random combination of those errors, the same in every
block, is Gaussian with their correlation over leads and outputs, and needs no p x p matrix.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mixcast.stages.hindcast import Hindcaster, hindcaster
from mixcast.stages.infer import Process
from mixcast.stages.mix import Mixed

_MOST_ORIGINS = 128
_VALUES_AT_ONCE = 2**22
_ENOUGH_SPANS = 4  # of history to take errors from, below which the process's own draws are used


@dataclass(frozen=True)
class Dependence:
    """What all blocks of an issue need to draw the same paths."""

    hindcaster: Hindcaster
    origins: NDArray
    shared: NDArray
    weights: NDArray  # (origins, paths)


def has_enough_errors(window: int, span: int) -> bool:
    return window // 2 >= max(_ENOUGH_SPANS * span, 32)


def dependence(process: Process, series: NDArray, span: int, count: int, seed: int) -> Dependence:
    window = len(series)
    origins = np.unique(np.linspace(window // 2, window - span - 1, _MOST_ORIGINS).astype(int))
    filters = hindcaster(process, window // 2, span)
    weights = np.random.default_rng(seed).standard_normal((count, len(origins)), np.float32).T
    return Dependence(filters, origins, filters.shared(series, origins), weights)


def normal_scores(mixed: Mixed, tied: Dependence | None) -> Iterator[NDArray]:
    """Standard normal scores (span, outputs, paths) that vary together, a few paths at a time."""
    span, tiny = len(mixed.mean), np.finfo(np.float32).tiny
    if tied is None:
        assert mixed.paths is not None
        yield (mixed.paths - mixed.mean[..., None]) / (mixed.std[..., None] + tiny)
        return
    completed = mixed.completed.astype(np.float32)
    errors = completed[tied.origins[:, None] + np.arange(1, span + 1)]
    errors -= tied.hindcaster.forecasts(completed, mixed.rows, tied.shared, tied.origins)
    errors = (errors / (np.linalg.norm(errors, axis=0) + tiny)).reshape(len(errors), -1).T
    width = max(_VALUES_AT_ONCE // len(errors), 1)
    for at in range(0, tied.weights.shape[1], width):
        yield (errors @ tied.weights[:, at : at + width]).reshape(*mixed.mean.shape, -1)
