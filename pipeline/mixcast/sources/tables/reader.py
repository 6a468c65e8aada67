"""Many sheets as one table on (time, output)."""

import logging
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import IO

import numpy as np
import pandas as pd
import xarray as xr

from mixcast.errors import InputError
from mixcast.sources.tables.cells import Dialects, Sheet, open_sheet
from mixcast.sources.tables.clocks import NO_TIME
from mixcast.sources.tables.dates import DAY
from mixcast.sources.tables.files import File, Paths, find_files
from mixcast.sources.tables.layout import Layout, find_layout
from mixcast.sources.tables.options import Options, choices, listing
from mixcast.sources.tables.pieces import Piece, read_piece
from mixcast.sources.tables.times import place, usual_step

log = logging.getLogger(__name__)
THREADS = min(4, os.cpu_count() or 1)


@dataclass(frozen=True)
class Part:
    """One file's values, a row for each of its sorted times."""

    file: str
    times: np.ndarray
    outputs: np.ndarray  # positions among the table's labels
    load: Callable[[], np.ndarray]


@dataclass(frozen=True)
class Table:
    times: np.ndarray  # seconds since 1970
    labels: list[str]
    variables: tuple[str, ...]
    parts: list[Part]
    description: str
    zones: frozenset[str | None]

    def block(self, times: np.ndarray, later_wins: bool = False) -> tuple[np.ndarray, int]:
        """The values on (time, output, variable), and how many of them a later file replaced."""
        block = np.full((len(times), len(self.labels), len(self.variables)), np.nan)
        filled, replaced = np.zeros(len(times), bool), 0
        for part in self.parts:
            if not len(times) or part.times[0] > times[-1] or part.times[-1] < times[0]:
                continue
            _, rows, own = np.intersect1d(times, part.times, True, return_indices=True)
            new, cells = part.load()[own], np.ix_(rows, part.outputs)
            if filled[rows].any():
                old = block[cells]
                differ = np.abs(old - new) > 0
                # Lone columns of one name that hardly ever agree are more likely two series.
                unrelated = len(self.labels) == 1 and differ.sum() > max(0.9 * differ.size, 8)
                if differ.any() and (unrelated or not later_wins):
                    row, column, _ = np.argwhere(differ)[0]
                    raise self._disagreement(part, times[rows[row]], part.outputs[column])
                replaced += int(differ.sum())
                new = np.where(np.isnan(new), old, new)
            block[cells], filled[rows] = new, True
        return block, replaced

    def _disagreement(self, part: Part, time: int, output: int) -> InputError:
        other = next(each for each in self.parts if time in each.times and output in each.outputs)
        return InputError(
            f"{other.file} and {part.file} give different values for {self.labels[output]!r} at "
            f"{shown(time)} UTC. Leave one out or, if the second corrects the first, ingest one "
            "after the other. If each is a series of its own, give their columns different names."
        )

    def announce(self, present: int) -> None:
        """Says what was understood, given the number of values that are not missing."""
        step = usual_step(self.times)
        count, every = len(self.times), ""
        if step:
            every = f", every {_duration(step)}"
            count = max(
                count, round((self.times[-1] - self.times[0]) / step) + 1 if step < 28 * DAY else 0
            )
        first, files = self.parts[0].file, len(self.parts)
        log.info(
            "Read %s: %s times from %s to %s UTC%s; outputs: %s; values: %s missing; %s",
            first if files == 1 else f"{first} and {files - 1:,} more",
            f"{len(self.times):,}",
            shown(self.times[0]),
            shown(self.times[-1]),
            every,
            f"{len(self.labels):,}",
            f"{count * len(self.labels) * len(self.variables) - present:,}",
            self.description,
        )

    def to_dataset(self) -> xr.Dataset:
        block, _ = self.block(self.times)
        self.announce(int(np.isfinite(block).sum()))
        dims = ("time", "output")
        return xr.Dataset(
            {
                f"{name}_" if name in dims else name: (dims, block[..., at], {"long_name": name})
                for at, name in enumerate(self.variables)
            },
            {"time": self.times.astype("datetime64[s]"), "output": np.array(self.labels, object)},
        )


class SheetReader:
    """Works out a layout once for each header, and then parses only the columns that it needs."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self.layouts: dict[tuple[str, ...], Layout] = {}

    def __call__(self, sheet: Sheet) -> Piece:
        names = sheet.header.names
        if layout := self.layouts.get(names) or self._previewed(sheet):
            self.layouts[names] = layout
            return read_piece(sheet, layout, sheet.load(layout.needed), self.options)
        columns = sheet.load(range(len(names)))
        layout = self.layouts.setdefault(names, find_layout(sheet, columns, self.options))
        return read_piece(sheet, layout, columns, self.options)

    def _previewed(self, sheet: Sheet) -> Layout | None:
        """A large file's layout, if its first rows show it to be long."""
        with suppress(InputError):
            layout = find_layout(sheet, sheet.preview(), self.options) if sheet.preview else None
            return layout if layout and layout.labels and not layout.wide else None
        return None


