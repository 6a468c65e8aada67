"""Lengths of time as users write them: 48h, 2d, 6mo, or a bare number of steps."""

import datetime
import re
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
import pandas as pd

from mixcast.errors import InputError
from mixcast.sources.calendars import DAY, HOUR, STANDARD, year_seconds

_UNITS = {
    name: meaning
    for names, meaning in {
        "step steps": ("step", 1),
        "s sec second seconds": ("second", 1),
        "min mins minute minutes": ("second", 60),
        "h hr hour hours": ("second", HOUR),
        "d day days": ("day", 1),
        "w week weeks": ("day", 7),
        "mo month months": ("month", 1),
        "y yr year years": ("month", 12),
    }.items()
    for name in names.split()
}


@dataclass(frozen=True)
class Duration:
    count: Fraction
    unit: str
    """step, second, day or month. A day follows the local clock, and 86,400 seconds do not."""
    given: str
    """The setting and its value, for messages."""

    @property
    def seconds(self) -> float:
        """The length, with months at their mean."""
        if self.unit == "step":
            raise InputError(f"{self.given} has no unit. Write a duration such as 6h or 7d.")
        month = year_seconds(STANDARD) / 12
        return float(self.count * {"second": 1, "day": DAY, "month": month}[self.unit])


def duration_text(value: Any) -> str:
    """The same for a flag, a job key and a keyword, and fit to be stored and parsed again."""
    if isinstance(value, datetime.timedelta | np.timedelta64):
        return f"{pd.Timedelta(value).total_seconds():.15g}s"
    return str(value).strip().lower()


def parse_duration(value: Any, setting: str) -> Duration:
    given = f"{setting} {value}"
    match = re.fullmatch(r"(\d{1,12}(?:\.\d{1,9})?) *([a-z]*)", duration_text(value))
    if not match or (match[2] or "step") not in _UNITS:
        raise InputError(
            f"{given} is not a duration. Write a number and a unit, such as 15min, 48h, 2d, 1w, "
            "6mo or 1y, or a bare number of steps."
        )
    unit, multiple = _UNITS[match[2] or "step"]
    return Duration(Fraction(match[1]) * multiple, unit, given)
