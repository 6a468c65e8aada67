"""The scales that outputs can be modelled on. Each acts on (value - centre) / width."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit

from mixcast.stages.hyperbolic import arcsinh, sinh
from mixcast.stages.screen import column_quantiles

Bounds = tuple[float, float]
_MARGIN = 0.03  # keeps a value that lies on a bound at a finite distance


@dataclass(frozen=True)
class Transform:
    place: Callable[[NDArray, Bounds], tuple[NDArray, NDArray]]  # each output's centre and width
    forward: Callable[[NDArray], NDArray]
    inverse: Callable[[NDArray], NDArray]


def _about_the_median(values: NDArray, _: Bounds) -> tuple[NDArray, NDArray]:
    least, low, centre, high, most = column_quantiles(values, [0, 0.25, 0.5, 0.75, 1])
    width = np.where(high > low, (high - low) / 1.35, (most - least) / 10)
    return centre, np.where(width > 0, width, np.where(centre == 0, 1, np.abs(centre)))


def _above_zero(values: NDArray, _: Bounds) -> tuple[NDArray, NDArray]:
    """asinh is the logarithm for all usual values then, and stays finite should one reach zero."""
    (small,) = column_quantiles(np.where(values > 0, values, np.nan), [0.25])
    return np.zeros_like(small), np.where(small > 0, small / 2.5, 1)


def _between_bounds(values: NDArray, bounds: Bounds) -> tuple[NDArray, NDArray]:
    low, high = np.multiply.outer(bounds, np.ones(values.shape[1]))
    return low, high - low


def _logit(shares: NDArray) -> NDArray:
    return logit(_MARGIN + (1 - 2 * _MARGIN) * np.clip(shares, 0, 1))


def _expit(values: NDArray) -> NDArray:
    return (expit(values) - _MARGIN) / (1 - 2 * _MARGIN)


TRANSFORMS = {
    "none": Transform(_about_the_median, np.asarray, np.asarray),
    "log": Transform(_above_zero, arcsinh, sinh),
    "asinh": Transform(_about_the_median, arcsinh, sinh),
    "logit": Transform(_between_bounds, _logit, _expit),
}
