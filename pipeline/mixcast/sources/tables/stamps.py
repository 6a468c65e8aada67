"""The stamp of each row, from the columns that hold its parts. Rows without one are dropped."""

import re
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mixcast.errors import InputError
from mixcast.sources.tables.cells import Columns, Sheet, as_text
from mixcast.sources.tables.columns import distinct_rows
from mixcast.sources.tables.dates import (
    DAY,
    HOUR,
    Clock,
    Stamp,
    day_number,
    parse_clock,
    parse_epoch,
    parse_stamp,
)
from mixcast.sources.tables.header import kind_of
from mixcast.sources.tables.headings import side_named, words
from mixcast.sources.tables.layout import Layout
from mixcast.sources.tables.numbers import tidy, whole_number
from mixcast.sources.tables.options import Options
from mixcast.sources.tables.timing import title_date

_SUMMARY = re.compile(
    r"\b(grand |sub)?(totals?|sum|summe|gesamt|average|avg|mean|min(imum)?|max(imum)?)\b", re.I
)
_Within = Callable[[int, int], Clock]  # from an hour's number and that of a minute or interval


def stamped_rows(
    sheet: Sheet, layout: Layout, columns: Columns, options: Options
) -> tuple[np.ndarray, list[str], list[Stamp], Columns]:
    """Each row's code, the text and stamp of each code, and the columns without other rows."""
    parts = {part: columns[at] for part, at in layout.time.items()}
    if not {"stamp", "year"} & parts.keys():
        rows = len(columns[layout.values[0]])
        parts["stamp"] = pa.chunked_array([pa.repeat(title_date(sheet) or "", rows)])
    elif "stamp" in parts and {"hour", "period"} & parts.keys():
        dates = as_text(parts["stamp"])  # which may stand only in each day's first row
        parts["stamp"] = pc.fill_null_forward(pc.if_else(pc.equal(dates, ""), None, dates))
    codes, distinct = distinct_rows(list(parts.values()))
    texts = [" ".join(each).strip() for each in zip(*distinct, strict=True)]
    if list(parts) == ["stamp"]:
        stamps = [parse_stamp(text) or parse_epoch(text) for text in texts]
    else:
        cells = {
            part: [whole_number(cell.strip()) for cell in written]
            for part, written in zip(parts, distinct, strict=True)
        }
        if any(len(cell) == 4 and cell.isdigit() for cell in cells.get("hour", ())):
            cells["hour"] = [c.zfill(4) if c.isdigit() else c for c in cells["hour"]]  # 30 is 00:30
        within = _within_hours(sheet, layout, cells)
        stamps = [
            _combined(dict(zip(cells, each, strict=True)), within, options)
            for each in zip(*cells.values(), strict=True)
        ]
    good = np.array([stamp is not None for stamp in stamps], bool)
    if not good.all():
        kept = good[codes]
        for row in np.flatnonzero(~kept):
            _check_is_no_record(sheet, layout, columns, int(row))
        columns = {at: columns[at].filter(kept) for at in layout.needed}
        codes = (np.cumsum(good) - 1)[codes[kept]]
    if not good.any():
        raise InputError(f"{sheet.name}: no row has a time and values. Export or fetch it again.")
    texts = [text for text, stamp in zip(texts, stamps, strict=True) if stamp]
    return codes, texts, [stamp for stamp in stamps if stamp], columns


def with_closing_midnights(stamps: list[Stamp]) -> list[Stamp]:
    """Where 00:00 always comes a step after its own date's last time, it stands for 24:00."""
    midnights = [at for at, stamp in enumerate(stamps) if stamp.clock.seconds == 0]
    for at in midnights:
        run = [s.clock.seconds for s in stamps[max(at - 2, 0) : at] if s.days == stamps[at].days]
        if len(run) < 2 or None in run or 2 * (run[1] or 0) - (run[0] or 0) != DAY:
            return stamps
    closed = list(stamps)
    for at in midnights:
        closed[at] = Stamp(stamps[at].days, stamps[at].clock._replace(seconds=DAY))
    return closed