def read_pieces(paths: Paths, options: Options) -> Iterator[Piece]:
    """Reads a few files at a time, in threads: Arrow parses without the interpreter's lock."""
    reader, files = SheetReader(options), find_files(paths)
    known: Dialects = {}

    def read(file: File) -> Piece:
        return reader(open_sheet(file, options, known=known))

    if (first := next(files, None)) is None:
        raise InputError("No files were given. Name at least one table.")
    yield read(first)  # alone, so that the layout never depends on which thread wins
    with ThreadPoolExecutor(THREADS) as pool:
        pending: deque[Future[Piece]] = deque()
        for file in files:
            pending.append(pool.submit(read, file))
            if len(pending) > 2 * THREADS:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def assemble(
    pieces: Iterable[Piece],
    options: Options,
    spill: IO[bytes] | None = None,
    step: int | None = None,
) -> Table:
    """With `spill`, each file's values wait in that scratch file rather than in memory."""
    kept, loaders = [], []
    for piece in pieces:
        loaders.append(_parked(piece.values, spill))
        kept.append(replace(piece, values=np.empty(0)))
    placed = place([piece.written for piece in kept], options, step)
    positions: dict[str, int] = {}

    @cache
    def outputs(labels: tuple[str, ...]) -> np.ndarray:
        return np.array([positions.setdefault(each, len(positions)) for each in labels], np.int64)

    parts: list[Part] = []
    for piece, starts, load in zip(kept, placed.starts, loaders, strict=True):
        if [name.casefold() for name in piece.variables] != [
            n.casefold() for n in kept[0].variables
        ]:
            raise InputError(
                f"{piece.written.file} holds {listing(piece.variables)} but {kept[0].written.file} "
                f"holds {listing(kept[0].variables)}. Read them apart, or name one with --variable."
            )
        times = starts
        if starts[0] == NO_TIME or (starts[1:] <= starts[:-1]).any():
            times, values = _one_row_a_time(piece, starts, load(), options)
            load = _parked(values, spill)
        if len(times):
            parts.append(Part(piece.written.file, times, outputs(piece.labels), load))
    if not parts or not positions:
        raise InputError(f"{kept[0].written.file}: it holds no values. Export or fetch it again.")
    times = np.unique(np.concatenate([part.times for part in parts]))
    description = f"{placed.description}; {_described(kept[0])}"
    return Table(times, list(positions), kept[0].variables, parts, description, placed.zones)


def _parked(values: np.ndarray, spill: IO[bytes] | None) -> Callable[[], np.ndarray]:
    if spill is None or not values.size:
        return lambda: values
    offset = spill.seek(0, os.SEEK_END)
    spill.write(np.ascontiguousarray(values).data)
    spill.flush()
    return partial(np.memmap, spill, float, "r", offset, values.shape)


def _one_row_a_time(
    piece: Piece, starts: np.ndarray, values: np.ndarray, options: Options
) -> tuple[np.ndarray, np.ndarray]:
    """Sorts the rows and merges those of one time, which must not contradict each other."""
    rows = np.flatnonzero(starts != NO_TIME)
    rows = rows[np.argsort(starts[rows], kind="stable")]
    times, first = np.unique(starts[rows], return_index=True)
    values = values[rows]
    if len(times) == len(rows):
        return times, values
    low, high = np.fmin.reduceat(values, first), np.fmax.reduceat(values, first)
    if not (clash := high > low).any():
        return times, low
    row, column, _ = at = tuple(np.argwhere(clash)[0])
    mend = "Remove one of the rows."
    if clash.any(axis=(1, 2)).mean() > 0.5:
        flags = choices("--output-column", piece.layout.label_choices) or "--output-column"
        mend = (
            f"Name each column that tells such rows apart ({flags}), or each that holds a part "
            "of the time (--time-column)."
        )
    elif options.timezone is None:
        mend += " If the clocks went back then, add --timezone, as in --timezone Europe/Oslo."
    raise InputError(
        f"{piece.written.file}: {piece.labels[column]!r} has two values at "
        f"{piece.written.texts[rows[first[row]]]}, {low[at]:g} and {high[at]:g}. {mend}"
    )


def _described(piece: Piece) -> str:
    layout = piece.layout
    shape = "wide" if layout.wide else "a row a day" if layout.hourly else "long"
    ignored = f"; not used: {listing(layout.ignored)}" if layout.ignored else ""
    labels = f", labels from {listing(layout.label_names)}" if layout.labels else ""
    return f"{shape}, times from {listing(piece.written.headings)}{labels}{ignored}"


def shown(seconds: int) -> str:
    return f"{pd.Timestamp(int(seconds), unit='s'):%Y-%m-%d %H:%M}"


def _duration(seconds: int) -> str:
    if seconds >= 28 * DAY:
        return f"{round(seconds / (30.44 * DAY))} month(s)"
    units = {"d": DAY, "h": 3600, "min": 60, "s": 1}
    return next(f"{seconds // size}{unit}" for unit, size in units.items() if seconds % size == 0)
