"""From stamps as written to the starts of their intervals in UTC.

The order of day and month, the length of a numbered period and the side that stamps mark are
settled once for all files, since one day's file seldom shows them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np

from mixcast.errors import InputError
from mixcast.sources.tables.clocks import (
    NO_TIME,
    PLAIN_MARKS,
    Written,
    clock_instants,
    numbered_instants,
)
from mixcast.sources.tables.dates import DAY, HOUR, ORDERS
from mixcast.sources.tables.headings import LOCAL_ZONE, side_named, words, zone_named
from mixcast.sources.tables.options import Options, choices


@dataclass(frozen=True)
class Placed:
    starts: list[np.ndarray]  # seconds since 1970 for each file's rows, NO_TIME for those to drop
    description: str
    zones: frozenset[str | None] = frozenset()  # of bare stamps; None where UTC was assumed


def place(files: Sequence[Written], options: Options, known_step: int | None = None) -> Placed:
    """`known_step` serves when the files hold too few stamps to show their own."""
    order = _date_order(files, options.date_order)
    if _are_dates(files, order):
        starts = [each.days[:, order].astype(np.int64) * DAY for each in files]
        if options.stamps == "end":
            starts = _to_starts(files, starts, ["end"] * len(files), known_step)
        return Placed(starts, "stamps are dates")

    first, length = _numbering(files, options)
    sides = [_side(each, order, first, options) for each in files]
    instants = [
        _instants(each, order, side, first, length, options)
        for each, side in zip(files, sides, strict=True)
    ]
    marked = " and ".join(sorted({f"{side}s" for side in sides}))
    zones = " and ".join(sorted({_zone_description(each, options) for each in files}))
    # A numbered hour or period is placed by its start already.
    sides = ["start" if f.is_numbered else side for f, side in zip(files, sides, strict=True)]
    starts = _to_starts(files, instants, sides, known_step)
    if any((each.days[:, 0] != each.days[:, 1]).any() for each in files):
        zones += f", in {ORDERS[order]} order"
    bare = [f for f in files if np.isnan(f.clock[2]).any() and f.fixed_offset is None]
    return Placed(
        starts,
        f"stamps mark the {marked} of intervals, {zones}",
        frozenset(_local_zone(each, options) for each in bare),
    )


def usual_step(seconds: np.ndarray) -> int | None:
    steps, counts = np.unique(np.diff(np.unique(seconds[seconds != NO_TIME])), return_counts=True)
    return int(steps[counts.argmax()]) if len(steps) else None


def _date_order(files: Sequence[Written], given: str | None) -> int:
    possible = [ORDERS.index(given)] if given else [0, 1, 2]
    for each in files:
        fits = [order for order in possible if not np.isnan(each.days[:, order]).any()]
        if not fits:
            each.refuse(
                np.isnan(each.days[:, possible[0]]),
                f"is no date in the order {ORDERS[possible[0]]}, "
                + ("which --date-order names." if given else "which other dates have.")
                + " Write all dates in one order, and name it with --date-order.",
            )
        possible = fits
    flags = choices("--date-order", (ORDERS[order] for order in possible))
    for each in files:
        each.refuse(
            np.ptp(each.days[:, possible], axis=1) > 0,
            f"could have its day, month and year in more than one order. Add {flags}.",
        )
        _refuse_half_converted(each, possible[0])
    return possible[0]


def _refuse_half_converted(file: Written, order: int) -> None:
    """A spreadsheet set to the other order swaps the dates that it can, and leaves the rest."""
    is_left = np.isnan(file.days[:, :2]).any(axis=1)
    is_converted = np.ptp(file.days, axis=1) == 0
    if is_left.any() and (is_left | is_converted).all():
        dates = file.days[:, order].astype("M8[D]")
        swappable = dates - dates.astype("M8[M]") < np.timedelta64(12, "D")
        file.refuse(
            is_converted
            & swappable[is_converted].all()
            & (np.abs(np.diff(file.days[:, order])).max(initial=0) > 14),
            f"is written unlike {file.texts[int(is_left.argmax())]!r}, as when a spreadsheet has "
            "swapped day and month where it could. Use the file as it was published.",
        )


def _are_dates(files: Sequence[Written], order: int) -> bool:
    """Days, months and years belong to no zone. One midnight alone may be an hour, though."""
    seconds, numbers, _ = np.concatenate([each.clock for each in files], axis=1)
    if (seconds > 0).any() or not np.isnan(numbers).all():
        return False
    days = np.concatenate([each.days[:, order] for each in files])
    return bool(np.isnan(seconds).all() or np.ptp(days) > 0)


def _numbering(files: Sequence[Written], options: Options) -> tuple[int, int]:
    """The number of a day's first hour or period, and the length of each in seconds."""
    numbered = [each for each in files if each.is_numbered]
    if not numbered:
        return 0, HOUR
    numbers = np.concatenate([each.clock[1] for each in numbered])
    low, high, file = int(np.nanmin(numbers)), int(np.nanmax(numbers)), numbered[0]
    heading = file.headings[-1]
    lengths = [
        DAY // count
        for count in (24, 48, 96, 288)
        if high - low + 1 in (count, count * 23 // 24, count * 25 // 24)
    ]
    if file.counts_periods and words(heading) in ("settlement period", "sp") and high <= 50:
        return 1, HOUR // 2
    if not lengths and (file.counts_periods or high > 25):
        raise InputError(
            f"{file.file}: {heading!r} runs from {low} to {high}, which does not show how many "
            "periods make a day. Give at least one whole day, or a column of times."
        )
    length = lengths[0] if lengths else HOUR
    side = options.stamps or side_named(heading)
    if side is None and low > 1 and high < 24:
        raise InputError(
            f"{file.file}: the hours run from {low} to {high}, so a day's first could be 0 or 1. "
            "Add --stamps start for 0 or --stamps end for 1."
        )
    if file.counts_periods or length != HOUR:
        return min(low, 1), length
    return int(side == "end" if side else low > 0), length


def _side(file: Written, order: int, first: int, options: Options) -> str:
    if file.is_numbered:
        return "end" if first else "start"
    if file.stamps[0].clock.opens_range:
        return "start"
    if side := options.stamps or side_named(file.headings[-1]):
        return side
    if (file.clock[0] == DAY).any():
        return "end"
    if file.twin and None not in (file.twin[1].days[order], file.twin[1].clock.seconds):
        one = np.zeros(1, int)
        row = replace(file, stamps=file.stamps[:1], repeats=one, blank=one == 0)
        twin = replace(row, headings=file.twin[:1], stamps=file.twin[1:])
        here, there = (_instants(each, order, "end", 0, HOUR, options) for each in (row, twin))
        if here[0] == there[0]:
            return "end"
        if options.timezone is None and twin.fixed_offset != row.fixed_offset:
            file.refuse(one == 0, "is in local time. Add --timezone, as in --timezone Europe/Oslo.")
    return "start"


def _zone_description(file: Written, options: Options) -> str:
    if not np.isnan(file.clock[2]).any():
        return "with their own offsets"
    if (offset := file.fixed_offset) is not None:
        return f"in UTC{f'{offset / HOUR:+g}' if offset else ''} as the column's name says"
    zone = _local_zone(file, options)
    return f"in {zone}" if zone else "in UTC since --timezone is not set"


def _local_zone(file: Written, options: Options) -> str | None:
    """--timezone, unless the column is named for a zone whose winter time differs from it."""
    named = next(filter(None, map(zone_named, file.headings)), None)
    if named and options.timezone:
        winter = datetime(2020, 1, 1)
        if ZoneInfo(named).utcoffset(winter) == ZoneInfo(options.timezone).utcoffset(winter):
            return options.timezone
    return named or options.timezone


def _instants(
    file: Written, order: int, side: str, first: int, length: int, options: Options
) -> np.ndarray:
    seconds, numbers, offsets = file.clock
    file.refuse(np.isnan(numbers) == file.is_numbered, "is unlike the other times. Mend it.")
    midnight = file.days[:, order].astype(np.int64) * DAY
    within = (numbers - first) * length if file.is_numbered else np.nan_to_num(seconds)
    wall = midnight + within.astype(np.int64)
    if len(set(offsets[offsets < 0])) > 4:
        file.refuse(
            offsets < 0, "could end in an offset or a range. Write ranges as 01:00 - 02:00."
        )
    bare = np.isnan(offsets)
    stated = wall - np.nan_to_num(offsets).astype(np.int64)
    if not bare.any():
        return stated

    fixed = file.fixed_offset
    zone_name = _local_zone(file, options) if fixed is None else "UTC"
    if zone_name is None:
        named = any(LOCAL_ZONE.search(words(heading)) for heading in file.headings)
        tagged = np.array([s.clock.tag not in PLAIN_MARKS for s in file.stamps]) | (within > DAY)
        file.refuse(
            bare & ~file.blank & (named | tagged | (offsets != 0)[~bare].any()),
            "is in local time. Add --timezone, as in --timezone Europe/Oslo.",
        )
    zone = ZoneInfo(zone_name or "UTC")
    if file.is_numbered:
        local = numbered_instants(file, midnight, wall, length, zone)
    else:
        local = clock_instants(file, wall, bare, side, zone)
    return np.where(bare, np.where(local == NO_TIME, local, local - (fixed or 0)), stated)


def _to_starts(
    files: Sequence[Written], instants: list[np.ndarray], sides: list[str], known_step: int | None
) -> list[np.ndarray]:
    if "end" not in sides:
        return instants
    overall = usual_step(np.concatenate(instants)) or known_step
    starts = []
    for file, times, side in zip(files, instants, sides, strict=True):
        step = (usual_step(times) if len(times) >= 12 else None) or overall
        step = step or (HOUR if "hour" in words(file.headings[-1]) else None)
        if side == "start":
            starts.append(times)
        elif step is None or step >= 28 * DAY:
            raise InputError(
                f"{file.file}: the stamps mark the ends of intervals but show no fixed length for "
                "them. Give more rows, or add --stamps start to keep the stamps as they are."
            )
        else:
            short = -times % 300  # an end may be written as 00:59 or 00:59:59
            ends = times + short * (np.isin(short, (1, 60)) & (step % 300 == 0))
            starts.append(np.where(times == NO_TIME, times, ends - step))
    return starts
