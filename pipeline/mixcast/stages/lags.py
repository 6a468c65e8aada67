"""Outputs that lead one another: weather reaches one region, and then the next.

The latents' errors at each lead are regressed on all the latents' errors of the last season.
That is a convolutional mixing, with a Gaussian prior on its filter.
"""

import numpy as np
from numpy.typing import NDArray

MOST_LAGGED = 32
"""Only this many latents, the leading ones, take part."""

_FOLDS = 5
_PENALTIES = (60.0, 250.0, 1_000.0, 4_000.0, 16_000.0)
_MARGIN = 0.002  # of the error, which lags must save
_CLIP = 3.0


def lag_features(surprises: NDArray, errors: NDArray, origins: NDArray, season: int) -> NDArray:
    """(origins, features): means over a few recent spans of errors one step and one season out."""
    first, second, third = 1, max(season // 8, 2), max(3 * season // 8, 3)
    spans = [(surprises, 0, first), (surprises, first, second), (errors, 0, second)]
    spans += [(errors, second, third), (errors, third, max(season, 4))]
    means = [
        series[np.maximum(origins[:, None] - np.arange(start, stop), 0), :MOST_LAGGED].mean(axis=1)
        for series, start, stop in spans
    ]
    return np.hstack(means)


def apply_lags(lags: dict[str, NDArray], features: NDArray) -> NDArray:
    """What to add to the latents' forecasts: (origins, span, latents)."""
    return np.tensordot(_standardised(features, lags["size"]), lags["filter"], 1)


def learn_lags(
    features: NDArray, errors: NDArray, overlap: float, forced: bool
) -> tuple[dict[str, NDArray], NDArray] | None:
    """The filter, and its corrections at these origins, each made without its own stretch of time.

    `overlap` is how many origins tell much the same story. None if lags do not validate.
    """
    size = 1.25 * np.abs(features).mean(axis=0) + 1e-12
    x, y = _standardised(features, size).astype(float), errors.reshape(len(errors), -1)
    limit = _CLIP * np.abs(y).mean(axis=0)
    clipped = y.clip(-limit, limit)
    folds = np.array_split(np.arange(len(x)), _FOLDS)
    grams = np.array([x[fold].T @ x[fold] for fold in folds])
    moments = np.array([x[fold].T @ clipped[fold] for fold in folds])
    gram, moment = grams.sum(axis=0), moments.sum(axis=0)

    def held_out(ridge: NDArray) -> NDArray:
        filters = np.linalg.solve(gram - grams + ridge, moment - moments)
        return np.vstack([x[fold] @ it for fold, it in zip(folds, filters, strict=True)])

    ridges = [penalty * max(overlap, 1) * np.eye(x.shape[1]) for penalty in _PENALTIES]
    losses = [np.abs(y - held_out(ridge)).sum() for ridge in ridges]
    if min(losses) >= (1 - _MARGIN) * np.abs(y).sum() and not forced:
        return None
    ridge = ridges[np.argmin(losses)]
    weights = np.linalg.solve(gram + ridge, moment).reshape(-1, *errors.shape[1:])
    corrections = held_out(ridge).reshape(errors.shape).astype(np.float32)
    return {"size": size, "filter": weights.astype(np.float32)}, corrections


def _standardised(features: NDArray, size: NDArray) -> NDArray:
    return (features / size).clip(-_CLIP, _CLIP).astype(np.float32)
