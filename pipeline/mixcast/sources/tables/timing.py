"""Which columns hold the time."""

from collections.abc import Sequence

from mixcast.errors import InputError
from mixcast.sources.tables.cells import Sheet
from mixcast.sources.tables.columns import Column, is_time_of_day, position
from mixcast.sources.tables.dates import parse_clock, parse_stamp
from mixcast.sources.tables.headings import PUBLISHED, side_named, utc_offset_named, words
from mixcast.sources.tables.options import Options, choices, listing


def time_columns(
    sheet: Sheet, columns: list[Column], options: Options, hourly: bool
) -> dict[str, Column]:
    """By the part that each holds: stamp, year, month, day, hour, minute, period, tag or offset."""
    given = [columns[position(sheet, name, "--time-column")] for name in options.time_column]
    found: dict[str | None, list[Column]] = {}
    for column in given or columns:
        found.setdefault(column.part, []).append(column)
    unnamed = found.get(None, []) if given else []
    parts = ("stamp",) if len(given) < 3 or "stamp" in found else ("year", "month", "day")
    for part in (*parts, "hour", "minute"):
        if unnamed and part not in found:
            found[part] = [unnamed.pop(0)]

    if stamps := found.get("stamp") or found.get("epoch"):
        time = {"stamp": _best(sheet, stamps)}
        is_whole = time["stamp"].has_clock or "stamp" not in found
        wanted: tuple[str, ...] = () if is_whole else ("hour", "minute", "period")
    elif "year" in found or (hourly and title_date(sheet)):
        time, wanted = {}, ("year", "month", "day", "hour", "minute", "period")
    else:
        raise InputError(
            f"{sheet.name}: none of the columns {listing(sheet.header.names)} holds dates like "
            "2024-01-31 13:00. Name the column with --time-column, and repeat that for a date and "
            "an hour, or for a year, a month, a day and an hour. If a spreadsheet shows "
            "numbers such as 45322 there, format them as dates."
        )
    time |= {part: _best(sheet, found[part]) for part in wanted if part in found}
    if all(utc_offset_named(column.name) is None for column in time.values()):
        zone = next((column for column in columns if column.part in ("tag", "offset")), None)
        time |= {str(zone.part): zone} if zone else {}
    return time


def hour_columns(names: Sequence[str]) -> list[int]:
    """The columns of a table with a row a day, if their headings number a whole day's parts."""
    if len(names) > 320 or names[:2] == ("1", "2"):
        return []
    clocks = {at: clock for at, name in enumerate(names) if (clock := parse_clock(name))}
    numbers = {clock.number for clock in clocks.values()}
    whole = [
        {*range(first, first + size)} for first in (0, 1) for size in (24, 25, 48, 50, 96, 100)
    ]
    timed = [at for at in clocks if is_time_of_day(names[at])]
    if len(clocks) < 46 and any(names[at].lower().startswith(("p", "sp")) for at in clocks):
        return []  # P1 to P24 are more likely plants than periods
    if len(clocks) == 23 and not any(names[at].isdigit() for at in clocks):  # the short day
        whole += [{*range(1, 25)} - {skipped} for skipped in (2, 3, 24)]
    return timed if len(timed) >= 23 else list(clocks) if numbers in whole else []


def title_date(sheet: Sheet) -> str | None:
    """The day of a table that gives it only above the header."""
    dates = {cell for cell in sheet.header.titles if parse_stamp(cell)}
    return dates.pop() if len(dates) == 1 else None


def _best(sheet: Sheet, candidates: list[Column]) -> Column:
    """Of several columns of times: one that needs no zone, and a start rather than an end."""

    def merit(column: Column) -> tuple[bool, ...]:
        stamps = filter(None, map(parse_stamp, column.sample))
        has_offset = any(stamp.clock.offset is not None for stamp in stamps)
        return (
            not PUBLISHED.search(words(column.name)),
            column.has_clock,
            has_offset or utc_offset_named(column.name) is not None,
            side_named(column.name) == "start",
            side_named(column.name) != "end",
        )

    top = max(map(merit, candidates))
    best = [column for column in candidates if merit(column) == top]
    if any(column.sample != best[0].sample for column in best):
        names = [column.name for column in best]
        if len({*names} - {""}) < len(names):
            names = [str(column.at + 1) for column in best]
        flags = choices("--time-column", names)
        raise InputError(f"{sheet.name}: several columns hold times. Add {flags}.")
    return best[0]
