"""Which columns hold the time, the outputs' labels and the values."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mixcast.errors import InputError
from mixcast.sources.tables.cells import Columns, Sheet, as_text
from mixcast.sources.tables.dates import parse_clock, parse_stamp
from mixcast.sources.tables.header import kind_of, usual_kind
from mixcast.sources.tables.headings import (
    CALENDAR,
    IDENTIFIER,
    LABEL,
    PUBLISHED,
    part_named,
    side_named,
    utc_offset_named,
    words,
)
from mixcast.sources.tables.numbers import is_missing, whole_number
from mixcast.sources.tables.options import Options, choices, listing


@dataclass(frozen=True)
class Layout:
    """Columns by position. `values` are outputs if `wide`, hours if `hourly`, else variables."""

    time: dict[str, int]  # by part: stamp, year, month, day, hour, minute, period, tag...
    labels: tuple[int, ...]
    values: tuple[int, ...]
    wide: bool
    hourly: bool
    end_column: int | None  # another column of stamps, whose name says that they are ends
    measure: int | None  # a column that names each row's variable
    ignored: tuple[str, ...]
    label_choices: tuple[str, ...]

    @property
    def needed(self) -> list[int]:
        others = {self.end_column, self.measure}
        used = {*self.time.values(), *self.labels, *self.values, *others}
        return sorted(at for at in used if at is not None)


def find_layout(sheet: Sheet, columns: Columns, options: Options) -> Layout:
    names = sheet.header.names
    if not columns or not len(columns[0]):
        raise InputError(f"{sheet.name}: the table has no rows. Export or fetch it again.")
    samples = {at: _sample(column) for at, column in columns.items()}
    kinds = {at: _kind(names[at], columns[at], samples[at]) for at in columns}
    hours = _hour_columns(names)
    time = _time_columns(sheet, kinds, samples, options, bool(hours))
    if {"hour", "period"} & time.keys() or _has_clock(samples.get(time.get("stamp", -1), [])):
        hours = []

    taken = {*time.values(), *hours}
    free = [at for at in columns if at not in taken and not CALENDAR.fullmatch(words(names[at]))]
    if not any(kinds[at] == "number" for at in free) and not hours:  # values named "hours", say
        free = [at for at in columns if at not in taken]
    texts = [at for at in free if kinds[at] == "text"]
    ids = [at for at in free if kinds[at] == "number" and _is_identifier(names[at], samples[at])]
    if options.output_column:
        labels = [_position(sheet, name, "--output-column") for name in options.output_column]
    else:
        labels = _label_columns(names, columns, list(time.values()), texts, ids)
    skipped = {*ids, *labels}
    numbers = [at for at in free if kinds[at] in ("number", "missing") and at not in skipped]
    numbers = [at for at in numbers if names[at] or kinds[at] == "number"]

    known = {_key(name) for name in names} if options.variable else set()
    named = [name for name in options.variable if _key(name) in known]
    measure = None
    if len(options.variable) == 1 and not named:
        holds = (at for at in texts if pc.index(columns[at], options.variable[0]).as_py() >= 0)
        measure = next((at for at in holds if at not in labels), None)
    wide = False
    if hours:
        values = hours
    elif named or len(options.variable) > 1:
        values = [_position(sheet, name, "--variable") for name in options.variable]
    elif labels and (options.variable or len(numbers) == 1 or _varies(columns, labels)):
        if options.variable and measure is None and len(numbers) > 1:
            _position(sheet, options.variable[0], "--variable")
        values = [_value_column(sheet, [at for at in numbers if kinds[at] == "number"] or numbers)]
    else:
        values, wide = numbers, True
        _check_output_names(sheet, values)

    ends = [at for at in columns if kinds[at] == "date" and side_named(names[at]) == "end"]
    used = {*taken, *labels, *values, measure}
    return Layout(
        time,
        tuple(labels),
        tuple(values),
        wide,
        bool(hours),
        ends[0] if len(ends) == 1 and ends[0] not in taken and not hours else None,
        measure,
        tuple(name for at, name in enumerate(names) if name and at not in used),
        tuple(names[at] for at in texts + ids),
    )


def distinct_rows(columns: Sequence[pa.ChunkedArray]) -> tuple[np.ndarray, list[list[str]]]:
    """A code for each row, by first appearance, and each column's text for each code."""
    encoded = [pc.dictionary_encode(each, "encode").combine_chunks() for each in columns]
    indices = [each.indices.to_numpy() for each in encoded]
    texts = [as_text(each.dictionary).fill_null("") for each in encoded]
    if len(columns) == 1:
        return indices[0], [texts[0].to_pylist()]
    codes = np.zeros(len(columns[0]), np.int64)
    for index, text in zip(indices, texts, strict=True):
        codes, found = pd.factorize(codes * len(text) + index)
    example = np.empty(len(found), np.int64)
    example[codes] = np.arange(len(codes))
    return codes, [t.take(i[example]).to_pylist() for i, t in zip(indices, texts, strict=True)]


