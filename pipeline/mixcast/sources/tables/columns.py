"""What each column holds, judged by its name and by a sample of its cells."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mixcast.errors import InputError
from mixcast.sources.tables.cells import Sheet, as_text
from mixcast.sources.tables.dates import SPREADSHEET_DAY, parse_clock, parse_stamp
from mixcast.sources.tables.header import kind_of, usual_kind
from mixcast.sources.tables.headings import DATED, IDENTIFIER, part_named, words
from mixcast.sources.tables.numbers import is_missing, whole_number
from mixcast.sources.tables.options import choices

_LARGEST = {
    "year": 9999,
    "month": 12,
    "day": 366,
    "hour": 100,
    "minute": 60,
    "period": 300,
    "tag": 1,
}


@dataclass(frozen=True, eq=False)
class Column:
    at: int
    name: str
    cells: pa.ChunkedArray
    sample: list[str]
    kind: str  # date, clock, number, text or missing

    @classmethod
    def of(cls, at: int, name: str, cells: pa.ChunkedArray) -> "Column":
        sample = _sample(cells)
        return cls(at, name, cells, sample, _kind(name, cells, sample))

    @property
    def is_whole(self) -> bool:
        return self.kind == "number" and all(whole_number(cell).isdecimal() for cell in self.sample)

    @property
    def varies(self) -> bool:
        return len(self.sample) > 1 or len(self.cells.drop_null().unique()) > 1

    @property
    def has_clock(self) -> bool:
        return any(stamp.clock.seconds for stamp in map(parse_stamp, self.sample) if stamp)

    @property
    def part(self) -> str | None:
        """The part of the time that it holds. Cells must bear the name out: HR is also Croatia."""
        if self.kind in ("date", "clock"):
            return "stamp" if self.kind == "date" else "hour"
        part = part_named(self.name)
        if part is None or not self.sample:
            return None
        if part == "offset":
            return part
        if part == "stamp":  # "Time" may also hold 1 to 24, or 0030
            is_hour = all(parse_clock(cell) and len(cell) < 5 for cell in self.sample)
            return "hour" if is_hour else "epoch"
        if self.kind != "number" or (
            part == "hour"
            and words(self.name) not in ("hr", "he", "hb", "hh")
            and all(map(parse_clock, self.sample))
        ):
            return part
        numbers = [whole_number(cell) for cell in self.sample]
        return part if all(n.isdecimal() and int(n) <= _LARGEST[part] for n in numbers) else None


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


def position(sheet: Sheet, name: str, flag: str, among: Sequence[str] = ()) -> int:
    """A column by its name, in any case if that is unambiguous, or by its number from 1."""
    names = sheet.header.names
    found = [at for at, each in enumerate(names) if each == name]
    found = found or [at for at, each in enumerate(names) if key(each) == key(name)]
    if len(found) == 1:
        return found[0]
    if name.isdecimal() and 0 < int(name) <= len(names):
        return int(name) - 1
    if found:
        flags = choices(flag, (str(at + 1) for at in found))
        raise InputError(f"{sheet.name}: several columns are named {name!r}. Use {flags}.")
    flags = choices(flag, get_close_matches(name, names) or among or filter(None, names))
    raise InputError(f"{sheet.name}: no column is named {name!r}. Use {flags}.")


def key(name: str) -> str:
    return "".join(unicodedata.normalize("NFKC", name).casefold().split())


def is_time_of_day(cell: str) -> bool:
    clock = parse_clock(cell)
    return bool(
        clock
        and clock.seconds is not None
        and (":" in cell or cell[-1] in "mM" or clock.opens_range)
    )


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
        return "date" if DATED.search(words(name)) or part_named(name) or not name else "number"
    if kind == "date" and all(map(SPREADSHEET_DAY.match, sample)):
        return "clock"
    if IDENTIFIER.fullmatch(words(name)) and any(kind_of(cell) == "text" for cell in sample):
        return "text"
    if kind == "text" and sum(map(is_time_of_day, sample)) > len(sample) / 2:
        return "clock"
    if kind == "text" and any(kind_of(cell) == "number" for cell in sample):
        # Few distinct cells may hide that nearly all rows are numbers.
        return usual_kind(cell or "" for cell in column[:: max(1, len(column) // 50)].to_pylist())
    return kind
