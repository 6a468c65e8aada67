"""The map between a source's stamps and the whole steps on which it is modelled."""

import datetime
import math
import re
from dataclasses import asdict, dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any, NamedTuple

import cftime
import numpy as np
import pandas as pd

from mixcast.errors import InputError
from mixcast.sources import calendars
from mixcast.sources.calendars import DAY, HOUR, STANDARD, WEEK, Integers, Stamp
from mixcast.sources.durations import parse_duration
from mixcast.sources.grid import Grid

_TIME = re.compile(
    r"(\d{4})(?:-(\d\d?)(?:-(\d\d?)(?:[T ](\d\d?)(?::(\d\d)(?::(\d\d)(?:\.\d+)?)?)?)?)?)?"
    r" ?(Z|UTC|(?P<sign>[+-])(?P<hours>[01]\d)(?::?(?P<minutes>[0-5]\d))?)?",
    re.IGNORECASE,
)


class Fields(NamedTuple):
    """The local calendar at each of a run of steps."""

    day_fraction: np.ndarray
    weekday: Integers
    """Monday is 0."""
    year_fraction: np.ndarray
    date: np.ndarray | None
    """datetime64[D], or None in a calendar that has no real dates."""


class Leads(NamedTuple):
    lead_time: np.ndarray
    """Timedeltas, or counts where steps differ in length: months and business days."""
    valid_time: np.ndarray
    offsets: Integers
    """Model steps after the origin, from 1. At a clock change they repeat or skip."""


