"""A history: observations on (time, output), to which tables are added.

New times and outputs lie beyond the committed shapes until one write of the root shows them all.
Revisions replace whole chunks, so each value is old or new, and a rerun finishes the job.
"""

import re
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr

from mixcast.errors import InputError
from mixcast.sources.tables.dates import DAY
from mixcast.sources.tables.options import listing
from mixcast.sources.tables.reader import Part, Table, shown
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


def add(session: Session, table: Table) -> tuple[Ingested, int, int]:
    """Also counts the table's values: those present, and those that a later file replaced."""
    root = session.root
    old_times, old_labels = stored_times(root), list(root.read("output")) if root else []
    times = _extended(session.place.url, old_times, table)
    labels = pd.Index([*old_labels, *table.labels], dtype=object).unique()
    coords = {"time": times.astype("M8[s]"), "output": labels.to_numpy()}
    sizes = {dim: len(values) for dim, values in coords.items()}
    arrays = root.arrays if root else _first_arrays(table.variables, coords)
    names = _array_names(session.place.url, arrays, table.variables)
    change = session.change({name: array.resized(sizes) for name, array in arrays.items()})

    rows, columns = np.searchsorted(times, table.times), labels.get_indexer(table.labels)
    height = arrays[names[0]].chunks[0]
    counts, present, replaced = np.zeros(2, int), 0, 0
    for band in np.unique(rows // height):
        inside = rows // height == band
        block, overlaps = table.block(table.times[inside], later_wins=True)
        present, replaced = present + int(np.isfinite(block).sum()), replaced + overlaps
        cells = np.ix_(rows[inside] % height, columns)
        for at, name in enumerate(names):
            counts += _merge(root, change.stage, name, int(band) * height, cells, block[..., at])

    grown = len(times) - len(old_times), len(labels) - len(old_labels)
    for (dim, values), growth in zip(coords.items(), grown, strict=True):
        if growth:
            chunk = arrays[dim].chunks[0]
            start = (len(values) - growth) // chunk * chunk
            change.stage.put(dim, values[start:], {dim: start})
    if any(grown) or counts.any():
        change.commit(root.attrs if root else {})
    return Ingested(len(times), len(labels), *grown, *counts.tolist()), present, replaced


def as_table(root: Root, variables: tuple[str, ...]) -> Table:
    """A history as a table that is read a band of times at a time."""
    names = _array_names(root.place.url, root.arrays, variables)
    times, labels = stored_times(root), list(root.read("output"))
    height, outputs = root.arrays[names[0]].chunks[0], np.arange(len(labels))

    def load(band: slice) -> np.ndarray:
        return np.stack([root.read(name, {"time": band}) for name in names], axis=-1)

    bands = (slice(start, start + height) for start in range(0, len(times), height))
    parts = [Part(root.place.url, times[band], outputs, partial(load, band)) for band in bands]
    return Table(times, labels, variables, parts, "")


def _merge(
    root: Root | None,
    stage: Stage,
    name: str,
    start: int,
    cells: tuple[np.ndarray, ...],
    values: np.ndarray,
) -> tuple[int, int]:
    """Stages the chunks of one band that change. A blank never erases what is stored."""
    array = stage.arrays[name]
    height, width = array.chunks
    shape = (min(height, array.shape[0] - start), array.shape[1])
    old = root.read(name, {"time": slice(start, start + height)}) if root else np.empty((0, 0))
    old, new = array.padded(old, shape), np.full(shape, np.nan)
    new[cells] = values
    changed = (new != old) & ~np.isnan(new)
    merged = np.where(changed, new, old)
    for left in np.unique(np.flatnonzero(changed.any(axis=0)) // width) * width:
        stage.put(name, merged[:, left : left + width], {"time": start, "output": int(left)})
    added = np.count_nonzero(changed & np.isnan(old))
    return int(added), int(changed.sum() - added)


def _extended(url: str, stored: np.ndarray, table: Table) -> np.ndarray:
    """The stored times and the new ones, with a blank row wherever a late file may yet fit."""
    new = np.setdiff1d(table.times, stored, assume_unique=True)
    if len(stored) and len(new) and new[0] < stored[-1]:
        file = next(part.file for part in table.parts if new[0] in part.times)
        raise InputError(
            f"{file}: {shown(new[0])} UTC lies {'before' if new[0] < stored[0] else 'between'} "
            f"the times in {url}, which cannot move while others may be reading them. To join "
            f"the two in a new history, run: mixcast ingest {url} FILES --out NEW.zarr"
        )
    recent = np.concatenate([stored[-48:], new])
    step = usual_step(table.times if len(table.times) > 12 else recent)
    if not len(new) or not step or step >= 28 * DAY:
        return np.concatenate([stored, new])
    if step == DAY and np.is_busday(recent.astype("M8[s]").astype("M8[D]")).all():
        days = np.arange(recent[0], recent[-1], DAY)
        blanks = days[np.is_busday(days.astype("M8[s]").astype("M8[D]"))]
        return np.union1d(np.concatenate([stored, new]), blanks[blanks > stored[-1:].sum()])
    edges = np.concatenate([stored[-1:], new])
    gaps = np.diff(edges)
    open_gaps = np.flatnonzero((gaps > step) & (gaps % step == 0))
    if (gaps[open_gaps] // step).sum() > _MAX_BLANK_TIMES:
        widest = int(gaps.argmax())
        raise InputError(
            f"{table.parts[-1].file}: nothing lies between {shown(edges[widest])} and "
            f"{shown(edges[widest + 1])}, over a million steps. Correct the stray time."
        )
    filling = [np.arange(edges[at], edges[at + 1], step) for at in open_gaps]
    return np.unique(np.concatenate([stored, new, *filling]))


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
