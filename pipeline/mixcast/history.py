"""A history: observations on (time, output), to which tables are added.

New times and outputs lie beyond the committed shapes until one write of the root shows them all.
Revisions replace whole chunks, so each value is old or new, and a rerun finishes the job.
Earlier times move every row, so the arrays are then written again beside the old ones, and the
same write of the root switches over.
"""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from mixcast.errors import InputError
from mixcast.sources.tables.dates import DAY
from mixcast.sources.tables.options import listing
from mixcast.sources.tables.reader import Table, shown
from mixcast.sources.tables.times import usual_step
from mixcast.store.arrays import Array
from mixcast.store.publish import Session, Stage
from mixcast.store.root import Root
from mixcast.store.schema import placeholder

_DIMS = ("time", "output")
_OUTPUT_CHUNK = 256
_CELLS_AT_ONCE = 2**21
_MAX_BLANK_TIMES = 2**20


@dataclass(frozen=True)
class Ingested:
    """The history's size afterwards, and what this run changed."""

    times: int
    outputs: int
    new_times: int
    new_outputs: int
    new_values: int
    revised_values: int


def stored_times(root: Root | None) -> np.ndarray:
    return root.read("time").astype(np.int64) if root else np.empty(0, np.int64)


def add(session: Session, table: Table, timezone: str | None) -> tuple[Ingested, int, int]:
    """Also counts the table's values: those present, and those that a later file replaced."""
    root = session.root
    attrs = _with_zone(session.place.url, root.attrs if root else {}, table)
    if timezone not in (None, "UTC"):
        attrs = {"timezone": timezone} | attrs  # the first stays, or a schedule's clock would move
    old_times, old_labels = stored_times(root), list(root.read("output")) if root else []
    times = _extended(session.place.url, old_times, table)
    labels = pd.Index([*old_labels, *table.labels], dtype=object).unique()
    coords = {"time": times.astype("M8[s]"), "output": labels.to_numpy()}
    sizes = {dim: len(values) for dim, values in coords.items()}
    arrays = root.arrays if root else _first_arrays(table.variables, coords)
    names = _array_names(session.place.url, arrays, table.variables)
    moves = not np.array_equal(times[: len(old_times)], old_times)
    if moves:
        arrays = arrays | {n: session.rewritten(n, a) for n, a in arrays.items() if n != "output"}
    change = session.change({name: array.resized(sizes) for name, array in arrays.items()})

    rows, columns = np.searchsorted(times, table.times), labels.get_indexer(table.labels)
    old_rows, height = np.searchsorted(times, old_times), arrays[names[0]].chunks[0]
    new_values = revised = present = replaced = 0
    for start in np.unique((np.r_[rows, old_rows] if moves else rows) // height).tolist():
        start *= height
        ours, theirs = (slice(*r.searchsorted([start, start + height])) for r in (rows, old_rows))
        block, overlaps = table.block(table.times[ours], later_wins=True)
        present, replaced = present + int(np.isfinite(block).sum()), replaced + overlaps
        for name in arrays.keys() - _DIMS if moves else names:
            old, new = np.full((2, min(height, len(times) - start), len(labels)), np.nan)
            if root:
                old[old_rows[theirs] - start, : len(old_labels)] = root.read(name, {"time": theirs})
            if name in names:
                new[np.ix_(rows[ours] - start, columns)] = block[..., names.index(name)]
            changed = (new != old) & ~np.isnan(new)  # a blank never erases what is stored
            _put(change.stage, name, start, np.where(changed, new, old), changed | moves)
            new_values += int((changed & np.isnan(old)).sum())
            revised += int((changed & ~np.isnan(old)).sum())

    kept = {"time": 0 if moves else len(old_times), "output": len(old_labels)}
    for dim, values in coords.items():
        if len(values) > kept[dim]:
            start = kept[dim] - kept[dim] % arrays[dim].chunks[0]
            change.stage.put(dim, values[start:], {dim: start})
    news = len(times) - len(old_times), len(labels) - len(old_labels), new_values, revised
    if any(news):
        change.commit(attrs)
    return Ingested(len(times), len(labels), *news), present, replaced


def _with_zone(url: str, attrs: dict[str, Any], table: Table) -> dict[str, Any]:
    """A forgotten --timezone would overwrite stored hours with their neighbours' values."""
    if None in table.zones and (zone := attrs.get("read_in_timezone")):
        raise InputError(
            f"{table.parts[0].file}: its stamps name no zone, and earlier files of {url} were read "
            f"in {zone}. Add --timezone {zone}, or --timezone UTC if these are in UTC."
        )
    local = sorted(zone for zone in table.zones if zone and zone != "UTC")
    return attrs | {"read_in_timezone": local[0]} if local else attrs


def _put(stage: Stage, name: str, start: int, band: np.ndarray, changed: np.ndarray) -> None:
    """Stages the chunks of one band of times that change."""
    width = stage.arrays[name].chunks[1]
    for left in np.unique(np.flatnonzero(changed.any(axis=0)) // width) * width:
        stage.put(name, band[:, left : left + width], {"time": start, "output": int(left)})


def _extended(url: str, stored: np.ndarray, table: Table) -> np.ndarray:
    """The stored times and the new ones, with a blank row wherever a late file may yet fit."""
    new = np.setdiff1d(table.times, stored, assume_unique=True)
    times = np.union1d(stored, new)
    if not len(new):
        return times
    _check_fit(url, stored, new, table)
    step = usual_step(table.times if len(table.times) > 12 else np.r_[stored[-48:], new])
    if not step or step >= 28 * DAY:
        return times
    if step == DAY and _are_weekdays(times).all():
        days = np.arange(times[0], times[-1], DAY)
        return np.union1d(times, days[_are_weekdays(days)])
    gaps, is_new = np.diff(times), np.isin(times, new)
    open_gaps = np.flatnonzero((gaps > step) & (gaps % step == 0) & (is_new[1:] | is_new[:-1]))
    if (gaps[open_gaps] // step).sum() > _MAX_BLANK_TIMES:
        widest = open_gaps[gaps[open_gaps].argmax()]
        raise InputError(
            f"{table.parts[-1].file}: nothing lies between {shown(times[widest])} and "
            f"{shown(times[widest + 1])}, over a million steps. Correct the stray time."
        )
    filling = [np.arange(times[at], times[at + 1], step) for at in open_gaps]
    return np.unique(np.concatenate([times, *filling]))


def _check_fit(url: str, stored: np.ndarray, new: np.ndarray, table: Table) -> None:
    """Times among a day's stored ones mean another step or zone, and could not be taken out."""
    after = np.searchsorted(stored, new)
    inside = (after > 0) & (after < len(stored))
    among = new[inside][np.diff(stored)[after[inside] - 1] <= DAY]
    if len(among):
        file = next(part.file for part in table.parts if among[0] in part.times)
        raise InputError(
            f"{file}: {shown(among[0])} UTC lies between the steps of {url}. Check --timezone "
            "and --stamps or, if the file has a finer step, give another --out."
        )


def _are_weekdays(seconds: np.ndarray) -> np.ndarray:
    return np.is_busday(seconds.astype("M8[s]").astype("M8[D]"))


def _first_arrays(variables: tuple[str, ...], coords: dict[str, np.ndarray]) -> dict[str, Array]:
    sizes = {dim: len(values) for dim, values in coords.items()}
    height = int(np.clip(_CELLS_AT_ONCE // sizes["output"], 32, 1024))
    chunks = {"time": height, "output": _OUTPUT_CHUNK}
    everything = {
        "time": xr.Variable("time", coords["time"], {"standard_name": "time"}),
        "output": xr.Variable("output", coords["output"]),
        **{_node_name(name): placeholder(sizes, float, long_name=name) for name in variables},
    }
    return {name: Array.like(variable, chunks, name) for name, variable in everything.items()}


def _array_names(url: str, arrays: dict[str, Array], variables: tuple[str, ...]) -> list[str]:
    """Where each variable is kept. A wide table names none, and so fits a history of one."""
    held = {name.casefold(): name for name in arrays if name not in _DIMS}
    if variables == ("value",) and len(held) == 1:
        return list(held.values())
    keys = [_node_name(variable).casefold() for variable in variables]
    if not held.keys() >= set(keys):
        names = [arrays[name].attrs["long_name"] for name in held.values()]
        raise InputError(
            f"{url} holds {listing(names)}, but the files hold {listing(variables)}. Choose "
            "the same with --variable, or give another --out."
        )
    return [held[key] for key in keys]


def _node_name(variable: str) -> str:
    """A heading such as `LBMP ($/MWHr)` as a name that zarr and every file system accept."""
    name = re.sub(r"[^\w-]+", "_", variable).strip("_") or "value"
    return f"{name}_" if name in _DIMS else name
