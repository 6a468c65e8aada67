"""What the network is told about a forecast. All of it is free of the output's level and size.

A case is one output at one origin. Its recent past is folded into cycles of one season, so "the
same phase" is the same hour of earlier days, or for daily data the same day of earlier weeks.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from mixcast.stages.hyperbolic import arcsinh
from mixcast.stages.inputs import Known

_DECAY = 0.88  # a cycle, of an error's weight in the unit
_PRIOR = 0.02  # the weight in the unit of the process's own spread
_CACHED_VALUES = 2**15

_NOISE = {"level": 0.22, "spread": 0.2, "clock": 0.05, "year": 0.6}


@dataclass(frozen=True)
class Cases:
    """The first axis of every array is the case. Values are in data units."""

    origins: NDArray  # positions in the `Known`
    values: NDArray  # (cases, cycles, season) up to the origin, with gaps filled
    errors: NDArray  # the same, of forecasts made a season before; NaN where nothing was observed
    surprises: NDArray  # (cases, season): the errors of forecasts made a step before
    usual: NDArray  # (cases, season + span): the mean, over the last cycle and the span
    forecast: NDArray  # (cases, span)
    unlagged: NDArray  # what it would have been without lags
    spread: NDArray  # its standard deviation under the process
    growth: NDArray  # the same, as a share of that a season ahead
    loadings: NDArray  # (cases, some latents)
    upright: bool = True

    @cached_property
    def ranked(self) -> tuple[NDArray, NDArray]:
        """Each phase's values in order, (cases, season, cycles): of the last seven, and of all."""
        by_phase = np.ascontiguousarray(self.values.transpose(0, 2, 1))
        return np.sort(by_phase[..., -7:]), np.sort(by_phase)

    def mirrored(self) -> "Cases":
        """Upside down. Most of what holds for a series holds for its negative too."""
        signed = ("values", "errors", "surprises", "usual", "forecast", "unlagged")
        return replace(self, upright=False, **{name: -getattr(self, name) for name in signed})


@dataclass(frozen=True)
class Features:
    matrix: NDArray  # (cases * leads, features)
    noise: NDArray  # (features,)
    unit: NDArray  # (cases, leads): the size of recent errors, which the network's deciles are in