def _sample(column: pa.ChunkedArray) -> list[str]:
    """Some of the column's distinct cells, from all along it."""
    column = column.drop_null()
    if len(column) > 200:
        runs = (column[start : start + 25] for start in range(0, len(column), len(column) // 7 + 1))
        column = pa.chunked_array([chunk for run in runs for chunk in run.chunks])
    cells = as_text(column.unique()).to_pylist()
    cells = cells[:2] + cells[2 :: 1 + len(cells) // 10]
    return [cell.strip() for cell in cells if cell and not is_missing(cell)]


def _kind(name: str, column: pa.ChunkedArray, sample: list[str]) -> str:
    kind = usual_kind(sample)
    if kind == "date" and all(cell.isdigit() for cell in sample):
        return "date" if part_named(name) in ("stamp", "day") or not name else "number"
    if IDENTIFIER.fullmatch(words(name)) and any(kind_of(cell) == "text" for cell in sample):
        return "text"
    if kind == "text" and sum(map(_is_time_of_day, sample)) > len(sample) / 2:
        return "clock"
    if kind == "text" and any(kind_of(cell) == "number" for cell in sample):
        # Few distinct cells may hide that nearly all rows are numbers.
        return usual_kind(cell or "" for cell in column[:: max(1, len(column) // 50)].to_pylist())
    return kind


def _is_time_of_day(cell: str) -> bool:
    clock = parse_clock(cell)
    return bool(clock and clock.seconds is not None and (":" in cell or clock.opens_range))


def _has_clock(sample: list[str]) -> bool:
    return any(stamp.clock.seconds for stamp in map(parse_stamp, sample) if stamp)


def _hour_columns(names: Sequence[str]) -> list[int]:
    """The columns of a table with a row a day, if their headings number a whole day's parts."""
    if len(names) > 320 or names[:2] == ("1", "2"):
        return []
    clocks = {at: clock for at, name in enumerate(names) if (clock := parse_clock(name))}
    numbers = {clock.number for clock in clocks.values()}
    whole = [
        {*range(first, first + size)} for first in (0, 1) for size in (24, 25, 48, 50, 96, 100)
    ]
    timed = [at for at in clocks if _is_time_of_day(names[at])]
    if len(clocks) == 23 and not any(names[at].isdigit() for at in clocks):  # the short day
        whole += [{*range(1, 25)} - {skipped} for skipped in (2, 3, 24)]
    return timed if len(timed) >= 23 else list(clocks) if numbers in whole else []


def _time_columns(
    sheet: Sheet,
    kinds: dict[int, str],
    samples: dict[int, list[str]],
    options: Options,
    hourly: bool,
) -> dict[str, int]:
    names = sheet.header.names
    given = [_position(sheet, name, "--time-column") for name in options.time_column]
    found: dict[str, list[int]] = {}
    for at in given or kinds:
        part = {"date": "stamp", "clock": "hour"}.get(kinds[at]) or part_named(names[at])
        if part == "stamp" and kinds[at] != "date":  # "Time" may also hold 1 to 24
            is_hour = all(parse_clock(cell) and len(cell) < 5 for cell in samples[at])
            part = "hour" if is_hour else "epoch"
        if part and samples[at]:
            found.setdefault(part, []).append(at)
    unnamed = [at for at in given if not any(at in each for each in found.values())]
    parts = ("stamp", "hour") if len(given) < 3 or "stamp" in found else ("year", "month", "day")
    for part in (*parts, "hour", "minute"):
        if unnamed and part not in found:
            found[part] = [unnamed.pop(0)]

    if "stamp" not in found and "epoch" in found:
        found["stamp"] = found["epoch"]
    if "stamp" in found:
        time = {"stamp": _best(sheet, found["stamp"], samples)}
        whole = _has_clock(samples[time["stamp"]]) or found["stamp"] == found.get("epoch")
        wanted: tuple[str, ...] = () if whole else ("hour", "minute", "period")
    elif "year" in found or (hourly and title_date(sheet)):
        time, wanted = {}, ("year", "month", "day", "hour", "minute", "period")
    else:
        raise InputError(
            f"{sheet.name}: none of the columns {listing(names)} holds dates. Name the column of "
            "times with --time-column, repeated if the date and the hour are apart, and write "
            "dates like 2024-01-31 13:00."
        )
    time |= {part: _best(sheet, found[part], samples) for part in wanted if part in found}
    tags = [at for at, name in enumerate(names) if part_named(name) == "tag"]
    return time | ({"tag": tags[0]} if tags else {})


def title_date(sheet: Sheet) -> str | None:
    """The day of a table that gives it only above the header."""
    dates = {cell for cell in sheet.header.titles if parse_stamp(cell)}
    return dates.pop() if len(dates) == 1 else None


def _best(sheet: Sheet, candidates: list[int], samples: dict[int, list[str]]) -> int:
    """Of several columns of times: one that needs no zone, and a start rather than an end."""
    names = sheet.header.names

    def merit(at: int) -> tuple[bool, ...]:
        stamp = parse_stamp(samples[at][0]) if samples[at] else None
        has_offset = stamp is not None and stamp.clock.offset is not None
        return (
            not PUBLISHED.search(words(names[at])),
            _has_clock(samples[at]),
            has_offset or utc_offset_named(names[at]) is not None,
            side_named(names[at]) == "start",
            side_named(names[at]) != "end",
        )

    best = [at for at in candidates if merit(at) == max(map(merit, candidates))]
    if any(samples[at] != samples[best[0]] for at in best):
        flags = choices("--time-column", (names[at] for at in best))
        raise InputError(f"{sheet.name}: several columns hold times. Add {flags}.")
    return best[0]


def _is_identifier(name: str, sample: list[str]) -> bool:
    whole = all(whole_number(cell).isdecimal() for cell in sample)
    return whole and (not name or IDENTIFIER.fullmatch(words(name)) is not None)


def _label_columns(
    names: Sequence[str],
    columns: Columns,
    time: list[int],
    texts: list[int],
    ids: list[int],
) -> list[int]:
    """The column that best tells apart the rows of one time, if the table is long."""

    def count(*positions: int) -> int:
        keys = [columns[at] for at in positions]
        return int(distinct_rows(keys)[0].max()) + 1 if keys else 1

    def is_named(at: int) -> bool:
        return LABEL.search(words(names[at])) is not None

    if not texts + ids:
        return []
    times = count(*time)
    rows = {at: count(*time, at) for at in texts + ids if names[at] or at in texts}
    splitting = [at for at in rows if rows[at] > 1.3 * times]
    alone = [at for at in rows if is_named(at) and (at in texts or not _varies(columns, [at]))]
    best = sorted(splitting or alone, key=lambda at: (-rows[at], not is_named(at), at in ids))
    return best[:1]


def _varies(columns: Columns, labels: list[int]) -> bool:
    return any(len(columns[at].drop_null().unique()) > 1 for at in labels)


def _value_column(sheet: Sheet, numbers: list[int]) -> int:
    names = sheet.header.names
    plain = [at for at in numbers if words(names[at]) in ("y", "value")]
    if len(plain) == 1:
        return plain[0]
    _check_output_names(sheet, numbers[:1])
    if len(numbers) > 1:
        flags = choices("--variable", (names[at] for at in numbers))
        raise InputError(f"{sheet.name}: several columns hold values. Add {flags}.")
    return numbers[0]


def _check_output_names(sheet: Sheet, values: list[int]) -> None:
    if not values:
        raise InputError(
            f"{sheet.name}: none of the columns {listing(sheet.header.names)} holds values. "
            "Check the file, or name the column with --variable."
        )
    seen: set[str] = set()
    for at in values:
        name = sheet.header.names[at]
        if name in seen or not name:
            fault = f"is a second one named {name!r}" if name else "has values but no name"
            raise InputError(f"{sheet.name}: column {at + 1} {fault}. Give it a name of its own.")
        seen.add(name)


def _key(name: str) -> str:
    return "".join(unicodedata.normalize("NFKC", name).casefold().split())


def _position(sheet: Sheet, name: str, flag: str) -> int:
    """A column by its name, in any case if that is unambiguous, or by its number from 1."""
    names = sheet.header.names
    found = [at for at, each in enumerate(names) if each == name]
    found = found or [at for at, each in enumerate(names) if _key(each) == _key(name)]
    if len(found) == 1:
        return found[0]
    if name.isdecimal() and 0 < int(name) <= len(names):
        return int(name) - 1
    if found:
        flags = choices(flag, (str(at + 1) for at in found))
        raise InputError(f"{sheet.name}: several columns are named {name!r}. Use {flags}.")
    flags = choices(flag, get_close_matches(name, names) or filter(None, names))
    raise InputError(f"{sheet.name}: no column is named {name!r}. Use {flags}.")
