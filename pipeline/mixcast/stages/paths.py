"""Joint sample paths: the calibrated marginals, in the order that recent errors came in.

The process gives every output a private part of its own, so under it two identical outputs would
drift apart. Their past errors know better. A path follows one past origin, the same in every block:
where that origin's error ranked among the others, the path takes that quantile (a Schaake shuffle).
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mixcast.stages.hindcast import Hindcaster, hindcaster
from mixcast.stages.infer import Process
from mixcast.stages.marginals import Marginals
from mixcast.stages.mix import Mixed

ROUND = 128
"""Origins are ranked this many at a time. Each gives a path and its mirror image."""

_ENOUGH_SPANS = 4  # of history to take errors from, below which the process's own draws are used
_FEWEST_STEPS = 64


@dataclass(frozen=True)
class Dependence:
    """What all blocks of an issue need to draw the same paths."""

    hindcaster: Hindcaster
    origins: NDArray  # (rounds, origins)
    shared: NDArray  # (rounds, origins, span, latents)
    count: int


def has_enough_errors(window: int, span: int) -> bool:
    return window // 2 >= max(_ENOUGH_SPANS * span, _FEWEST_STEPS)


def dependence(process: Process, series: NDArray, span: int, count: int, seed: int) -> Dependence:
    rng, filters = np.random.default_rng(seed), hindcaster(process, len(series) // 2, span)
    available = np.arange(len(series) // 2, len(series) - span)
    size = min(ROUND, len(available))
    # One from each stretch of the window, since neighbouring origins have much the same errors.
    edges = np.linspace(0, len(available), size + 1).astype(int)
    drawn = rng.integers(edges[:-1], edges[1:], (-(-count // (2 * size)), size))
    origins = rng.permuted(available[drawn], axis=1)
    return Dependence(
        filters, origins, np.array([filters.shared(series, it) for it in origins]), count
    )


def sample(
    mixed: Mixed, marginals: Marginals, tied: Dependence | None, outputs: NDArray
) -> NDArray:
    """Paths (span, outputs, count) of some of a block's outputs, in data units."""
    marginals = Marginals(marginals.knots[:, outputs])
    if tied is not None:
        return np.concatenate(list(_shuffled(mixed, marginals, tied, outputs)), -1)[
            ..., : tied.count
        ]
    assert mixed.paths is not None
    errors = mixed.paths[:, outputs] - mixed.mean[:, outputs, None]
    return marginals.from_normal(errors / (mixed.std[:, outputs, None] + 1e-30))


def _shuffled(
    mixed: Mixed, marginals: Marginals, tied: Dependence, outputs: NDArray
) -> Iterator[NDArray]:
    completed, rows = mixed.completed[:, outputs].astype(np.float32), mixed.rows[outputs]
    (rounds, size), ahead = tied.origins.shape, np.arange(1, len(mixed.mean) + 1)
    for number, (origins, shared) in enumerate(zip(tied.origins, tied.shared, strict=True)):
        errors = completed[origins[:, None] + ahead]
        errors -= tied.hindcaster.forecasts(completed, rows, shared, origins)
        order = np.ascontiguousarray(errors.transpose(1, 2, 0)).argsort()
        order += np.arange(0, order.size, size).reshape(*order.shape[:2], 1)
        # Each round is shifted, so that together they cover the levels evenly.
        levels = (np.arange(size) + (number + 0.5) / (2 * rounds)) / size
        for ranked in (levels, 1 - levels):
            paths = np.empty(order.shape, np.float32)
            paths.ravel()[order] = marginals.quantiles(ranked)
            yield paths