def _within_hours(sheet: Sheet, layout: Layout, cells: dict[str, list[str]]) -> _Within | None:
    """How to read a column that numbers the minutes or intervals of each hour, if there is one."""
    part = "minute" if "minute" in cells else "period"
    if not {"hour", part} <= cells.keys():
        return None
    hours, numbers = ({int(c) for c in cells[key] if c.isdecimal()} for key in ("hour", part))
    hour_name, name = (sheet.header.names[layout.time[key]] for key in ("hour", part))
    first, last = min(numbers, default=0), max(numbers, default=0)
    if part == "period":
        if not last:
            return None
        # Texas publishes a file for each quarter of an hour, under this name.
        last = max(last, 4) if words(name) == "delivery interval" else last
        if last in (4, 12):
            return lambda h, n: Clock((h - 1) * HOUR + (n - 1) * HOUR // last, opens_range=True)
    elif side_named(hour_name) != "end" and (24 not in hours or 0 in hours or not last):
        return lambda h, n: Clock(h * HOUR + n * 60)
    elif first == 0 or last == 60:  # hours count from 1, and minutes mark starts or ends
        return lambda h, n: Clock((h - 1) * HOUR + (n - first) * 60, opens_range=True)
    raise InputError(
        f"{sheet.name}: beside the hours, {name!r} runs from {first} to {last}, which is not a "
        "whole hour. Name the date and just one of the two, each with --time-column."
    )


def _combined(cell: dict[str, str], within: _Within | None, options: Options) -> Stamp | None:
    if "stamp" in cell:
        stamp = parse_stamp(cell["stamp"]) or parse_epoch(cell["stamp"])
    else:
        day = day_number(cell["year"], cell.get("month", "1"), cell.get("day", "1"))
        stamp = None if day is None else Stamp((day,) * 3, Clock())
    hour = cell.get("hour", cell.get("period"))
    clock = stamp and (stamp.clock if hour is None else parse_clock(hour))
    if stamp is None or clock is None:
        return None
    if within and clock.number is not None:
        if not (part := cell.get("minute", cell.get("period", ""))).isdecimal():
            return None
        clock = within(clock.number, int(part))._replace(tag=clock.tag)
    if clock.offset is None and stamp.clock.offset and not options.timezone:
        clock = clock._replace(offset=stamp.clock.offset)  # of the date's midnight
    zone = cell.get("tag", "").lower() or re.sub(r"^(?=\d)", "+", cell.get("offset", ""))
    offset = (parse_clock(f"00:00:00 {zone}") or Clock()).offset
    if clock.offset is None and offset is not None and abs(offset) <= 14 * HOUR:
        return Stamp(stamp.days, clock._replace(offset=offset))
    return Stamp(stamp.days, clock._replace(tag=zone or clock.tag))


def _check_is_no_record(sheet: Sheet, layout: Layout, columns: Columns, row: int) -> None:
    """Notes, totals and the header over again may be passed over, but nothing else."""
    names, where = sheet.header.names, f"{sheet.name}, row {row + 1} of the data"
    cells = {at: tidy(as_text(columns[at][row : row + 1])[0].as_py()) for at in layout.needed}
    text = " ".join(cells[at] for at in layout.time.values()).strip()
    others = [cell for at, cell in cells.items() if cell and not names[at].startswith(cell)]
    is_header = any(cells[at] and cells[at] == names[at] for at in layout.time.values())
    if others and (is_header or any(kind_of(c) == "text" and c in names for c in others[1:])):
        raise InputError(
            f"{where}: another header begins here, with other columns. Save each table as a file "
            "of its own."
        )
    if _SUMMARY.search(text if re.search(r"\d", text) else " ".join(cells.values())):
        return
    if any(kind_of(cells[at]) == "number" and cells[at] != names[at] for at in layout.values):
        fault = f"{text!r} is not a date and time" if text else "the time is blank"
        if re.fullmatch(r"[2-6]\d{4}([., ].*)?", text):
            fault += " (in a spreadsheet, format the column as dates)"
        raise InputError(
            f"{where}: {fault}. Write it like 2024-01-31 13:00, remove the row, or name another "
            "column with --time-column."
        )
