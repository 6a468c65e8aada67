"""The spellings of a date, a time of day and an hour's number. Nothing here knows of zones."""

import re
import unicodedata
from datetime import date
from functools import lru_cache
from typing import NamedTuple

HOUR, DAY = 3600, 86400
ORDERS = ("dmy", "mdy", "ymd")
_EPOCH = date(1970, 1, 1).toordinal()
_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec".split()  # noqa: SIM905

_MONTH = rf"(?:{'|'.join(_MONTHS)})[a-z]*\.?"
_DATE = re.compile(
    rf"""(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\ )?
    (?: (?P<a>\d{{4}}|\d\d?)(?P<mark>[-/.])\ ?(?P<b>\d\d?)(?P=mark)\ ?(?P<c>\d{{4}}|\d\d?)\.?
      | (?P<y1>\d{{4}})(?:年|[-/])(?P<m1>\d\d?|{_MONTH})(?:月|[-/])(?P<d1>\d\d?)日?
      | (?P<d2>\d\d?)(?:st|nd|rd|th|\.)?[-/\ ]?(?P<m2>{_MONTH})[-/\ ,]*(?P<y2>\d{{4}}|\d\d)
      | (?P<m3>{_MONTH})\ (?P<d3>\d\d?)(?:st|nd|rd|th)?,?\ (?P<y3>\d{{4}})
      | (?P<y4>(?:19|20)\d\d)(?P<m4>0\d|1[012])(?P<d4>[0-3]\d)
      | (?P<y5>\d{{4}})[-/m](?P<m5>\d\d)$
      | (?P<m6>{_MONTH}|\d\d?)[-/\ ](?P<y6>\d{{4}})$
      | (?P<m7>{_MONTH})-(?P<y7>\d\d)$
    )""",
    re.VERBOSE,
)
_CLOCK = re.compile(
    r"""(?P<hour>\d\d?)(?:[:.h]?(?P<minute>[0-5]\d)(?:[:.]?(?P<second>[0-5]\d)(?:[.,]\d+)?)?)?
    \ ?(?:(?P<half>[ap])\.?\ ?m\.?)?
    \ ?(?:(?:utc|gmt)?\ ?(?P<sign>[-+])(?P<hours>\d\d?):?(?P<minutes>\d\d)?
         |\(?(?P<tag>[a-z*]{1,5})\)?)?
    """,
    re.VERBOSE,
)
_NUMBERED = re.compile(
    r"(?:he|hb|h|hr|hour|hour ending|stunde|hora|ora|heure|uur|sp|p)?"
    r"[ _]?(\d{1,3})(?:\.0)? ?([abx*]|dst)?"
)
SPREADSHEET_DAY = re.compile(r"^1899-12-3[01][ tT](?=\d)")  # on which a bare time is put
_RANGE = re.compile(r" (?:-|\u2013|to) |\u2013")


class Clock(NamedTuple):
    """A time of day as written: seconds since midnight, or the number of an hour or period."""

    seconds: int | None = None
    number: int | None = None
    offset: int | None = None
    tag: str = ""  # a zone's abbreviation, or the mark of a repeated hour
    opens_range: bool = False


class Stamp(NamedTuple):
    days: tuple[int | None, ...]  # since 1970, in each of ORDERS; None where that is impossible
    clock: Clock


def parse_stamp(text: str) -> Stamp | None:
    """A date with or without a time, or a range of two such, of which the first is taken."""
    text = _folded(text)
    found = _DATE.match(text)
    if not found or (days := _days(found[0])) is None:
        return None
    rest = text[found.end() :]
    if rest[:1].isdigit() and not found["y4"]:
        return None
    clock = _time_of_day(rest.lstrip("t ,_:")) if rest else Clock()
    return None if clock is None else Stamp(days, clock)


def parse_epoch(text: str) -> Stamp | None:
    """Seconds or milliseconds since 1970."""
    if not (found := re.fullmatch(r"(\d{9,10})(?:000)?", text)):
        return None
    day, seconds = divmod(int(found[1]), DAY)
    return Stamp((day,) * 3, Clock(seconds, offset=0))


@lru_cache(4096)
def parse_clock(text: str) -> Clock | None:
    """A cell or heading that holds only the time: `13:30`, `00 - 01`, `HE 7`, `3B`."""
    text = SPREADSHEET_DAY.sub("", _folded(text))
    if found := _NUMBERED.fullmatch(text):
        return Clock(number=int(found[1]), tag=found[2] or "")
    if re.fullmatch(r"[\d:.]+-[\d:.]+", text) and text.count(":") < 3:
        text = text.replace("-", " - ")
    return _time_of_day(text)


@lru_cache(4096)
def _time_of_day(text: str) -> Clock | None:
    first, *last = _RANGE.split(text, maxsplit=1)
    if not first and last:
        return Clock(opens_range=True)
    if not (found := _CLOCK.fullmatch(first)):
        return None
    hour = int(found["hour"])
    if found["half"]:
        hour = hour % 12 + 12 * (found["half"] == "p")
    seconds = hour * HOUR + int(found["minute"] or 0) * 60 + int(found["second"] or 0)
    offset, tag = None, found["tag"] or ""
    if found["sign"]:
        offset = int(found["hours"]) * HOUR + int(found["minutes"] or 0) * 60
        offset *= -1 if found["sign"] == "-" else 1
    elif tag in ("z", "utc", "gmt"):
        offset, tag = 0, ""
    return Clock(seconds, None, offset, tag, bool(last)) if seconds <= DAY else None


@lru_cache(4096)
def _days(text: str) -> tuple[int | None, ...] | None:
    found = _DATE.match(text)
    assert found
    if found["a"]:
        a, b, c = found.group("a", "b", "c")
        days = (day_number(c, b, a), day_number(c, a, b), day_number(a, b, c))
        if len(a) == 4:
            days = (days[2],) * 3
    else:
        part = {name[0]: value for name, value in found.groupdict().items() if value}
        days = (day_number(part["y"], part["m"], part.get("d", "1")),) * 3
    return None if days == (None,) * 3 else days


def day_number(year: str, month: str, day: str) -> int | None:
    if len(year) not in (2, 4):
        return None
    try:
        century = 0 if len(year) == 4 else 1900 if int(year) > 68 else 2000
        number = int(month) if month.isdigit() else _MONTHS.index(month[:3].lower()) + 1
        return date(century + int(year), number, int(day)).toordinal() - _EPOCH
    except ValueError:
        return None


def _folded(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).lower().split())
