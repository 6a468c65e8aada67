"""Local times as instants, through the hour that the clocks skip and the one that they repeat."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import cached_property
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from mixcast.errors import InputError
from mixcast.sources.tables.dates import DAY, HOUR, Stamp
from mixcast.sources.tables.headings import utc_offset_named

log = logging.getLogger(__name__)

NO_TIME = np.iinfo(np.int64).min  # as an integer, NaT
_REPEAT_MARKS = {"dst", "*", "x", "b", "y", "yes", "true", "1"}
PLAIN_MARKS = {"", "a", "n", "no", "false", "0", "h", "uhr"}
_EPOCH = datetime(1970, 1, 1)


@dataclass(frozen=True)
class Written:
    """The stamps of one file's rows, in the order in which they first appear."""

    file: str
    headings: tuple[str, ...]
    texts: Sequence[str]
    stamps: Sequence[Stamp]
    repeats: np.ndarray  # how often the same stamp came before, for the same output
    blank: np.ndarray
    counts_periods: bool = False
    twin: tuple[str, Stamp] | None = None  # the first row's stamp in a column named as the end

    @cached_property
    def days(self) -> np.ndarray:
        return np.array([stamp.days for stamp in self.stamps], float)

    @cached_property
    def clock(self) -> np.ndarray:
        """Rows of seconds, numbers and offsets, NaN where a stamp has none."""
        return np.array([stamp.clock[:3] for stamp in self.stamps], float).T

    @property
    def is_numbered(self) -> bool:
        return self.stamps[0].clock.number is not None

    @cached_property
    def fixed_offset(self) -> int | None:
        named = (utc_offset_named(heading) for heading in self.headings)
        return next((offset for offset in named if offset is not None), None)

    def refuse(self, rows: np.ndarray, complaint: str) -> None:
        if rows.any():
            raise InputError(f"{self.file}: {self.texts[int(rows.argmax())]!r} {complaint}")


def _readings(wall: np.ndarray, zone: ZoneInfo) -> tuple[np.ndarray, np.ndarray]:
    """The first and the last instant at which the zone's clocks show each time."""
    if zone.key == "UTC":
        return wall.copy(), wall.copy()
    index = pd.DatetimeIndex(wall.astype("datetime64[s]"))
    one, other = (
        index.tz_localize(zone, ambiguous=np.full(len(wall), summer), nonexistent="NaT").asi8
        for summer in (True, False)
    )
    return np.minimum(one, other), np.maximum(one, other)


def clock_instants(
    file: Written, wall: np.ndarray, bare: np.ndarray, side: str, zone: ZoneInfo
) -> np.ndarray:
    early, late = _readings(wall, zone)
    if side == "end":
        # An interval that ends as the clocks change is stamped by the old clock or by the new.
        old_early, old_late = _readings(wall - 1, zone)
        early = np.where(old_early == NO_TIME, early, old_early + 1)
        late = np.where(late == NO_TIME, np.where(old_late == NO_TIME, late, old_late + 1), late)
    file.refuse(
        bare & (early == NO_TIME) & ~file.blank,
        f"never happens in {zone.key}, where the clocks skip it. If stamps mark the ends of "
        "intervals, add --stamps end. If they ignore summer time, use a fixed zone, such as "
        "--timezone Etc/GMT+5 for five hours behind UTC.",
    )
    return _choose(file, wall, early, late, zone)


