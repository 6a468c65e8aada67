"""The regular stamps of a source, numbered as slots from 1970 without limit both ways."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from mixcast.sources import calendars
from mixcast.sources.calendars import DAY, HOUR, STANDARD, WEEK, Integers

_EPOCH_DAY = np.datetime64("1970-01-01")
_ROUND_STEPS = np.array(
    [unit * count for unit in (1, 60) for count in (1, 2, 5, 10, 15, 20, 30)]
    + [HOUR * count for count in (1, 2, 3, 4, 6, 8, 12)]
    + [DAY * count for count in (1, 2, 3, 7, 14, 30, 91, 365)]
)


@dataclass(frozen=True)
class Grid:
    unit: Literal["second", "business day", "month"]
    size: int
    phase: int = 0
    """Where slot 0 lies, in units since 1970."""
    offset: int | None = 0
    """Seconds from the start of a business day or month to its stamp; None for mid-month."""
    timezone: str | None = None
    """The clock on which the stamps are regular, if not UTC."""
    calendar: str = STANDARD

    @property
    def mean_seconds(self) -> float:
        month = calendars.year_seconds(self.calendar) / 12
        return self.size * {"second": 1, "business day": WEEK / 5, "month": month}[self.unit]

    @property
    def label(self) -> str:
        if self.unit == "business day":
            return "1 business day"
        names = {"y": 12, "mo": 1}
        if self.unit == "second":
            names = {"w": WEEK, "d": DAY, "h": HOUR, "min": 60, "s": 1}
        return next(f"{self.size // n}{name}" for name, n in names.items() if self.size % n == 0)

    def reading(self, slots: Any) -> Integers:
        """What the grid's own clock shows at each slot."""
        units = np.asarray(slots, np.int64) * self.size + self.phase
        if self.unit == "second":
            return units
        if self.offset is None:
            return calendars.month_start(np.stack([units, units + 1]), self.calendar).sum(0) // 2
        if self.unit == "month":
            return calendars.within_month(units, self.offset, self.calendar)
        return np.busday_offset(_EPOCH_DAY, units).astype(np.int64) * DAY + self.offset

    def seconds(self, slots: Any) -> Integers:
        reading = self.reading(slots)
        return calendars.to_utc(reading, self.timezone) if self.timezone else reading

    def floor(self, seconds: Any) -> Integers:
        """The last slot at or before each time."""
        if self.unit == "second" and self.timezone is None:
            return (seconds - self.phase) // self.size
        # Calendars and clock changes move a stamp by under two slots from its mean place.
        slots = ((seconds - self.seconds(0)) // self.mean_seconds).astype(np.int64)
        return slots - 2 + sum(self.seconds(slots + ahead) <= seconds for ahead in (-1, 0, 1, 2))

    def nearest(self, seconds: Any) -> Integers:
        slots = self.floor(seconds)
        return slots + (2 * seconds >= self.seconds(slots) + self.seconds(slots + 1))


def infer_grid(seconds: Integers, calendar: str, timezone: str | None) -> Grid:
    """The grid that sorted, distinct times lie on, or else a round one that they lie near."""
    best, best_share = None, 0.9
    for grid in _candidates(seconds, calendar, timezone):
        share = np.mean(grid.seconds(grid.floor(seconds)) == seconds)
        if share == 1:
            return grid
        if share > best_share:
            best, best_share = grid, share
    return best or _months(seconds, calendar) or _round_grid(seconds, calendar)


def _candidates(seconds: Integers, calendar: str, timezone: str | None) -> Iterator[Grid]:
    gaps = np.diff(seconds)
    sizes, counts = np.unique(gaps, return_counts=True)
    common = sizes[(4 * counts >= counts.max()) & (4 * sizes >= np.median(gaps))][:3].tolist()
    clocks: dict[str | None, Integers] = {None: seconds}
    if timezone and common[-1] > HOUR:
        local = calendars.to_local(seconds, timezone)
        clocks[timezone] = local
        # Within one season both clocks fit, and the one that shows midnight is meant.
        day = min(common[0], DAY)
        if local[-1] % day == 0 and seconds[-1] % day != 0:
            clocks = dict(reversed(clocks.items()))
    for zone, times in clocks.items():
        if monthly := _months(times, calendar):
            yield replace(monthly, timezone=zone)
            yield replace(monthly, timezone=zone, offset=None)
    for size in common:
        for zone, times in clocks.items():
            phase = _most_common(times % size)
            if size == DAY and calendar == STANDARD and _skips_weekends(times):
                yield Grid("business day", 1, offset=phase, timezone=zone)
            yield Grid("second", size, phase, timezone=zone, calendar=calendar)


def _months(times: Integers, calendar: str) -> Grid | None:
    """A grid of months, if each time is at much the same place in a month of its own."""
    if np.diff(times).min() < 20 * DAY:
        return None
    months = calendars.month_of(times, calendar)
    offsets = times - calendars.month_start(months, calendar)
    if np.diff(months).min() == 0 or np.ptp(offsets) > 10 * DAY:
        return None
    size, offset = int(np.gcd.reduce(np.diff(months))), int(offsets.max())
    if np.all(calendars.month_start(months + 1, calendar) - times <= DAY):
        offset = 30 * DAY + offset % DAY
    return Grid("month", size, int(months[0] % size), offset, calendar=calendar)


def _skips_weekends(times: Integers) -> bool:
    days = (times // DAY).astype("M8[D]")
    return bool(times[-1] - times[0] >= 2 * WEEK and np.is_busday(days).all())


def _round_grid(seconds: Integers, calendar: str) -> Grid:
    size = int(_ROUND_STEPS[np.abs(np.log(_ROUND_STEPS / np.median(np.diff(seconds)))).argmin()])
    phases = np.unique(seconds % size)
    centre = np.exp(2j * np.pi * (seconds % size) / size).mean()
    if len(phases) == 2:
        # A local clock that nobody named. With the later phase no value is after its stamp.
        phase = int(phases[1] if 2 * np.ptp(phases) < size else phases[0])
    elif abs(centre) > 0.5:
        notch = min(max(size // 12, 1), HOUR)
        phase = round(np.angle(centre) / (2 * np.pi) * size / notch) * notch % size
    else:
        phase = 0
    return Grid("second", size, phase, calendar=calendar)


def _most_common(values: Integers) -> int:
    distinct, counts = np.unique(values, return_counts=True)
    return int(distinct[counts.argmax()])
