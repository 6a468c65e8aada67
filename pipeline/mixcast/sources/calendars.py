"""Times as whole seconds since 1970, in any calendar and on any local clock."""

from functools import cache
from typing import Any, TypeAlias
from zoneinfo import ZoneInfo

import cftime
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mixcast.errors import InputError

Stamp: TypeAlias = Any
"""A `numpy.datetime64` in UTC, or a `cftime.datetime`."""
Integers: TypeAlias = NDArray[np.int64]

HOUR = 3600
DAY = 24 * HOUR
WEEK = 7 * DAY
STANDARD = "standard"
_EPOCH = "seconds since 1970-01-01"
_YEAR_DAYS = {"360_day": 360, "noleap": 365, "all_leap": 366, "julian": 365.25}


def year_seconds(calendar: str) -> float:
    return _YEAR_DAYS.get(calendar, 365.2425) * DAY


def calendar_of(stamps: np.ndarray) -> str:
    """The calendar's name. Only `STANDARD` stamps are datetime64."""
    if stamps.dtype.kind == "M":
        return STANDARD
    name = stamps.flat[0].calendar
    return STANDARD if name == "proleptic_gregorian" else name


def to_seconds(stamps: Any) -> Integers:
    """Rounds to the second, because times stored as floats decode a little off."""
    stamps = np.asarray(stamps)
    if stamps.dtype == object and stamps.size and isinstance(stamps.flat[0], cftime.datetime):
        return np.rint(cftime.date2num(stamps, _EPOCH)).astype(np.int64)
    return (stamps.astype("M8[ms]").astype(np.int64) + 500) // 1000


def to_stamps(seconds: Any, calendar: str) -> Stamp:
    seconds = np.asarray(seconds, np.int64)
    if calendar == STANDARD:
        return seconds.astype("M8[s]")[()]
    return cftime.num2date(seconds, _EPOCH, calendar)


def month_of(seconds: Any, calendar: str) -> Integers:
    """Months since January 1970."""
    stamps = to_stamps(seconds, calendar)
    if calendar == STANDARD:
        return stamps.astype("M8[M]").astype(np.int64)
    return np.vectorize(lambda t: 12 * (t.year - 1970) + t.month - 1, [np.int64])(stamps)


def month_start(months: Any, calendar: str) -> Integers:
    if calendar == STANDARD:
        return np.asarray(months).astype("M8[M]").astype("M8[s]").astype(np.int64)
    start = np.vectorize(
        lambda m: cftime.datetime(1970 + m // 12, m % 12 + 1, 1, calendar=calendar), [object]
    )
    return to_seconds(start(months))


def within_month(months: Any, offset: int, calendar: str) -> Integers:
    """`offset` seconds into each month, or that time on the last day of one that is too short."""
    last_day = month_start(months + 1, calendar) - DAY
    return np.minimum(month_start(months, calendar) + offset, last_day + offset % DAY)


def check_timezone(timezone: str) -> None:
    try:
        ZoneInfo(timezone)
    except (KeyError, ValueError, OSError):
        raise InputError(
            f"--timezone {timezone!r} is not a time zone. Give a name such as Europe/Berlin."
        ) from None


def utc_offset(seconds: Any, timezone: str | None) -> Integers:
    seconds = np.asarray(seconds, np.int64)
    if timezone is None:
        return np.zeros_like(seconds)
    utc = pd.DatetimeIndex(seconds.ravel().astype("M8[s]"), tz="UTC")
    local = utc.tz_convert(timezone).tz_localize(None).to_numpy().astype(np.int64)
    return local.reshape(seconds.shape) - seconds


def to_local(seconds: Any, timezone: str | None) -> Integers:
    return seconds + utc_offset(seconds, timezone)


def to_utc(local: Any, timezone: str | None) -> Integers:
    """A repeated time means its first pass, and a skipped one moves on by the clock's shift."""
    before, after = utc_offset([local - DAY, local + DAY], timezone)
    is_before, is_after = utc_offset([local - before, local - after], timezone) == [before, after]
    return local - np.where(is_after & ~is_before, after, before)


@cache
def usual_offsets(timezone: str) -> Integers:
    """A zone's winter and summer offsets, latest first. Fixed years keep the model grid fixed."""
    return utc_offset(month_start(np.arange(12 * 55, 12 * 30, -6), STANDARD), timezone)
