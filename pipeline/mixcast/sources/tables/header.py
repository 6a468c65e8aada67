"""Finds the column names among the titles, notes and units at the top of a sheet."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

from mixcast.sources.tables.dates import parse_stamp
from mixcast.sources.tables.numbers import is_missing, looks_numeric, tidy

Row = Sequence[str]
_UNIT = re.compile(r"[\[(].*[\])]|\S*[kmg]wh?r?|°.|%|utc|gmt|units?", re.IGNORECASE)


class Header(NamedTuple):
    names: tuple[str, ...]
    first_row: int  # where the data begin
    titles: tuple[str, ...]  # the cells above the names


@lru_cache(4096)
def kind_of(cell: str) -> str:
    if is_missing(cell):
        return "missing"
    cell = cell.strip()
    return "date" if parse_stamp(cell) else "number" if looks_numeric(cell) else "text"


def usual_kind(cells: Iterable[str]) -> str:
    counts = Counter(kind for kind in map(kind_of, cells) if kind != "missing")
    if counts["date"] and counts["number"] > counts["date"] / 4:  # 20010203 among other amounts
        return "number"
    return counts.most_common(1)[0][0] if counts else "missing"


def usual_width(rows: Sequence[Row]) -> int:
    """The number of cells in the data's rows, which are taken to be the later ones."""
    widths = Counter(len(row) for row in reversed(rows) if len(row) > 1)
    return max(widths, key=lambda width: widths[width] * width**0.5, default=1)


def find_header(rows: Sequence[Row], required: bool = False) -> Header:
    """The header is the fullest row of words above the first row that looks like the data.

    Without one, the columns are named by their positions, unless a header is `required`.
    """
    width = usual_width(rows)
    filled = [sum(1 for cell in row[:width] if cell.strip()) for row in rows]
    start = _first_record(rows, width)
    full = [index for index, count in enumerate(filled) if count >= 0.6 * max(filled)]
    above = [index for index in full if index < start and _wordiness(rows[index])]
    if not above and start < len(rows) and not required:
        above = [index for index in range(start) if filled[index] > 1 and _wordiness(rows[index])]
        if not above:
            return Header(tuple(str(column + 1) for column in range(width)), start, ())
    if above and start < len(rows) and not required:
        # A block of details, set off by a blank row, may be wordier than the header.
        gap = max((index for index in range(above[-1]) if not filled[index]), default=-1)
        at = max(above, key=lambda index: (index > gap, _wordiness(rows[index][:width]), index))
    else:
        at = max(above or full, key=lambda index: (filled[index], -index))
        start = at + 1

    names = [tidy(cell) for cell in [*rows[at], *[""] * width][:width]]
    first_row = at + 1
    while (
        not required
        and first_row < start
        and {*map(kind_of, rows[first_row])} <= {"text", "missing"}
    ):
        for column, unit in enumerate(rows[first_row][:width]):
            if re.search(r"\b(UTC|GMT|CES?T|EES?T)\b", unit):
                names[column] += f" {unit.strip()}"
        first_row += 1
    if len(set(named := [*filter(None, names)])) < len(named) and not required:
        top = at if at + 1 in above else at - 1
        names = _stacked(names, rows[top : top + 2])
    titles = tuple(cell.strip() for row in rows[:at] for cell in row if cell.strip())
    return Header(tuple(names), first_row, titles)


def _stacked(names: list[str], rows: Sequence[Row]) -> list[str]:
    """Names that repeat, joined with the row beside them, in which a merged cell covers several."""
    if len(rows) != 2 or min(map(len, rows)) < len(names):
        return names
    upper, lower = ([tidy(cell) for cell in row] for row in rows)
    groups: Iterable[str] = accumulate(upper, lambda left, cell: cell or left)
    pairs = zip(names, groups, lower, strict=False)
    return [
        f"{group}/{cell}" if names.count(name) > 1 and group and cell else name
        for name, group, cell in pairs
    ]


def _first_record(rows: Sequence[Row], width: int) -> int:
    """The first row with a number, and with no words where later rows have dates or numbers."""
    later = [row for row in rows if len(row) == width and any(row)]
    later = later[len(later) // 2 :][-9:]
    kinds = [usual_kind(cells) for cells in zip(*(row[:40] for row in later), strict=True)]
    for index, row in enumerate(rows):
        pairs = {(kind, kind_of(cell)) for kind, cell in zip(kinds, row, strict=False)}
        misfits = {("number", "text"), ("date", "text"), ("date", "missing"), ("date", "number")}
        fit = ("number", "number") if "number" in kinds else ("date", "date")
        if len(row) >= width - 1 and fit in pairs and not pairs & misfits:
            return index
    return len(rows)


def _wordiness(row: Row) -> int:
    cells = {cell.strip() for cell in row[:200]}
    words = [cell for cell in cells if kind_of(cell) == "text"]
    if not words and any(kind_of(cell) == "date" for cell in cells):
        return 0
    return 1 + sum(not _UNIT.fullmatch(word) for word in words)
