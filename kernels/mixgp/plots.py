"""Pictures of any process: a `GP`, a `GeneralisedGP` or a `MixingPosterior`.

Each function returns a matplotlib figure that belongs to no window: save it, or pass your own axes.
"""

from collections.abc import Sequence
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mixgp.arrays import Array, Seed, as_points
from mixgp.process import GP

DRAWS = 1000
"""How many draws stand in for a process that is not Gaussian."""


def bands(
    process: Any,
    x: ArrayLike,
    data: tuple[ArrayLike, ArrayLike] | None = None,
    *,
    outputs: Sequence[int] | None = None,
    names: Sequence[str] | None = None,
    coverage: float = 0.95,
    samples: int = 3,
    noisy: bool = False,
    seed: Seed = 0,
    axes: Any = None,
) -> Any:
    """A panel for each output: its mean, a band, some joint samples, and `data` = (x, y) as dots.

    `names` go with all the outputs, of which `outputs` picks some. With `noisy` the band is that
    of a new observation.
    """
    if as_points(x).shape[1] != 1 or not 0 < coverage < 1:
        raise ValueError("bands need inputs of one dimension, and a coverage between 0 and 1")
    x, tail = np.sort(np.ravel(x)), (1 - coverage) / 2
    if isinstance(process, GP):
        mean = process.mean(x)
        reach = NormalDist().inv_cdf(1 - tail) * np.sqrt(process.variance(x, noisy=noisy))
        low, high = mean - reach, mean + reach
    else:
        draws = process.sample(x, DRAWS, seed, noisy=noisy)
        mean, (low, high) = draws.mean(-1), np.quantile(draws, [tail, 1 - tail], axis=-1)
    mean, low, high = (values.reshape(len(x), -1) for values in (mean, low, high))
    paths = process.sample(x, samples, seed) if samples else np.empty(0)
    paths, labels = paths.reshape(*mean.shape, samples), _labels(names, mean.shape[1])
    shown = range(len(labels)) if outputs is None else outputs
    if axes is None:
        if len(shown) > 24:
            raise ValueError(f"{len(shown)} panels are too many to read: choose some `outputs`")
        axes = _figure(8, 0.6 + 1.7 * len(shown)).subplots(len(shown), sharex=True)
    for panel, j in zip(np.ravel(axes), shown, strict=True):
        panel.fill_between(x, low[:, j], high[:, j], color="C0", alpha=0.2, linewidth=0)
        panel.plot(x, paths[:, j], color="C0", alpha=0.5, linewidth=0.6)
        panel.plot(x, mean[:, j], color="C0")
        if data is not None:
            values = np.reshape(data[1], (np.size(data[0]), -1))
            panel.plot(np.ravel(data[0]), values[:, j], "k.", markersize=3)
        panel.set_ylabel(labels[j], parse_math=False)
        panel.margins(x=0)
        panel.spines[["top", "right"]].set_visible(False)
    return np.ravel(axes)[0].figure


def output_covariance(
    process: Any,
    x: ArrayLike,
    *,
    names: Sequence[str] | None = None,
    correlation: bool = False,
    seed: Seed = 0,
    axes: Any = None,
) -> Any:
    """The covariance between the outputs at one input, or its mean over several."""
    from matplotlib.colors import CenteredNorm

    x = as_points(x)
    if isinstance(process, GP):
        matrix = process.spatial_covariance(x).mean(0)
    else:
        draws = process.sample(x, DRAWS, seed).reshape(len(x), -1, DRAWS)
        matrix = np.atleast_2d(np.mean([np.cov(at_input) for at_input in draws], axis=0))
    if correlation:
        spread: Array = np.sqrt(matrix.diagonal().clip(1e-150))
        matrix = matrix / np.outer(spread, spread)
    panel = _figure(5, 4).subplots() if axes is None else axes
    image = panel.imshow(matrix, cmap="RdBu_r", norm=CenteredNorm())
    panel.figure.colorbar(image, ax=panel, label="correlation" if correlation else "covariance")
    ticks = range(0, len(matrix), 1 + len(matrix) // 20)
    labels = _labels(names, len(matrix))[:: ticks.step]
    panel.set_xticks(ticks, labels, rotation=90, parse_math=False)
    panel.set_yticks(ticks, labels, parse_math=False)
    return panel.figure


def _labels(names: Sequence[str] | None, count: int) -> list[str]:
    if names is not None and len(names) != count:
        raise ValueError(f"{len(names)} names do not suit {count} outputs")
    return [f"output {j}" for j in range(count)] if names is None else list(names)


def _figure(width: float, height: float) -> Any:
    from matplotlib.figure import Figure

    return Figure((width, height), layout="constrained")
