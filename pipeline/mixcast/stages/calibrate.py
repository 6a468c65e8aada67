"""Stage 5: the process's forecast -> a distribution for each lead and output, in data units.

The process gives the centre, and its recent errors the size. Networks that all outputs share,
learned from its past errors, give the deciles about that centre. Tails are pooled.
"""

from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mixcast.stages.features import Cases, Features, describe
from mixcast.stages.inputs import Known
from mixcast.stages.lags import apply_lags, lag_features
from mixcast.stages.marginals import SCORES, Marginals
from mixcast.stages.mix import Mixed
from mixcast.stages.network import ALL_LEADS, DECILES, MEDIAN, ONE_LEAD, Build, Network
from mixcast.stages.opinion import describe_shapes, restore, restrained
from mixcast.stages.prepare import Design
from mixcast.stages.tracks import Tracker
from mixcast.strips import strips

_ROWS_AT_ONCE = 6_144  # of features, which then stay in cache
_MOST_BLIND = 0.9  # the share of the pooled deciles for an output that is a season late


@dataclass(frozen=True)
class Calibration:
    """What all outputs share of the way from the process's forecast to the published one.

    With no tracker, the process's own Gaussian is published.
    """

    tracker: dict[str, Any] | None = None
    lags: dict[str, NDArray] | None = None
    yearly: bool = False  # whether the networks are told the time of year
    networks: NDArray | None = None  # (members, weights)
    trust: float = 0.0  # their share in the deciles
    pooled: tuple[float, ...] = ()  # the deciles of all past errors, which have the rest
    opinions: NDArray | None = None  # (members, weights): networks for the second opinion
    second: float = 0.0  # its share, beside the blend of those two
    stretch: tuple[float, ...] = ()  # for each knot: see `_knots`

    def choices(self) -> dict[str, object]:
        shares = {"network_share": round(self.trust, 2), "second_opinion": round(self.second, 2)}
        return {"lags": self.lags is not None, **shares}

    def outlook(self, series: NDArray, design: Design) -> "Outlook":
        """Whatever is the same for every block of an issue, worked out once from the latents."""
        known, lagged = design.known, np.zeros((design.known.span, 0), np.float32)
        if self.tracker is None:
            return Outlook(self, known, None, lagged, lagged)
        tracker = Tracker(**self.tracker)
        (surprises, errors), excess = tracker.latent_errors(series)
        if self.lags is not None:
            features = lag_features(surprises, errors, np.array([len(series) - 1]), known.season)
            lagged = apply_lags(self.lags, features)[0]
        return Outlook(self, known, tracker, excess, lagged)


@dataclass(frozen=True)
class Outlook:
    calibration: Calibration
    known: Known
    tracker: Tracker | None
    excess: NDArray  # from `Tracker.latent_errors`
    lagged: NDArray  # (span, some latents): what lags add to their forecasts


def calibrate(mixed: Mixed, outlook: Outlook, bounds: tuple[float, float]) -> Marginals:
    prepared, span = mixed.prepared, len(mixed.mean)
    if outlook.tracker is None:
        residuals = mixed.mean + mixed.std * SCORES[:, None, None]
        knots = prepared.restore(residuals, slice(len(mixed.completed), None)).transpose(1, 2, 0)
    else:
        parts = strips(len(mixed.rows), _ROWS_AT_ONCE // span)
        knots = np.hstack([_calibrated(mixed, it, outlook, outlook.tracker) for it in parts])
    knots = np.ascontiguousarray(knots, float)

    # An output that has not moved in the whole context is taken to stay where it is.
    low, high = np.fmin.reduce(prepared.values), np.fmax.reduce(prepared.values)
    still = np.flatnonzero(low == high)
    still = still[(~np.isnan(prepared.values[:, still])).sum(axis=0) > 1]
    knots[:, still] = low[still, None]
    return Marginals(knots.clip(*bounds, out=knots))


def _calibrated(mixed: Mixed, strip: slice, outlook: Outlook, tracker: Tracker) -> NDArray:
    prepared, rows, calibration = (
        mixed.prepared.columns(strip),
        mixed.rows[strip],
        outlook.calibration,
    )
    origin, span = len(mixed.completed) - 1, len(mixed.mean)
    tracks = tracker.tracks(prepared, mixed.completed[:, strip], rows, outlook.excess, origin)
    lagged = outlook.lagged @ rows[:, : outlook.lagged.shape[1]].T
    steps = origin + 1 + np.arange(span)[None]
    paths = tracks.paths(prepared, mixed.mean[None, :, strip], lagged[None], steps)[:, 0]
    cases = tracks.cases(np.full(len(rows), origin), np.arange(len(rows)), paths)
    leads = np.broadcast_to(np.arange(span), (len(rows), span))
    features = describe(cases, leads, outlook.known, calibration.yearly)

    deciles = _deciles(cases, features, prepared.values, outlook)
    # Late or missing data leave the process less sure than it was in the cases learned from.
    doubt = np.maximum(mixed.std[:, strip] / tracks.spread[:-1], 1).T.reshape(-1, 1)
    median = deciles[:, MEDIAN, None]
    knots = median / doubt + doubt * _knots(deciles - median, calibration.stretch)
    knots = cases.forecast.reshape(-1, 1) + features.unit.reshape(-1, 1) * knots
    return knots.reshape(len(rows), span, -1).transpose(1, 0, 2)


def _deciles(cases: Cases, features: Features, values: NDArray, outlook: Outlook) -> NDArray:
    """Of the process's errors, in the features' unit: (outputs * span, 9)."""
    calibration, span = outlook.calibration, cases.forecast.shape[1]
    pooled = np.array([calibration.pooled], np.float32)
    deciles = (1 - calibration.trust) * pooled
    if calibration.networks is not None:
        mean = _mean_deciles(ONE_LEAD, calibration.networks, features.matrix, 1)
        deciles = deciles + calibration.trust * mean[:, 0]
    if calibration.opinions is not None:
        shapes = describe_shapes(cases, outlook.known)
        mean = _mean_deciles(ALL_LEADS, calibration.opinions, shapes.matrix, span)
        centre = (shapes.centre - cases.forecast) / features.unit
        other = restore(mean, centre, shapes.unit / features.unit).reshape(-1, len(DECILES))
        deciles = deciles + calibration.second * (restrained(other, deciles) - deciles)
    # To the networks, the smooth stand-ins for late data look like a calm spell.
    late = np.logical_and.accumulate(np.isnan(values[::-1][: outlook.known.season]))
    if late.any():
        blind = _MOST_BLIND * np.sqrt(late.mean(axis=0)).repeat(span)[:, None]
        deciles = deciles + blind * (pooled - deciles)
    return deciles


def _mean_deciles(build: Build, members: NDArray, matrix: NDArray, leads: int) -> NDArray:
    networks = [Network(build, matrix.shape[1], leads, weights) for weights in members]
    return reduce(np.add, (network.deciles(matrix) for network in networks)) / len(networks)


def _knots(offsets: NDArray, stretch: tuple[float, ...]) -> NDArray:
    """Each knot's distance from the median is a multiple of that of the nearest decile."""
    nearest = np.clip(np.arange(len(SCORES)) - (len(SCORES) - 9) // 2, 0, 8)
    return offsets[:, nearest] * np.array(stretch)
