"""From cells to numbers, however the writer's country and spreadsheet spell them."""

import re
import unicodedata
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mixcast.errors import InputError

MISSING = frozenset(
    {"", "-", "--", "---", "\N{EN DASH}", "\N{EM DASH}", ".", "..", "...", ":", "?", "\\n"}
    | {"na", "n/a", "n.a.", "n.a", "<na>", "n/e", "n/d", "nd", "nan", "-nan", "nat", "k.a."}
    | {"null", "none", "nil", "missing", "inf", "+inf", "-inf", "infinity", "-infinity"}
    | {"#n/a", "#na", "#nv", "#value!", "#wert!", "#div/0!", "#ref!", "#num!", "#name?", "#null!"}
)
_LOOKS_NUMERIC = re.compile(
    r"[-+\u2212(]?[$€£]?\s*[-(]?[.,]?\d[\d.,'\u2019\s]*([eE][-+]?\d+)?(-|\)|\s?[%$€£]|\s\S{1,8})?"
)
_ACCOUNTING_ZERO = r"^[$€£]\s*-$|^-\s*[$€£]$"
_NEGATIVE = r"^\((.*)\)$|^([^-]*\d)-$"


def is_missing(cell: str) -> bool:
    return cell.strip().lower() in MISSING


def looks_numeric(cell: str) -> bool:
    """True also of "12 MW", so that such a column is complained of and not passed over."""
    return bool(_LOOKS_NUMERIC.fullmatch(cell) or re.match(_ACCOUNTING_ZERO, cell))


def whole_number(cell: str) -> str:
    """`2004.0` and `2.004e3` as `2004`, and any other cell as it is."""
    if re.fullmatch(r"\d+\.0{1,2}|\d(\.\d+)?[eE]\+?0?\d", cell) and float(cell).is_integer():
        return str(int(float(cell)))
    return cell


def parse_numbers(
    cells: pa.ChunkedArray, locate: Callable[[int], str], decimal: str | None, usual: str | None
) -> np.ndarray:
    """Cells as float64, NaN where missing. `locate` describes a cell's place, for a message.

    The decimal mark is `decimal` if given, else what the cells prove, else the format's `usual`.
    """
    if not pa.types.is_string(cells.type):
        numbers = cells.cast(pa.float64(), safe=False)
    else:
        numbers = _plain(cells) if (decimal or usual) == "." else None
        if numbers is None:
            numbers = _spelled(cells, locate, decimal, usual)
    values = numbers.to_numpy()
    return np.where(np.isinf(values), np.nan, values)


def _plain(cells: pa.ChunkedArray) -> pa.ChunkedArray | None:
    try:
        return cells.cast(pa.float64())
    except pa.ArrowInvalid:
        return None


def _spelled(
    cells: pa.ChunkedArray, locate: Callable[[int], str], decimal: str | None, usual: str | None
) -> pa.ChunkedArray:
    text = pc.utf8_lower(pc.utf8_trim_whitespace(cells))
    text = pc.if_else(pc.is_in(text, pa.array(MISSING)), None, text)
    if _first(text, r"[^-\d.,]|\d-") >= 0:
        text = pc.utf8_normalize(text, "NFKC")
        text = pc.replace_substring(text, "\N{MINUS SIGN}", "-")
        text = pc.replace_substring_regex(text, _ACCOUNTING_ZERO, "0")
        text = pc.replace_substring_regex(text, r"\s*[$€£]\s*", "")
        text = pc.replace_substring_regex(text, _NEGATIVE, r"-\1\2")
        text = pc.replace_substring_regex(text, "[ '\u2019]", "_")

    mark = decimal or _proven_mark(text) or usual
    if mark is None and (doubtful := _first(text, r"^[-+]?\d+[.,]\d+$")) >= 0:
        raise InputError(
            f"{locate(doubtful)}: {cells[doubtful].as_py()!r} could have a decimal mark or a "
            "thousands separator. Add --decimal . or --decimal , to name the decimal mark."
        )
    mark, separator = (",", ".") if mark == "," else (".", ",")
    whole = rf"(\d+|[1-9]\d{{0,2}}([_{separator}]\d{{2,3}})*[_{separator}]\d{{3}})"
    valid = rf"^[-+]?({whole}([{mark}]\d*)?|[{mark}]\d+)(e[-+]?\d+)?$"
    if (bad := pc.index(pc.match_substring_regex(text, valid), False).as_py()) >= 0:
        raise InputError(
            f"{locate(bad)}: {cells[bad].as_py()!r} is not a number with the decimal mark "
            f"{mark!r}. Correct or empty the cell, or name the mark with --decimal."
        )
    for old, new in (("_", ""), (separator, ""), (",", ".")):
        text = pc.replace_substring(text, old, new)
    return text.cast(pa.float64())


def _proven_mark(text: pa.ChunkedArray) -> str | None:
    """The mark that more cells use in a way in which no thousands separator is used."""
    votes = {}
    for mark, other in (".,", ",."):
        as_decimal = rf"[{mark}](\d{{1,2}}|\d{{4,}})(e|$)|(^[-+]?0?|\d{{4}}|[_{other}]\d+)[{mark}]"
        found = pc.match_substring_regex(text, rf"{as_decimal}|[{other}]\d{{3}}[{other}]")
        votes[mark] = pc.sum(found).as_py() or 0
    return max(votes, key=votes.__getitem__) if any(votes.values()) else None


def _first(text: pa.ChunkedArray, pattern: str) -> int:
    return pc.index(pc.match_substring_regex(text, pattern), True).as_py()


def tidy(text: str | None) -> str:
    """A label without outer spaces, and with accents composed however they were typed."""
    return unicodedata.normalize("NFC", (text or "").strip().strip("\0\ufeff\u200b"))
