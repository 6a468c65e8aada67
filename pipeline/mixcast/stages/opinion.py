"""A second opinion: the whole span at once, from the shapes of recent cycles and nothing else.

It knows nothing of the process, its mean or its transform, so it errs in other ways. That is worth
most where those go stale, as they do when a market changes.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mixcast.stages.features import Cases, circle, mean_of
from mixcast.stages.hyperbolic import arcsinh, sinh
from mixcast.stages.inputs import Known

_MOST_STEPS = 100  # in a season, and in a span: its networks grow with both
_FEWEST_SPELLS = 20
_DECAY = 0.92  # a cycle, of a change's weight in the unit
_REACH = 0.5  # of the first opinion's 80% interval
_LINEAR = 2.0  # units, beyond which levels are compressed
_SHRINK = 6.0  # of targets, into the range where a network's median is linear
_MARKS = np.array([0, 0.05, 0.25, 0.5, 0.75, 0.95, 1])  # quantiles of the last seven cycles
_LEVEL_NOISE, _OTHER_NOISE = 0.2, 0.1


@dataclass(frozen=True)
class Shapes:
    matrix: NDArray  # (cases, features)
    noise: NDArray
    centre: NDArray  # (cases, 1): the median of the last seven cycles
    unit: NDArray  # (cases, 1): the recent change from one cycle to the next

    def standardised(self, values: NDArray) -> NDArray:
        return _compressed((values - self.centre) / self.unit) / _SHRINK


def worth_asking(known: Known, spells: float, driven: bool) -> bool:
    """It starts from nothing, so it needs some history, and it is blind to covariates."""
    return not driven and spells >= _FEWEST_SPELLS and max(known.season, known.span) <= _MOST_STEPS


def restore(deciles: NDArray, centre: NDArray, unit: NDArray) -> NDArray:
    """The way back from `Shapes.standardised`."""
    return centre[..., None] + _LINEAR * unit[..., None] * sinh(deciles * (_SHRINK / _LINEAR))


def restrained(second: NDArray, first: NDArray) -> NDArray:
    """Deciles held near the first opinion's. On shapes unlike any it has seen, it can be wild."""
    reach = _REACH * (first[:, -1:] - first[:, :1])
    return second.clip(first - reach, first + reach)


def describe_shapes(cases: Cases, known: Known) -> Shapes:
    values, (count, cycles, _) = cases.values, cases.values.shape
    week, month = cases.ranked
    ordered = np.sort(values[:, -7:].reshape(count, -1))
    marks = ordered[:, (_MARKS * (ordered.shape[1] - 1)).astype(int)]
    changes, weights = np.abs(np.diff(values, axis=1)), _DECAY ** np.arange(cycles - 1, 0, -1)
    by_cycle = mean_of(changes)
    unit = 0.75 * by_cycle @ (weights / weights.sum()).astype(np.float32)[:, None]
    unit += 0.02 * cases.spread[:, :1] + 1e-6 * np.abs(values[:, -1, -1:]) + 1e-30
    unit = np.maximum(unit, 0.04 * (marks[:, -2:-1] - marks[:, 1:2]))  # where cycles just repeat

    centre, unusual = marks[:, 3:4], values[:, -1] - week[..., 3]
    levels = [values[:, -back] for back in (1, 2, 7)] + [week[..., rank] for rank in (0, 3, 6)]
    levels += [month[..., cycles // 2], mean_of(values[:, -14:]), marks, 0 * centre]
    levels = [it - centre for it in levels] + [unusual, 2 * np.diff(unusual[:, -5:])]
    signed = _compressed(np.hstack(levels) / unit)

    sizes = np.hstack([mean_of(changes, 1)[:, ::2], by_cycle[:, -3:]])
    others = [np.log(sizes / unit + 0.05), cases.loadings, *_clock(known, cases.origins[:, None])]
    others.append(np.full((count, 1), 0 if cases.upright else -2))
    matrix = np.hstack([signed, *others], dtype=np.float32)
    noise = np.where(np.arange(matrix.shape[1]) < signed.shape[1], _LEVEL_NOISE, _OTHER_NOISE)
    return Shapes(matrix, noise, centre, unit)


def _clock(known: Known, origins: NDArray) -> list[NDArray]:
    if "day" not in known.periods:
        weekly = [2 * (known.weekday[origins] == np.arange(7))] * ("week" in known.periods)
        return weekly or circle(known.year_fraction, origins)
    days = origins + min(known.season, known.span) // 2 + known.season * np.arange(-1, 2)
    weekday, holiday = known.weekday[days[:, 1:2]], known.holiday.take(days, mode="clip")
    return [2 * (weekday == np.arange(7)), 3 * holiday, *circle(known.day_fraction, origins)]


def _compressed(values: NDArray) -> NDArray:
    return _LINEAR * arcsinh(values.clip(-100, 100) / _LINEAR)
