"""Whether chains agree, and what their draws are worth. Draws are (chains, draws, ...).

Both measures split each chain in two and replace draws by the normal scores of their ranks, after
Vehtari, Gelman, Simpson, Carpenter and Buerkner (2021), so heavy tails do not upset them.
"""

import numpy as np
from numpy.typing import ArrayLike

from mixgp.arrays import Array


def r_hat(draws: ArrayLike) -> Array:
    """The larger R-hat of the draws and of their spread. Above about 1.01, run for longer."""
    draws = np.asarray(draws, float)
    folded = np.abs(draws - np.median(draws, (0, 1)))
    pairs = (_variances(_scores(values)) for values in (draws, folded))
    return np.sqrt(np.maximum(*(pooled / within for within, pooled in pairs)))


def effective_sample_size(draws: ArrayLike) -> Array:
    """The number of independent draws that would place the bulk of the posterior as well."""
    scores = _scores(np.asarray(draws, float))
    (within, pooled), (chains, n) = _variances(scores), scores.shape[:2]
    spectrum = np.fft.rfft(scores - scores.mean(1, keepdims=True), 2 * n, axis=1)
    covariance = np.fft.irfft(np.abs(spectrum) ** 2, axis=1)[:, : n - n % 2].mean(0) / (n - 1)
    correlation = 1 - (within - covariance) / pooled
    # Geyer's rule: sums of neighbouring lags are positive and fall, until noise takes over.
    sums = np.minimum.accumulate(correlation[::2] + correlation[1::2]).clip(0)
    return chains * n / np.maximum(2 * sums.sum(0) - 1, 1 / np.log10(chains * n))


def _scores(draws: Array) -> Array:
    from scipy.special import ndtri
    from scipy.stats import rankdata

    if draws.ndim < 2 or draws.shape[1] < 4:
        raise ValueError("draws must have shape (chains, draws, ...), with 4 or more in a chain")
    half = draws.shape[1] // 2
    split = np.concatenate([draws[:, :half], draws[:, -half:]])
    ranks = rankdata(split.reshape(len(split) * half, *split.shape[2:]), axis=0)
    return ndtri((ranks - 0.375) / (len(ranks) + 0.25)).reshape(split.shape)


def _variances(scores: Array) -> tuple[Array, Array]:
    """Within chains, and over them all. A constant has both equal, and so nothing to report."""
    n, within = scores.shape[1], scores.var(1, ddof=1).mean(0)
    pooled = within * (n - 1) / n + scores.mean(1).var(0, ddof=1)
    return within.clip(1e-300), pooled.clip(1e-300)
