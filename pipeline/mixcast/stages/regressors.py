"""What an output's mean is regressed on: the calendar, holidays and covariates."""

import numpy as np
from numpy.typing import NDArray

from mixcast.stages.inputs import Known

MEMORY_CYCLES = 4
"""How many seasons back a regressor can depend on covariates."""

_MOST_COMPONENTS = 16
_FINE_KNOTS = np.array([-1.6, -1.0, -0.45, 0.1, 0.6, 1.1, 1.6], np.float32)  # standard deviations
_COARSE_KNOTS = np.array([-0.9, 0.0, 0.9], np.float32)
_OWN_FORMS = 6
OWN_COLUMNS = _OWN_FORMS * (1 + len(_FINE_KNOTS))
"""How many regressors each of an output's own covariates gives."""


def calendar(known: Known, weekly: bool, annual: bool) -> list[NDArray]:
    """Profiles over the day and the week, how they change over the year, and holidays."""
    columns, hours = [], min(round(known.periods.get("day", 1)), 24)
    if hours > 1:
        columns.append(_hats(known.day_fraction, hours))
    if weekly:
        columns.append(_hats((known.weekday + known.day_fraction) / 7, 7 * hours))
    if annual:
        columns.append(_products(_daily(known, 5), _harmonics(known.year_fraction, 3)))
    if weekly and annual:
        weekend = (known.weekday >= 5)[:, None] * _daily(known, 2)
        columns.append(_products(weekend, _harmonics(known.year_fraction, 2)))
    return columns


def holidays(known: Known) -> NDArray:
    """A profile for holidays on working days, and a level for the days around any holiday."""
    day = round(known.periods.get("day", 1))
    padded = np.pad(known.holiday, day)
    working = (known.holiday & (known.weekday < 5))[:, None]
    around = [padded[: -2 * day], known.holiday, padded[2 * day :]]
    return np.column_stack([working * _daily(known, 3), *around])


def summarise_covariates(covariates: NDArray) -> dict[str, NDArray]:
    """Their means and spreads, and the principal axes of what is left."""
    centre, spread = moments(covariates)
    standard = standardised(covariates, centre, spread).astype(float)
    axes = np.linalg.eigh(standard.T @ standard)[1][:, ::-1][:, :_MOST_COMPONENTS]
    return {"centre": centre, "spread": spread, "axes": axes / moments(standard @ axes)[1][0]}


def shared_covariates(known: Known, summary: dict[str, NDArray]) -> list[NDArray]:
    """Splines of the covariates, richest for what they have in common, such as the temperature."""
    standard = standardised(known.covariates, summary["centre"], summary["spread"])
    components = standard @ summary["axes"].astype(np.float32)
    leading, others, daily = components[:, :1], 3 * components[:, 1:], _daily(known, 2)
    columns = [
        _products(_hinges(_trailing(leading, cycles, known.season), _FINE_KNOTS), daily)
        for cycles in (0, 0.1, 0.5, 1.5)
    ]
    regime = np.hstack([np.ones_like(leading), leading, np.abs(leading), np.tanh(2 * leading)])
    columns += [_products(it, regime) for it in (others, _trailing(others, 0.25, known.season))]
    each = standard if standard.shape[1] <= _MOST_COMPONENTS else components
    columns += [_hinges(it, _COARSE_KNOTS) for it in (each, _trailing(each, 0.15, known.season))]
    resting = ((known.weekday >= 5) | known.holiday)[:, None] * _daily(known, 1)
    return [
        *columns,
        _products(np.hstack([each, np.abs(each) / 2]), _daily(known, 1)[:, 1:]),
        _products(_hinges(leading, _COARSE_KNOTS), resting),
        _hinges(_centred(leading, 2), _FINE_KNOTS),
    ]


def own_covariates(standard: NDArray, known: Known) -> NDArray:
    """Splines of one output's own standardised covariates: as they are, smoothed and by hour."""
    forms = [_centred(standard, 1), _centred(standard, 4), _trailing(standard, 0.5, known.season)]
    angle = (2 * np.pi * known.day_fraction[:, None]).astype(np.float32)
    plain, *smooth = (_hinges(form, _FINE_KNOTS) for form in (standard, *forms))
    return np.hstack([plain, *smooth, plain * np.sin(angle) / 3, plain * np.cos(angle) / 3])


def moments(values: NDArray) -> tuple[NDArray, NDArray]:
    """Mean and standard deviation over time, ignoring NaN. A constant has a spread of one."""
    count = np.maximum((~np.isnan(values)).sum(axis=0), 1)
    centre = np.nansum(values, axis=0, dtype=float) / count
    spread = np.sqrt(np.nansum((values - centre) ** 2, axis=0) / count)
    return centre, np.where(spread > 1e-9 * np.abs(centre), spread, 1)


def standardised(values: NDArray, centre: NDArray, spread: NDArray) -> NDArray:
    """Missing values count as average, and wild ones are held in, since splines extrapolate."""
    scores = np.nan_to_num((values - centre) / np.where(spread > 0, spread, 1))
    return scores.clip(-8, 8).astype(np.float32)


def _hats(fraction: NDArray, count: int) -> NDArray:
    """Linear interpolation between `count` knots round a circle."""
    left, share = np.divmod(fraction * count, 1)
    hats, rows = np.zeros((len(fraction), count), np.float32), np.arange(len(fraction))
    hats[rows, left.astype(int) % count] = 1 - share
    hats[rows, (left.astype(int) + 1) % count] += share
    return hats


def _harmonics(fraction: NDArray, count: int) -> NDArray:
    angles = (2 * np.pi * np.outer(fraction, np.arange(1, count + 1))).astype(np.float32)
    return np.hstack([np.sin(angles), np.cos(angles)])


def _daily(known: Known, most: int) -> NDArray:
    waves = _harmonics(known.day_fraction, min(most, int(known.periods.get("day", 1)) // 2))
    return np.hstack([np.ones((len(waves), 1), np.float32), waves])


def _products(first: NDArray, second: NDArray) -> NDArray:
    return (first[:, :, None] * second[:, None]).reshape(len(first), -1)


def _hinges(values: NDArray, knots: NDArray) -> NDArray:
    # Each hinge faces outwards, so the ridge penalty treats cold and hot alike.
    outwards = np.maximum((values[..., None] - knots) * np.where(knots < 0, -1, 1).astype("f"), 0)
    return np.hstack([values, outwards.reshape(len(values), -1)])


def _trailing(values: NDArray, cycles: float, season: int) -> NDArray:
    """An exponential average with this many seasons' memory: buildings warm slowly."""
    if not cycles:
        return values
    weights = np.exp(-np.arange(MEMORY_CYCLES * season) / (cycles * season))
    return _smoothed(values, weights, 0)


def _centred(values: NDArray, reach: int) -> NDArray:
    """A mean over both sides, for weather forecasts that get the timing wrong."""
    return _smoothed(values, np.ones(2 * reach + 1), reach)


def _smoothed(values: NDArray, weights: NDArray, ahead: int) -> NDArray:
    padded = np.pad(values, ((len(weights) - 1 - ahead, ahead), (0, 0)), mode="edge")
    smooth, weights = np.empty_like(values), weights / weights.sum()
    for at, column in enumerate(padded.T):
        smooth[:, at] = np.convolve(column, weights, "valid")
    return smooth
