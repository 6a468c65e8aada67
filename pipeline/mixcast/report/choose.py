"""Issues by their times, and outputs by their labels."""

import fnmatch
from collections.abc import Sequence
from datetime import datetime
from difflib import get_close_matches
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from mixcast.errors import InputError


def between(index: pd.Index, since: Any, until: Any, timezone: str) -> slice:
    """Positions from `since` to `until`, inclusive. A bare date stands for its whole day."""
    start = 0 if since is None else _position(index, since, "left", timezone, "--since")
    stop = len(index) if until is None else _position(index, until, "right", timezone, "--until")
    if start >= stop:
        raise InputError(
            f"Nothing lies in that range: the store runs from {index[0]} to {index[-1]} UTC. "
            "Change --since or --until."
        )
    return slice(start, stop)


def _position(index: pd.Index, time: Any, side: str, timezone: str, flag: str) -> int:
    try:
        if isinstance(index, xr.CFTimeIndex):
            return index.get_slice_bound(str(time).removesuffix("Z"), side)
        is_date = not isinstance(time, datetime | np.datetime64) and len(str(time)) == 10
        stamp = (
            pd.to_datetime(time, format="ISO8601") if isinstance(time, str) else pd.Timestamp(time)
        )
        if is_date and side == "right":
            stamp += pd.Timedelta(days=1, seconds=-1)
        if stamp.tz is None:  # as elsewhere, NumPy's and pandas' own bare times are UTC
            is_utc = isinstance(time, np.datetime64 | pd.Timestamp)
            zone = "UTC" if is_utc else timezone
            stamp = stamp.tz_localize(zone, ambiguous=side == "left", nonexistent="shift_forward")
        return int(index.searchsorted(stamp.tz_convert(None).floor("s"), side))
    except (ValueError, TypeError):
        raise InputError(
            f"{flag} {time} is not a time. Write it like 2024-03-01 or 2024-03-01T12:00Z."
        ) from None


def by_label(data: xr.Dataset, dims: Sequence[str], wanted: Sequence[str]) -> dict[str, np.ndarray]:
    """Positions along each dimension that is named. Each wish is `LABEL` or `dim=LABEL`."""
    labels = {dim: [str(label) for label in data[dim].values] for dim in dims}
    picks: dict[str, list[int]] = {}
    for wish in wanted:
        prefix, _, rest = wish.partition("=")
        options = [(dim, wish) for dim in dims] + [(prefix, rest)] * (prefix in dims)
        found = {dim: at for dim, text in options if (at := _matches(data[dim], labels[dim], text))}
        if len(found) > 1:
            raise InputError(f"Say which is meant: {' or '.join(f'{d}={wish}' for d in found)}.")
        if not found:
            known = [f"{d}={x}" if len(dims) > 1 else x for d in dims for x in labels[d]]
            near = get_close_matches(wish, known[:20_000]) or known[:3]
            raise InputError(f"No output is called {wish!r}. Try {' or '.join(map(repr, near))}.")
        ((dim, positions),) = found.items()
        picks.setdefault(dim, []).extend(positions)
    return {dim: pd.unique(np.array(positions)) for dim, positions in picks.items()}


def _matches(coordinate: xr.DataArray, labels: list[str], text: str) -> list[int]:
    if text in labels:
        return [labels.index(text)]
    if coordinate.dtype.kind == "f" and np.isfinite(number := pd.to_numeric(text, "coerce")):
        return np.flatnonzero(np.isclose(coordinate.values, number, rtol=1e-6)).tolist()
    return [at for at, label in enumerate(labels) if fnmatch.fnmatchcase(label, text)]
