"""Telling a meter's glitches from what really happened.

A glitch is a short run of values that is reached or left by a jump which the output could not
have made. How far an output can jump is learned from how heavy the tail of its usual jumps is:
demand never doubles in an hour, and prices do far more than that.
"""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from mixcast.stages.project import bridge

_CYCLES = 3  # either side, whose median at the same phase says where a value should have been
_GAUSSIAN_TAIL = 2.24  # the 99th percentile of jumps over the 75th
_MOST_JUMPS = 2_000


def column_quantiles(values: NDArray, levels: list[float]) -> NDArray:
    """(levels, outputs), ignoring NaN, and zero for an output that has nothing else."""
    ordered = values.T.copy()
    ordered.sort()
    last = np.maximum((~np.isnan(ordered)).sum(axis=1) - 1, 0)
    at = np.rint(np.multiply.outer(levels, last)).astype(int)
    return np.nan_to_num(ordered[np.arange(len(ordered)), at]).astype(float)


def thinned(values: NDArray, most: int) -> NDArray:
    """About `most` steps or fewer, by a stride that falls on every phase of a day or a week."""
    strides = (stride for stride in (1, 5, 11) if len(values) <= most * stride)
    return values[:: next(strides, 23)]


def jumpiness(values: NDArray) -> float:
    """The tail of a typical output's jumps, which a few faulty meters cannot sway."""
    usual, tail = _jumps(values)
    return float(np.median(tail[usual > 0])) if usual.any() else _GAUSSIAN_TAIL


def longest_jump(values: NDArray, typical_tail: float) -> NDArray:
    """For each output, the largest believable change in one step, or zero if it never moved."""
    usual, tail = _jumps(values)
    return 4 * usual * np.minimum(tail, 3 * typical_tail) * (typical_tail / _GAUSSIAN_TAIL) ** 5


def find_glitches(values: NDArray, longest: NDArray, season: int) -> NDArray:
    """Which of a block's values are glitches."""
    glitches = np.zeros(values.shape, bool)
    filled = bridge(values) if np.isnan(values).any() else values
    jumps = np.abs(np.diff(filled, axis=0)) > np.where(longest > 0, longest, np.inf).astype("f")
    for output in np.flatnonzero(jumps.any(axis=0)):
        runs = _short_excursions(filled[:, output], jumps[:, output], longest[output] / 2, season)
        glitches[:, output] = runs & ~np.isnan(values[:, output])
    return glitches


def _jumps(values: NDArray) -> tuple[NDArray, NDArray]:
    jumps = np.abs(thinned(values[1:], _MOST_JUMPS) - thinned(values[:-1], _MOST_JUMPS))
    usual, rare = column_quantiles(np.where(jumps > 0, jumps, np.nan), [0.75, 0.99])
    return usual, np.maximum(rare / np.where(usual > 0, usual, 1), _GAUSSIAN_TAIL)


def _short_excursions(series: NDArray, jumps: NDArray, tolerance: float, season: int) -> NDArray:
    size, width = len(series), 2 * _CYCLES + 1
    period = season if size >= width * season else 1
    cycle, phase = np.divmod(np.arange(size), period)
    first = np.clip(cycle - _CYCLES, 0, np.maximum((size - 1 - phase) // period + 1 - width, 0))
    peers = series.take((first[:, None] + np.arange(width)) * period + phase[:, None], mode="clip")
    distance = np.abs(series - np.sort(peers)[:, _CYCLES])

    # Jumps cut a run into parts, so that a glitch during a real heat wave is found alone.
    away, outwards = distance > tolerance, np.diff(distance) > 0
    cuts = [0, *np.flatnonzero(jumps | np.diff(away)) + 1, size]
    entered, left = np.append(False, jumps & outwards), np.append(jumps & ~outwards, False)
    found = np.zeros(size, bool)
    for start, stop in pairwise(cuts):
        # A run that is still going, and has lasted, is the output's new level.
        lasting = stop == size and stop - start > max(season // 2, 1)
        found[start:stop] = away[start] and (entered[start] or left[stop - 1]) and not lasting
    return found