@dataclass(frozen=True)
class Clock:
    """Steps are counted from 1970, so a stamp has the same step however much data there is.

    Where the step divides the zone's daylight-saving shift, steps follow the wall clock and the
    daily pattern stays put. Otherwise a step is a slot of the source's own grid.
    """

    grid: Grid
    timezone: str | None = None

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "Clock":
        return cls(Grid(**fields["grid"]), fields["timezone"])

    @property
    def calendar(self) -> str:
        return self.grid.calendar

    @property
    def label(self) -> str:
        return self.grid.label

    @property
    def step_hours(self) -> float:
        return 24.0 if self.grid.unit == "business day" else self.grid.mean_seconds / HOUR

    @property
    def periods(self) -> dict[str, float]:
        """The length in steps of each natural cycle that spans at least two."""
        lengths = {"day": DAY, "week": WEEK, "year": calendars.year_seconds(self.calendar)}
        if self.calendar != STANDARD:
            del lengths["week"]
        steps = {name: round(n / self.grid.mean_seconds, 9) for name, n in lengths.items()}
        return {name: count for name, count in steps.items() if count >= 2}

    @cached_property
    def slack(self) -> int:
        """The most steps by which the wall clock moves against UTC; 0 if steps ignore it."""
        if not self.timezone or self.grid.timezone or self.grid.unit != "second":
            return 0
        offsets = calendars.usual_offsets(self.timezone)
        divides = not np.any(np.diff(offsets) % self.grid.size)
        return int(np.ptp(offsets)) // self.grid.size if divides else 0

    @cached_property
    def _local(self) -> str | None:
        """The zone of the calendar. A day stamped on a UTC grid stays the day that it names."""
        return self.grid.timezone or (self.timezone if self.step_hours < 24 else None)

    def steps_of_slots(self, slots: Integers) -> Integers:
        if not (self.slack and self.timezone):
            return slots
        offsets = calendars.utc_offset(self.grid.seconds(slots), self.timezone)
        return slots + (offsets - calendars.usual_offsets(self.timezone)[0]) // self.grid.size

    def local_seconds(self, steps: Any) -> Integers:
        if self.slack and self.timezone:
            return self.grid.reading(steps) + calendars.usual_offsets(self.timezone)[0]
        if self.grid.timezone:
            return self.grid.reading(steps)
        return calendars.to_local(self.grid.reading(steps), self._local)

    def seconds_of_steps(self, steps: Any) -> Integers:
        if self.slack:
            return calendars.to_utc(self.local_seconds(steps), self.timezone)
        return self.grid.seconds(steps)

    def slot_of(self, stamps: Stamp) -> Any:
        """Slots count the source's own regular stamps, whatever the wall clock does."""
        return self.grid.floor(calendars.to_seconds(stamps))

    def stamp_of_slot(self, slots: Any) -> Stamp:
        return calendars.to_stamps(self.grid.seconds(slots), self.calendar)

    def step_of(self, stamps: Stamp) -> Any:
        """The step of a stamp, or of each in an array. Times between stamps round down."""
        steps = self.steps_of_slots(self.slot_of(stamps))
        return steps if np.ndim(steps) else int(steps)

    def stamp_of(self, steps: Any) -> Stamp:
        """A repeated hour gives its first pass, and a skipped one the hour after it."""
        return calendars.to_stamps(self.seconds_of_steps(steps), self.calendar)

    def stamps_between(self, first: Stamp, last: Stamp) -> np.ndarray:
        return self.stamp_of_slot(np.arange(self.slot_of(first), self.slot_of(last) + 1))

    def shift(self, stamp: Stamp, count: int) -> Stamp:
        """The stamp `count` of the source's own steps later."""
        return self.stamp_of_slot(self.slot_of(stamp) + count)

    def fields(self, first_step: int, count: int) -> Fields:
        local = self.local_seconds(np.arange(first_step, first_step + count))
        days, january = local // DAY, calendars.month_of(local, self.calendar) // 12 * 12
        start, end = calendars.month_start(np.stack([january, january + 12]), self.calendar)
        dates = days.astype("M8[D]") if self.calendar == STANDARD else None
        return Fields(local % DAY / DAY, (days + 3) % 7, (local - start) / (end - start), dates)

    def leads(self, init_time: Stamp, horizon: int) -> Leads:
        ahead = np.arange(horizon + 1)
        slots = self.slot_of(init_time) + ahead
        steps = self.steps_of_slots(slots)
        lead_time: np.ndarray = ahead[1:]
        if self.grid.unit == "second":
            lead_time = lead_time * np.timedelta64(self.grid.size, "s")
        # When the clock goes back just after the origin, the next hour is still a forecast.
        return Leads(lead_time, self.stamp_of_slot(slots[1:]), np.maximum(steps[1:] - steps[0], 1))

    def max_span(self, horizon: int) -> int:
        """The most model steps that `horizon` leads can reach past their origin."""
        return horizon + self.slack

    def init_times(
        self,
        start: Stamp,
        every: Any,
        count: int | None = None,
        until: Stamp | None = None,
        setting: str = "--every",
    ) -> np.ndarray:
        """`count` times from `start`, or those up to and including `until`."""
        duration, slot = parse_duration(every, setting), self.slot_of(start)
        in_months = duration.unit == "month" and self.grid.unit != "month"
        if in_months and duration.count.denominator == 1 and duration.count > 0:
            stride = max(int(duration.count * 28 * DAY / self.grid.mean_seconds), 1)
        else:
            stride = self.parse_steps(every, setting)
        if count is None:
            count = max(int(self.slot_of(until) - slot + self.slack) // stride + 2, 1)
        index = np.arange(count)
        slots = slot + index * stride
        if in_months or (duration.unit == "day" and self.slack):
            zone = self.timezone if self.slack else self.grid.timezone
            local = calendars.to_local(self.grid.seconds(slot), zone)
            if in_months:
                month = calendars.month_of(local, self.calendar)
                offset = int(local - calendars.month_start(month, self.calendar))
                months = month + index * int(duration.count)
                local = calendars.within_month(months, offset, self.calendar)
            else:
                local = local + index * stride * self.grid.size
            slots[1:] = self.grid.floor(calendars.to_utc(local, zone))[1:]
        return self.stamp_of_slot(slots if until is None else slots[slots <= self.slot_of(until)])

    def parse_steps(self, value: Any, setting: str = "--horizon", allow_zero: bool = False) -> int:
        duration, grid = parse_duration(value, setting), self.grid
        if duration.unit == "step" or duration.count == 0:
            steps = duration.count
        elif (duration.unit == "month") != (grid.unit == "month"):
            near = max(round(duration.seconds / grid.mean_seconds), 1)
            raise InputError(
                f"{duration.given} is no fixed number of the data's steps of {self.label}, "
                f"because months differ in length. Give a number of steps, such as {near}."
            )
        elif grid.unit == "month":
            steps = duration.count / grid.size
        elif grid.unit == "business day":
            in_weeks = re.search(r"\d *w", str(value).lower())
            steps = Fraction(duration.seconds) / (Fraction(WEEK, 5) if in_weeks else DAY)
        else:
            steps = Fraction(duration.seconds) / grid.size
        if steps.denominator != 1 or (steps == 0 and not allow_zero):
            raise InputError(
                f"{duration.given} is not a positive whole number of the data's steps of "
                f"{self.label}. Give a multiple of that, or a number of steps such as "
                f"{max(math.ceil(steps), 1)}."
            )
        return int(steps)

    def steps_to_cover(self, value: Any, setting: str) -> int:
        """Like `parse_steps`, for an age, which need not come to whole steps."""
        duration = parse_duration(value, setting)
        if duration.unit == "step" or (duration.unit, self.grid.unit) == ("day", "business day"):
            return self.parse_steps(value, setting, allow_zero=True)
        return math.ceil(round(duration.seconds / self.grid.mean_seconds, 3))

    def parse_time(self, value: Any, setting: str = "--at") -> Stamp:
        """The last stamp of the grid at or before a time.

        Text and Python datetimes with no offset are on the local clock. NumPy's and pandas'
        are UTC, like the stamps of the arrays that they come from.
        """
        value = np.asarray(value)[()] if hasattr(value, "dtype") else value
        if isinstance(value, np.datetime64 | pd.Timestamp) and not pd.isna(value):
            text = f"{np.datetime_as_string(pd.Timestamp(value).to_datetime64(), 's')}Z"
        elif isinstance(value, datetime.date | cftime.datetime):
            text = value.isoformat()
        elif (text := str(value).strip()).lower() == "now":
            text = f"{np.datetime64('now', 's')}Z"
        return self.stamp_of_slot(self.grid.floor(self._parse_seconds(text, f"{setting} {value}")))

    def _parse_seconds(self, text: str, given: str) -> Integers:
        calendar = "proleptic_gregorian" if self.calendar == STANDARD else self.calendar
        try:
            if not (match := _TIME.fullmatch(text)):
                raise ValueError
            year, month, day = (int(match[n] or 1) for n in (1, 2, 3))
            hour, minute, second = (int(match[n] or 0) for n in (4, 5, 6))
            time = cftime.datetime(year, month, day, hour, minute, second, calendar=calendar)
            seconds = calendars.to_seconds(time)
        except ValueError:
            raise InputError(
                f"{given} is not a time in the {self.calendar} calendar. Write it as "
                "2024-01-31T11:00Z, with Z for UTC, an offset, or neither for local time."
            ) from None
        if match[7]:
            offset = int(match["hours"] or 0) * HOUR + int(match["minutes"] or 0) * 60
            return seconds + (offset if match["sign"] == "-" else -offset)
        guesses = np.unique(seconds - calendars.utc_offset(seconds + np.r_[-DAY, DAY], self._local))
        meant = guesses[calendars.to_local(guesses, self._local) == seconds]
        if len(meant) != 1 and match[4]:
            raise InputError(
                f"{given} {'comes twice' if len(meant) else 'does not exist'} in {self.timezone}, "
                "where the clocks change then. Give it with an offset, or in UTC with Z."
            )
        return calendars.to_utc(seconds, self._local)

    def format(self, stamp: Stamp) -> str:
        stamp = calendars.to_stamps(calendars.to_seconds(stamp), self.calendar)
        return f"{str(stamp).replace(' ', 'T').removesuffix(':00')}Z"