def describe(cases: Cases, leads: NDArray, known: Known, yearly: bool) -> Features:
    """Features of each case at its `leads` (cases, k), which count from zero."""
    view = _View(cases, leads)
    valid = cases.origins[:, None] + 1 + leads
    groups = {
        "level": [
            *view.same_phase(known, valid),
            *view.recent_range(),
            *view.path(),
            *view.bias(),
            *view.last_cycle(),
        ],
        "spread": view.volatility(),
        "clock": [*_clock(known, cases.origins[:, None], valid), *cases.loadings.T[..., None]],
        "year": circle(known.year_fraction, valid) if yearly else [],
    }
    groups["clock"].append(np.float32(0 if cases.upright else -2))
    noise = np.array([_NOISE[kind] for kind, group in groups.items() for _ in group])
    matrix = np.empty((len(noise), *leads.shape), np.float32)
    for row, column in zip(matrix, (it for group in groups.values() for it in group), strict=True):
        row[:] = column
    levels, spreads = np.split(matrix, np.cumsum([len(it) for it in groups.values()]))[:2]
    levels /= view.unit
    spreads[:] = 1.5 * np.log(spreads / view.unit + 0.05)
    for some in np.array_split(matrix, 1 + matrix.size // _CACHED_VALUES):
        some[:] = arcsinh(some.clip(-100, 100, out=some))
    return Features(matrix.reshape(len(noise), -1).T, noise, view.unit)


class _View:
    """Cases as seen from their leads. Levels are given as differences from the forecast."""

    def __init__(self, cases: Cases, leads: NDArray) -> None:
        count, self.cycles, self.season = cases.values.shape
        self.cases, self.leads, self.case = cases, leads, np.arange(count)[:, None]
        self.phase, self.forecast = leads % self.season, self.at(cases.forecast, leads)
        self.errors, sizes = cases.errors, np.abs(cases.errors)

        # The process's own spread stands in for errors that were never seen.
        prior = 0.8 * cases.spread[:, -1:] / cases.growth[:, -1:]
        if (unseen := np.isnan(sizes)).any():
            seen = (~unseen).sum(axis=(1, 2))[:, None].astype(np.float32)
            typical = (np.nansum(sizes, axis=(1, 2))[:, None] + 4 * prior) / (seen + 4)
            self.errors = np.where(unseen, 0, cases.errors)
            sizes = np.where(unseen, typical[..., None], sizes)
        decay = _DECAY ** np.sqrt(min(self.season / 24, 1))
        weights = decay ** np.arange(self.cycles)[::-1]
        self.weights = (weights / weights.sum()).astype(np.float32)
        self.by_cycle, self.by_phase = mean_of(sizes), self.at(mean_of(sizes, 1), self.phase)
        self.week_by_phase = self.at(mean_of(sizes[:, -7:], 1), self.phase)
        self.overall = mean_of(self.by_cycle)[:, None]

        floor = _PRIOR * prior + 1e-6 * np.abs(self.forecast) + 1e-30
        lately = (self.by_cycle @ self.weights)[:, None] + floor
        profile = np.sqrt((self.by_phase + floor) / (self.overall + floor))
        self.unit = lately * profile * self.at(cases.growth, leads)

    def at(self, array: NDArray, positions: NDArray) -> NDArray:
        return array.take(self.case * array.shape[1] + positions)

    def same_phase(self, known: Known, valid: NDArray) -> list[NDArray]:
        """What happened at this time of day: lately, on like days, and at its extremes."""
        values, cycles = self.cases.values, self.cycles
        last, by_phase = values[:, -1], np.ascontiguousarray(values[:, -7:].transpose(0, 2, 1))
        flat, levels = values.reshape(len(values), -1), mean_of(values)
        week_ago = (cycles - 7) * self.season + self.leads % (7 * self.season)
        columns = [self.at(flat, week_ago)]
        columns += [self.at(last, (self.phase + shift) % self.season) for shift in (-1, 1)]

        week, month = self.cases.ranked
        profiles = [last, values[:, -2], week[..., 0], week[..., 3], week[..., 6]]
        profiles += [
            month[..., round(level * (cycles - 1))] for level in (0.05, 0.25, 0.5, 0.75, 0.95)
        ]

        # Cycles that looked like the forecast show what it has smoothed away.
        ahead = self.cases.forecast[:, : self.season]
        distance = mean_of(np.abs(values[..., : ahead.shape[1]] - ahead[:, None])) + 1e-30
        likeness = np.exp(-3 * distance / mean_of(distance)[:, None]) * self.weights**0.3
        profiles.append(_weighted(values, likeness))
        shapes = np.sort(by_phase - levels[:, None, -7:])[..., 3]
        profiles.append(shapes + mean_of(ahead)[:, None])
        columns += [self.at(profile, self.phase) for profile in profiles]

        middles = self.cases.origins[:, None] - self.season // 2 - self.season * np.arange(cycles)
        resting = (known.weekday >= 5) | known.holiday
        rested = resting.take(middles[:, ::-1], mode="clip")
        rest, work = (
            self.at(_weighted(values, (it + np.float32(1e-3)) * self.weights), self.phase)
            for it in (rested, ~rested)
        )
        columns.append(np.where(resting[valid], rest, work))
        return [column - self.forecast for column in columns]

    def recent_range(self) -> list[NDArray]:
        """Where the forecast lies among recent values: prices have floors, and steps above them."""
        last = self.cases.values[:, -1]
        ordered = np.sort(self.cases.values[:, -14:].reshape(len(last), -1))
        grid = ordered[:, np.linspace(0, ordered.shape[1] - 1, 43).round().astype(int)[1:-1]]
        rank = np.zeros(self.forecast.shape, np.int8)
        for level in grid.T[1::2]:
            rank += level[:, None] < self.forecast
        marks = [last[:, -1], last.min(axis=1), last.max(axis=1), mean_of(last), ordered[:, 0]]
        columns = [mark[:, None] for mark in (*marks, *grid.T[::10])]
        columns += [self.at(grid, (2 * rank + shift).clip(0, 40)) for shift in (-12, -5, 5, 12)]
        differences = [column - self.forecast for column in columns]
        return [*differences, -self.forecast / 2, (rank / np.float32(5) - 2) * self.unit]

    def path(self) -> list[NDArray]:
        """The rest of the forecast, and how the mean and the lags have shaped it."""
        cases, leads, season = self.cases, self.leads, self.season
        path, first = cases.forecast, cases.forecast[:, :season]
        columns = [self.at(path, (leads + shift).clip(0, path.shape[1] - 1)) for shift in (-1, 1)]
        columns += [it[:, None] for it in (mean_of(first), first.min(1), first.max(1), first[:, 0])]
        usual = self.at(cases.usual, season + leads)
        earlier = [self.at(cases.usual, at) for at in (self.phase, season - 1, season - 1 + leads)]
        return [
            *(column - self.forecast for column in (*columns, usual)),
            *(usual - column for column in earlier),
            3 * (self.at(cases.unlagged, leads) - self.forecast),
        ]

    def bias(self) -> list[NDArray]:
        """Which way the process has lately been wrong."""
        errors, surprises = self.errors, self.cases.surprises
        quarter, by_cycle = -max(self.season // 4, 1), mean_of(errors[:, -7:])
        latest = [3 * surprises[:, -1], 3 * surprises[:, -min(2, self.season)]]
        latest += [5 * mean_of(surprises[:, quarter:]), errors[:, -1, -1]]
        latest += [mean_of(errors[:, -1, quarter:]), *by_cycle.T[-2:], 2 * mean_of(by_cycle)]
        profiles = (errors[:, -1], errors[:, -2], 2 * mean_of(errors[:, -7:], 1))
        return [it[:, None] for it in latest] + [self.at(it, self.phase) for it in profiles]

    def last_cycle(self) -> list[NDArray]:
        """How it differed from the cycles before it, a quarter at a time, and how it ended."""
        values, ahead = self.cases.values, self.cases.forecast[:, : self.season]
        last, levels = values[:, -1], mean_of(values)
        unusual = last - self.cases.ranked[0][..., 3]
        quarters = np.eye(4, dtype=np.float32)[np.arange(self.season) * 4 // self.season]
        quarters /= max(self.season / 4, 1)
        columns = [*(unusual @ quarters).T, *(self.errors[:, -1] @ quarters).T[:3], unusual[:, -1]]
        columns += [last[:, -1] - it for it in (last[:, -min(2, self.season)], values[:, -2, -1])]
        columns += [levels[:, -1] - mean_of(levels[:, -count:-1]) for count in (2, 7, self.cycles)]
        swings = values[:, -7:].std(axis=2)
        columns += [swings[:, -1] - it for it in (ahead.std(axis=1), mean_of(swings))]
        return [column[:, None] for column in columns]

    def volatility(self) -> list[NDArray]:
        surprises, cycles = 3 * np.abs(self.cases.surprises), self.by_cycle
        sizes = [
            mean_of(surprises[:, -max(self.season // 8, 1) :]),
            mean_of(surprises),
            cycles[:, -1],
        ]
        sizes += [
            mean_of(cycles[:, -3:]),
            cycles @ self.weights,
            np.sort(cycles)[:, self.cycles // 2],
        ]
        spread = self.at(self.cases.spread, self.leads)
        return [
            *(it[:, None] for it in sizes),
            self.overall,
            self.by_phase,
            self.week_by_phase,
            spread,
        ]


def _clock(known: Known, origins: NDArray, valid: NDArray) -> list[NDArray]:
    ahead, day = (valid - origins).astype(np.float32), known.periods.get("day", 1)
    columns = [np.log(ahead) - 2.5, 3 * ahead / known.span - 1.5, 2 / ahead, ahead > known.season]
    if "day" in known.periods:
        columns.append(known.weekday[valid] != known.weekday[origins])  # markets clear by the day
        columns += circle(known.day_fraction, valid) + circle(2 * known.day_fraction, valid)
        columns += circle(known.day_fraction, origins)
    if "week" in known.periods:
        weekday, today = known.weekday[valid], known.weekday[origins]
        columns += [weekday == it for it in (0, 4, 5, 6)] + [today == it for it in (5, 6)]
        days = (valid, origins, valid - round(7 * day))
        columns += [np.float32(3) * known.holiday.take(at, mode="clip") for at in days]
    return columns


def circle(fraction: NDArray, at: NDArray) -> list[NDArray]:
    angle = (2 * np.pi * fraction[at]).astype(np.float32)
    return [1.4 * np.sin(angle), 1.4 * np.cos(angle)]


def mean_of(values: NDArray, axis: int = -1) -> NDArray:
    """Over the last axis or the one before, as a product: several times faster on short axes."""
    weights = np.full(values.shape[axis], 1 / values.shape[axis], np.float32)
    return values @ weights if axis == -1 else weights @ values


def _weighted(values: NDArray, weights: NDArray) -> NDArray:
    """The mean cycle (cases, season), under weights (cases, cycles)."""
    return (weights[:, None] @ values)[:, 0] / weights.sum(axis=1, keepdims=True)
