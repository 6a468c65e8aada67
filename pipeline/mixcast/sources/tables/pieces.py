"""One sheet as a block of values, with its stamps parsed but not yet placed in time."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mixcast.errors import InputError
from mixcast.sources.tables.cells import Columns, Sheet, as_text
from mixcast.sources.tables.clocks import Written
from mixcast.sources.tables.columns import distinct_rows
from mixcast.sources.tables.dates import (
    HOUR,
    Clock,
    Stamp,
    day_number,
    parse_clock,
    parse_epoch,
    parse_stamp,
)
from mixcast.sources.tables.header import kind_of
from mixcast.sources.tables.layout import Layout
from mixcast.sources.tables.numbers import parse_numbers, tidy, whole_number
from mixcast.sources.tables.options import Options
from mixcast.sources.tables.timing import title_date

_SUMMARY = re.compile(
    r"(grand |sub)?(totals?|sum|summe|gesamt|average|avg|mean|min(imum)?|max(imum)?)\b", re.I
)
MAX_SPARSE_CELLS = 2**27


@dataclass(frozen=True)
class Piece:
    layout: Layout
    written: Written
    labels: tuple[str, ...]
    variables: tuple[str, ...]
    values: np.ndarray  # (stamp, label, variable)


def read_piece(sheet: Sheet, layout: Layout, columns: Columns, options: Options) -> Piece:
    names = sheet.header.names
    if layout.measure is not None:
        chosen = pc.equal(columns[layout.measure], options.variable[0])
        columns = {at: columns[at].filter(chosen) for at in layout.needed}
    stamp_codes, texts, stamps, columns = _stamped_rows(sheet, layout, columns)
    values = _values(sheet, layout, columns, options, stamp_codes, texts)

    variables = tuple(options.variable) or ("value",)
    if not (options.variable or layout.wide or layout.hourly):
        variables = (names[layout.values[0]],)
    if layout.labels:
        label_codes, parts = distinct_rows([columns[at] for at in layout.labels])
        recode, labels = _labels(tuple(map("/".join, zip(*parts, strict=True))))
        label_codes = recode[label_codes]
    else:
        label_codes = np.zeros(len(values), np.int64)
        labels = variables if len(variables) == 1 else ("all",)
    block, sources, repeats = _scatter(sheet, stamp_codes, label_codes, values, len(labels))
    texts, stamps = [texts[at] for at in sources], [stamps[at] for at in sources]
    if layout.labels:
        block, labels = _checked_labels(sheet, block, labels)

    headings = [names[at] for part, at in layout.time.items() if part != "tag"]
    if layout.hourly:
        hours = [names[at] for at in layout.values]
        clocks = [parse_clock(hour) or Clock() for hour in hours]
        texts = [f"{text} {hour}" for text in texts for hour in hours]
        stamps = [Stamp(stamp.days, clock) for stamp in stamps for clock in clocks]
        block = block.transpose(0, 2, 1).reshape(len(stamps), len(labels), 1)
        repeats = np.repeat(repeats, len(hours))
        headings.append(hours[0])
    elif layout.wide:
        outputs = [names[at] for at in layout.values]
        labels = tuple(f"{a}/{b}" if layout.labels else b for a in labels for b in outputs)
        block = block.reshape(len(block), len(labels), 1)

    twin = None
    if layout.end_column is not None:
        end = parse_stamp(as_text(columns[layout.end_column][:1])[0].as_py() or "")
        twin = (names[layout.end_column], end) if end else None
    written = Written(
        file=sheet.name,
        headings=tuple(headings),
        texts=texts,
        stamps=stamps,
        repeats=repeats,
        blank=np.isnan(block).all(axis=(1, 2)),
        counts_periods="period" in layout.time and "hour" not in layout.time,
        twin=twin,
    )
    return Piece(layout, written, labels, variables, block)


def _stamped_rows(
    sheet: Sheet, layout: Layout, columns: Columns
) -> tuple[np.ndarray, list[str], list[Stamp], Columns]:
    """Parses each distinct stamp once, and drops the notes, totals and repeated headers."""
    parts = {part: columns[at] for part, at in layout.time.items()}
    if not {"stamp", "year"} & parts.keys():
        rows = len(columns[layout.values[0]])
        parts["stamp"] = pa.chunked_array([pa.repeat(title_date(sheet) or "", rows)])
    codes, cells = distinct_rows(list(parts.values()))
    texts = [" ".join(each).strip() for each in zip(*cells, strict=True)]
    for part, written in zip(parts, cells, strict=True):
        if part == "hour" and any(len(cell) == 4 and cell.isdigit() for cell in written):
            written[:] = (
                cell.zfill(4) if cell.isdigit() else cell for cell in written
            )  # 30 is 00:30
    if list(parts) == ["stamp"]:
        stamps = [parse_stamp(text) or parse_epoch(text) for text in texts]
    else:
        quarters = _parts_of_an_hour(sheet, dict(zip(parts, cells, strict=True)))
        stamps = [
            _combined(dict(zip(parts, each, strict=True)), quarters)
            for each in zip(*cells, strict=True)
        ]
    good = np.array([stamp is not None for stamp in stamps], bool)
    if not good.all():
        for row in np.flatnonzero(~good[codes]):
            _check_is_no_record(sheet, layout, columns, int(row), texts[codes[row]])
        kept = good[codes]
        columns = {at: columns[at].filter(kept) for at in layout.needed}
        codes = (np.cumsum(good) - 1)[codes[kept]]
    if not good.any():
        raise InputError(f"{sheet.name}: no row has a time and values. Export or fetch it again.")
    texts = [text for text, stamp in zip(texts, stamps, strict=True) if stamp]
    return codes, texts, [stamp for stamp in stamps if stamp], columns


def _parts_of_an_hour(sheet: Sheet, cells: dict[str, list[str]]) -> int:
    """How many intervals make an hour, where one column numbers hours and another their parts."""
    if not {"hour", "period"} <= cells.keys():
        return 1
    most = max((int(cell) for cell in cells["period"] if cell.strip().isdecimal()), default=0)
    if most not in (0, 4, 12):
        raise InputError(
            f"{sheet.name}: it has hours and also intervals numbered up to {most}. Name the "
            "date and just one of the two, each with --time-column."
        )
    return most or 1


def _combined(cell: dict[str, str], parts_of_an_hour: int) -> Stamp | None:
    """One stamp from the columns that hold its parts."""
    cell = {part: whole_number(text.strip()) for part, text in cell.items()}
    if "stamp" in cell:
        stamp = parse_stamp(cell["stamp"]) or parse_epoch(cell["stamp"])
    else:
        day = day_number(cell["year"], cell.get("month", "1"), cell.get("day", "1"))
        stamp = None if day is None else Stamp((day,) * 3, Clock())
    within = cell.get("hour", cell.get("period"))
    clock = stamp and (stamp.clock if within is None else parse_clock(within))
    if stamp is None or clock is None:
        return None
    if (hour := clock.number) is not None and ("minute" in cell or parts_of_an_hour > 1):
        if not (part := cell.get("minute", cell.get("period", ""))).isdecimal():
            return None
        if "minute" in cell:
            clock = Clock(hour * HOUR + int(part) * 60)
        else:
            start = (hour - 1) * HOUR + (int(part) - 1) * HOUR // parts_of_an_hour
            clock = Clock(start, opens_range=True)
    return Stamp(stamp.days, clock._replace(tag=cell.get("tag", "").lower() or clock.tag))


def _check_is_no_record(
    sheet: Sheet, layout: Layout, columns: Columns, row: int, text: str
) -> None:
    cells = {at: tidy(str(columns[at][row].as_py() or "")) for at in layout.needed}
    if any(_SUMMARY.match(cell) for cell in cells.values()):
        return
    for at in layout.values:
        if kind_of(cells[at]) == "number" and cells[at] != sheet.header.names[at]:
            fault = f"{text!r} is not a date and time" if text else "the time is blank"
            if re.fullmatch(r"[2-6]\d{4}([., ].*)?", text):
                fault += " (in a spreadsheet, format the column as dates)"
            raise InputError(
                f"{sheet.name}, row {row + 1} of the data: {fault}. Write it like "
                "2024-01-31 13:00, remove the row, or name another column with --time-column."
            )


def _values(
    sheet: Sheet,
    layout: Layout,
    columns: Columns,
    options: Options,
    codes: np.ndarray,
    texts: list[str],
) -> np.ndarray:
    """All text columns are parsed as one, so that they agree on the decimal mark."""
    values = np.empty((len(layout.values), len(codes)))
    groups: dict[pa.DataType, list[int]] = {}
    for index, at in enumerate(layout.values):
        groups.setdefault(columns[at].type, []).append(index)
    for kind, group in groups.items():

        def locate(cell: int, group: list[int] = group) -> str:
            column, row = divmod(cell, len(codes))
            name = sheet.header.names[layout.values[group[column]]]
            return f"{sheet.name}, column {name!r} at {texts[codes[row]]}"

        chunks = [chunk for index in group for chunk in columns[layout.values[index]].chunks]
        numbers = parse_numbers(
            pa.chunked_array(chunks, kind), locate, options.decimal, sheet.usual_decimal
        )
        values[group] = numbers.reshape(len(group), -1)
    return values.T


@lru_cache(4)
def _labels(raw: tuple[str, ...]) -> tuple[np.ndarray, tuple[str, ...]]:
    """Cached, so that the files of a folder share one tuple of labels."""
    tidied = [tidy(label) for label in raw]
    if all(label.endswith(".0") for label in tidied if label):  # ids that passed through floats
        tidied = [whole_number(label) for label in tidied]
    codes, labels = pd.factorize(np.array(tidied, object))
    return codes, tuple(labels)


def _scatter(
    sheet: Sheet, stamps: np.ndarray, labels: np.ndarray, values: np.ndarray, width: int
) -> tuple[np.ndarray, Sequence[int], np.ndarray]:
    """Rows into a (stamp, label) block. A pair that comes again opens a new row of the block.

    Also gives, for each row of the block, its stamp and how often that stamp came before.
    """
    count = int(stamps.max()) + 1
    sources, repeats = np.arange(count), np.zeros(count, np.int64)
    _check_size(sheet, count, width, len(values))
    cells = stamps.astype(np.int64) * width + labels
    seen = np.zeros(count * width, bool)
    seen[cells] = True
    if np.count_nonzero(seen) < len(cells):
        earlier = pd.Series(cells).groupby(cells).cumcount().to_numpy()
        rows, pairs = pd.factorize(earlier * count + stamps)
        repeats, sources = np.divmod(pairs, count)
        _check_size(sheet, len(pairs), width, len(values))
        cells = rows * width + labels
    block = np.full((len(sources) * width, values.shape[1]), np.nan)
    block[cells] = values
    return block.reshape(len(sources), width, -1), sources.tolist(), repeats


def _check_size(sheet: Sheet, times: int, outputs: int, rows: int) -> None:
    if times * outputs > max(MAX_SPARSE_CELLS, 20 * rows):
        raise InputError(
            f"{sheet.name}: {rows:,} rows spread over {times:,} times and {outputs:,} outputs "
            "leave nearly every cell empty. Check --time-column and --output-column."
        )


def _checked_labels(
    sheet: Sheet, block: np.ndarray, labels: tuple[str, ...]
) -> tuple[np.ndarray, tuple[str, ...]]:
    """Refuses a blank label, and two spellings that take turns as if they were one output."""
    for a, b in _lookalikes(labels):
        if not np.isfinite(block[:, a] + block[:, b]).any():
            raise InputError(
                f"{sheet.name}: {labels[a]!r} and {labels[b]!r} look like one output spelled in "
                "two ways. Spell it one way, or give the two clearly different names."
            )
    if "" not in labels:
        return block, labels
    blank = labels.index("")
    if np.isfinite(block[:, blank]).any():
        raise InputError(
            f"{sheet.name}: a row has a value but its output's label is blank. Fill it in, or "
            "name another column with --output-column."
        )
    return np.delete(block, blank, axis=1), labels[:blank] + labels[blank + 1 :]


@lru_cache(4)
def _lookalikes(labels: tuple[str, ...]) -> list[tuple[int, int]]:
    first: dict[str, int] = {}
    keys = (unicodedata.normalize("NFKC", label).casefold().rstrip(".") for label in labels)
    return [(first[key], at) for at, key in enumerate(keys) if first.setdefault(key, at) != at]
