"""Which columns hold the outputs' labels, and which the values."""

import shlex
from dataclasses import dataclass

import pyarrow.compute as pc

from mixcast.errors import InputError
from mixcast.sources.tables.cells import Columns, Sheet
from mixcast.sources.tables.columns import Column, distinct_rows, key, position
from mixcast.sources.tables.headings import CALENDAR, IDENTIFIER, LABEL, side_named, words
from mixcast.sources.tables.options import Options, choices, listing
from mixcast.sources.tables.timing import hour_columns, time_columns

# Repeated hours add a few rows to a table's times. A column of labels adds many more.
_SPLITS = 1.3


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
    notes: int | None  # a last column of free text, read only to see that its quotes close
    label_names: tuple[str, ...]
    ignored: tuple[str, ...]
    label_choices: tuple[str, ...]

    @property
    def needed(self) -> list[int]:
        others = {self.end_column, self.measure, self.notes}
        used = {*self.time.values(), *self.labels, *self.values, *others}
        return sorted(at for at in used if at is not None)


def find_layout(sheet: Sheet, cells: Columns, options: Options) -> Layout:
    names = sheet.header.names
    if not cells or not len(cells[0]):
        raise InputError(f"{sheet.name}: the table has no rows. Export or fetch it again.")
    columns = [Column.of(at, name, cells[at]) for at, name in enumerate(names)]
    hours = [columns[at] for at in hour_columns(names)]
    time = time_columns(sheet, columns, options, bool(hours))
    if {"hour", "period"} & time.keys() or any(each.has_clock for each in time.values()):
        hours = []
    taken = {*time.values(), *hours}
    free = [each for each in columns if each not in taken and not _is_calendar(each)]
    if not hours and not any(each.kind == "number" for each in free):  # values named "hours", say
        free = [each for each in columns if each not in taken]

    known = set(map(key, names)) if options.variable else set()
    is_named = len(options.variable) > 1 or any(key(name) in known for name in options.variable)
    labels = [columns[position(sheet, name, "--output-column")] for name in options.output_column]
    texts = [each for each in free if each.kind == "text" and each not in labels]
    measure = None if is_named else _measure(texts, options)
    ids = [each for each in free if _is_id(each) or (each.is_whole and _names_labels(each))]
    if not labels:
        candidates = [each for each in texts + ids if each is not measure]
        labels = _labels(sheet, list(time.values()), candidates, measure)
    numbers = [each for each in free if _holds_values(each, bool(labels)) and each not in labels]

    wide = False
    if hours:
        values = hours
    elif is_named:
        values = [columns[position(sheet, name, "--variable")] for name in options.variable]
    elif labels and (
        options.variable or len(numbers) == 1 or "y" in names or any(each.varies for each in labels)
    ):
        values = _value_columns(sheet, numbers, options, measure)
    else:
        values, wide = _named_apart(sheet, numbers), True

    ends = [each for each in columns if each.kind == "date" and side_named(each.name) == "end"]
    used = {*taken, *labels, *values, measure}
    return Layout(
        time={part: column.at for part, column in time.items()},
        labels=tuple(each.at for each in labels),
        values=tuple(each.at for each in values),
        wide=wide,
        hourly=bool(hours),
        end_column=ends[0].at if len(ends) == 1 and ends[0] not in taken and not hours else None,
        measure=measure.at if measure else None,
        notes=columns[-1].at if columns[-1].kind in ("text", "missing") else None,
        label_names=tuple(each.name for each in labels),
        ignored=tuple(each.name for each in columns if each.name and each not in used),
        label_choices=tuple(c.name for c in free if c.name and (c.is_whole or c.kind == "text")),
    )


def _is_calendar(column: Column) -> bool:
    is_count = column.is_whole or column.kind == "text"
    return bool(column.part) or (is_count and CALENDAR.fullmatch(words(column.name)) is not None)


def _names_labels(column: Column) -> bool:
    return LABEL.search(words(column.name)) is not None


def _is_id(column: Column) -> bool:
    return column.is_whole and IDENTIFIER.fullmatch(words(column.name)) is not None


def _holds_values(column: Column, is_long: bool) -> bool:
    if column.kind == "missing":
        return bool(column.name)
    if not (_is_id(column) or (column.is_whole and not column.name)):
        return column.kind == "number"
    # In a wide table ID may be Idaho, unless it counts the rows.
    counts = [float(cell) for cell in column.sample]
    return not is_long and counts != sorted(counts)


def _measure(texts: list[Column], options: Options) -> Column | None:
    """The column in which --variable names some of the rows."""
    holders = (
        c for name in options.variable for c in texts if pc.index(c.cells, name).as_py() >= 0
    )
    return next(holders, None)


def _labels(
    sheet: Sheet, time: list[Column], candidates: list[Column], measure: Column | None
) -> list[Column]:
    """The column that best tells apart the rows of one time, if the table is long."""
    keys = time + ([measure] if measure else [])

    def count(*more: Column) -> int:
        cells = [each.cells for each in (*keys, *more)]
        return int(distinct_rows(cells)[0].max()) + 1 if cells else 1

    def merit(column: Column) -> tuple[int, bool, bool]:
        return rows[column], _names_labels(column), column.kind == "text"

    if not candidates:
        return []
    times, rows = count(), {each: count(each) for each in candidates}
    splitting = [each for each in candidates if rows[each] > _SPLITS * times]
    alone = [
        c
        for c in candidates
        if _names_labels(c) and (c.kind == "text" or (_is_id(c) and not c.varies))
    ]
    if not (splitting or alone):
        return []
    best = max(splitting or alone, key=merit)
    if len(best.cells) > _SPLITS * rows[best]:
        for other in sorted(splitting, key=merit, reverse=True):
            if other is not best and count(best, other) > _SPLITS * rows[best]:
                both = " ".join(f"--output-column {shlex.quote(c.name)}" for c in (best, other))
                kinds = min(best, other, key=_names_labels).sample
                raise InputError(
                    f"{sheet.name}: it takes two columns to tell the rows of one time apart. Add "
                    f"{both}, or pick one kind of row with {choices('--variable', kinds, 3)}."
                )
    return [best]


def _value_columns(
    sheet: Sheet, numbers: list[Column], options: Options, measure: Column | None
) -> list[Column]:
    numbers = [each for each in numbers if each.kind == "number"] or numbers
    if options.variable and not measure and len(numbers) > 1:
        position(sheet, options.variable[0], "--variable", [each.name for each in numbers])
    usual = ("y", "value", "mw") if measure else ("y", "value")
    numbers = [each for each in numbers if words(each.name) in usual] or numbers
    if len(numbers) > 1 and (options.variable or not options.every_variable):
        flags = choices("--variable", (each.name for each in numbers))
        raise InputError(f"{sheet.name}: several columns hold values. Add {flags}.")
    return _named_apart(sheet, numbers)


def _named_apart(sheet: Sheet, values: list[Column]) -> list[Column]:
    if not values:
        raise InputError(
            f"{sheet.name}: none of the columns {listing(sheet.header.names)} holds values. "
            "Check the file, or name the column with --variable."
        )
    seen = {""}
    for column in values:
        if column.name in seen:
            fault = f"is a second one named {column.name!r}" if column.name else "has no name"
            raise InputError(f"{sheet.name}: column {column.at + 1} {fault}. Give it its own name.")
        seen.add(column.name)
    return values
