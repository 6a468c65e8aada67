"""One sheet as a block of values, with its stamps parsed but not yet placed in time."""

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
from mixcast.sources.tables.columns import distinct_rows, key
from mixcast.sources.tables.dates import Clock, Stamp, parse_clock, parse_stamp
from mixcast.sources.tables.layout import Layout
from mixcast.sources.tables.numbers import parse_numbers, tidy, whole_number
from mixcast.sources.tables.options import Options
from mixcast.sources.tables.stamps import stamped_rows, with_closing_midnights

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
    stamp_codes, texts, stamps, columns = stamped_rows(sheet, layout, columns, options)
    values = _values(sheet, layout, columns, options, stamp_codes, texts)

    variables = tuple(options.variable) or ("value",)
    if not (options.variable or layout.wide or layout.hourly):
        variables = tuple(names[at] for at in layout.values)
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

    headings = [names[at] for part, at in layout.time.items() if part not in ("tag", "offset")]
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
        stamps=with_closing_midnights(stamps),
        repeats=repeats,
        blank=np.isnan(block).all(axis=(1, 2)),
        counts_periods="period" in layout.time and "hour" not in layout.time,
        twin=twin,
    )
    return Piece(layout, written, labels, variables, block)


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
    keys = (key(label).rstrip(".") for label in labels)
    return [(first[each], at) for at, each in enumerate(keys) if first.setdefault(each, at) != at]