def numbered_instants(
    file: Written, midnight: np.ndarray, wall: np.ndarray, length: int, zone: ZoneInfo
) -> np.ndarray:
    """When the clocks change, some operators number by the clock and others count on."""
    wall = wall.copy()
    opens, closes = _day_start(midnight, zone), _day_start(midnight + DAY, zone)
    counted = opens + wall - midnight
    early, late = counted.copy(), counted.copy()
    for day in np.unique(midnight[closes - opens != DAY]):
        rows = np.flatnonzero(midnight == day)
        used = rows[~file.blank[rows]]
        extra = np.flatnonzero(wall[used] == day + DAY)
        if length == HOUR and len(extra) and 0 < extra[0] < min(4, len(used) - 1):
            # Hour 25 among the night's rows is the repeated hour, not the day's last.
            wall[used[extra]] = wall[used[extra[0] - 1]]
            file = replace(file, repeats=file.repeats + np.isin(range(len(wall)), used[extra]))
        if closes[rows[0]] - opens[rows[0]] > DAY:
            by_clock = (wall[used] < day + DAY).all() and (
                not file.counts_periods or file.repeats[used].any()
            )
        else:
            steps = np.diff(np.unique(wall[used]))
            by_clock = (counted[used] >= closes[used]).any() or (steps > length).any()
            by_clock &= not file.counts_periods or (counted[used] >= closes[used]).any()
        if by_clock:
            early[rows], late[rows] = _readings(wall[rows], zone)
            skipped = rows[early[rows] == NO_TIME]
            if not np.isin(wall[skipped] - HOUR, wall[used]).any():  # numbered by its end
                early[skipped] = late[skipped] = counted[skipped] - HOUR
    outside = (early < opens) | (early >= closes)
    file.refuse(
        outside & ~file.blank,
        f"is not an hour or period of that day in {zone.key}. Check --timezone and --stamps. If "
        "every day has 24 hours, use a fixed zone, such as Etc/GMT+5 for five hours behind UTC.",
    )
    return np.where(outside, NO_TIME, _choose(file, wall, early, late, zone))


def _day_start(midnight: np.ndarray, zone: ZoneInfo) -> np.ndarray:
    days, at = np.unique(midnight, return_inverse=True)
    starts = [(_EPOCH + timedelta(seconds=day)).replace(tzinfo=zone) for day in days.tolist()]
    return np.array([start.timestamp() for start in starts], np.int64)[at]


def _choose(
    file: Written, wall: np.ndarray, early: np.ndarray, late: np.ndarray, zone: ZoneInfo
) -> np.ndarray:
    """Settles the repeated hour: by a zone's abbreviation, else by a mark, else by row order."""
    tags = np.array([stamp.clock.tag for stamp in file.stamps])
    twice, second = early != late, np.zeros(len(wall), bool)
    named = ~np.isin(tags, [*_REPEAT_MARKS, *PLAIN_MARKS, zone.key.lower()]) & (early != NO_TIME)
    if named.any() and file.fixed_offset is None:
        matches = np.zeros((2, len(wall)), bool)
        for row in np.flatnonzero(named):
            for which, instant in enumerate((early[row], late[row])):
                shown = (datetime.fromtimestamp(instant - lag, zone).tzname() for lag in (0, 1))
                matches[which, row] = tags[row].upper() in shown
        file.refuse(
            named & ~matches.any(axis=0),
            f"names a zone that is not in force in {zone.key} then. Correct --timezone.",
        )
        second = matches[1] & ~matches[0]
    repeated = np.unique(wall[twice & ~named])
    for change in repeated[np.diff(repeated, prepend=-(2**62)) > DAY]:
        rows = np.abs(wall - change) < DAY / 2
        doubtful = rows & twice & ~named
        marked = np.isin(tags, list(_REPEAT_MARKS))
        if marked[doubtful].any():
            # A flag that is also set before the change means summer time, not the repeat.
            means_summer = (marked & ~twice & ~file.blank & (wall < wall[doubtful].min())).any()
            second[doubtful] = (marked != means_summer)[doubtful]
        elif file.repeats[doubtful].any():
            steps = np.sign(np.diff(wall[rows & (file.repeats == 0)]))
            file.refuse(
                doubtful & (abs(steps.sum()) < len(steps) / 2),
                "comes twice, in rows that are not in order of time. Sort them, or add offsets.",
            )
            again = doubtful & (file.repeats > 0)
            paired = doubtful & np.isin(wall, wall[again])
            second[paired] = (again == (steps.sum() >= 0))[paired]
            second |= doubtful & ~paired & np.isin(early, late[paired])
        else:
            file.refuse(
                doubtful & twice.all(),
                "comes twice as the clocks go back, and the file does not show which it is. Give "
                "the hours around it too, or add offsets.",
            )
            second[doubtful] = begins_here = wall.min() == wall[doubtful].min()
            log.warning(
                "%s: the clocks show %s twice but the file has it once. It is read as the %s.",
                file.file,
                file.texts[int(doubtful.argmax())],
                "second" if begins_here else "first",
            )
    return np.where(second, late, early)
