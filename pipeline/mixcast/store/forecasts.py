"""The forecast store, which grows by whole issues."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from mixcast.errors import InputError
from mixcast.store.places import Location
from mixcast.store.publish import Change, Session, locked
from mixcast.store.root import Layout, Root, open_dataset
from mixcast.store.schema import FIXED_DIMS, FIXED_NAMES, RECORD, encode_records
from mixcast.store.writer import Writer, arrays_like

_FLAGS = {"lead_time": "--horizon", "quantile": "--quantiles", "ensemble_member": "--samples"}


@contextmanager
def forecast_store(location: Location) -> Iterator["ForecastStore"]:
    with locked(location, "forecast") as session:
        yield ForecastStore(session)


def layout_of(root: Root) -> Layout:
    dims, mean = root.attrs["output_dims"], root.arrays["forecast_mean"]
    names = [*dims, *root.attrs["output_coords"]]
    return Layout(root.coordinates(names), dict(zip(dims, mean.chunks[2:], strict=True)))


def open_issue(location: Location, init_time: Any) -> xr.Dataset:
    """One issue, lazily. It is picked before Dask sees it, whose work grows with every issue."""
    issue = open_dataset(location, chunks=None).sel(init_time=[init_time])
    return issue.chunk(issue["forecast_quantile"].encoding["preferred_chunks"])


def read_record(root: Root, issue: int) -> dict[str, Any]:
    return json.loads(root.read(RECORD, {"init_time": slice(issue, issue + 1)})[0])


def format_time(stamp: Any) -> str:
    text = str(stamp.astype("M8[s]")) if isinstance(stamp, np.datetime64) else stamp.isoformat()
    return f"{text.removesuffix(':00')}Z"


class ForecastStore:
    def __init__(self, session: Session) -> None:
        self._session = session
        self.scratch = session.scratch

    @property
    def init_times(self) -> np.ndarray:
        root = self._session.root
        return root.read("init_time") if root else np.array([], "M8[s]")

    @property
    def layout(self) -> Layout | None:
        return layout_of(self._session.root) if self._session.root else None

    def record(self, init_time: Any) -> dict[str, Any] | None:
        """What made the issue of this init_time, or None if there is no such issue."""
        if (root := self._session.root) is None:
            return None
        found = np.flatnonzero(self._comparable_times(init_time) == init_time)
        return read_record(root, found[0]) if found.size else None

    def check_next(self, init_time: Any) -> None:
        """Refuse an init_time that is not later than all that are published."""
        if self._session.root is None:
            return
        times, url = self._comparable_times(init_time), self._session.place.url
        if (times == init_time).any():
            raise InputError(
                f"{url}: the issue of {format_time(init_time)} is already published, and an issue "
                "never changes. Give a later --at, or a new --out."
            )
        if init_time < times[-1]:
            raise InputError(
                f"{url}: {format_time(init_time)} is before the latest issue, "
                f"{format_time(times[-1])}, and issues are only added in order. Give a later "
                "--at, or write earlier issues to a new --out."
            )

    def draft(self, template: xr.Dataset, chunks: Mapping[str, int]) -> "Draft":
        """Begin the issues that a template describes. Nothing shows until they are committed."""
        times = template["init_time"].values
        if not (times[1:] > times[:-1]).all():
            raise ValueError("the init_times of a draft must increase")
        self.check_next(times[0])
        root = self._session.root
        stored = root.arrays if root else {}
        if root:
            self._check_compatible(root, template, chunks)
        first_issue = stored["init_time"].shape[0] if root else 0
        template = _aligned(template, root, chunks)

        sizes = {str(dim): size for dim, size in template.sizes.items()}
        # Aggregates and latents may multiply, which should not multiply their chunks.
        grid = {dim: int(np.clip(size, 64, 1024)) for dim, size in sizes.items()}
        grid |= {dim: min(sizes[dim], 256) for dim in FIXED_DIMS if dim in sizes}
        grid |= {**chunks, "init_time": 1}
        for array in stored.values():
            sizes |= {dim: max(size, sizes.get(dim, 0)) for dim, size in array.sizes.items()}
        sizes["init_time"] = first_issue + len(times)
        arrays = arrays_like(template, grid) | stored
        change = self._session.change({key: old.resized(sizes) for key, old in arrays.items()})

        names = [name for name in template.variables if name != "init_time"]
        by_issue = {
            str(name): {str(dim): size for dim, size in template.variables[name].sizes.items()}
            for name in names
            if template.variables[name].dims[:1] == ("init_time",)
        }
        for name in map(str, set(template.data_vars).difference(by_issue)):
            if root:  # a backtest's scores are written once, with the store
                raise ValueError(f"init_time must be the first dimension of {name}")
            by_issue[name] = {str(dim): size for dim, size in template[name].sizes.items()}
        writer = Writer.onto(change.stage, by_issue, first_issue=first_issue)
        return Draft(writer, template, change, root)

    def _comparable_times(self, init_time: Any) -> np.ndarray:
        times = self.init_times
        calendars = [getattr(stamp, "calendar", "standard") for stamp in (times[0], init_time)]
        if calendars[0] != calendars[1]:
            raise self._mismatch("the {} calendar".format, *calendars)
        return times

    def _check_compatible(self, root: Root, new: xr.Dataset, chunks: Mapping[str, int]) -> None:
        mean = root.arrays["forecast_mean"]
        pairs = {
            "the variable {!r}": (root.attrs["source_variable"], new.attrs["source_variable"]),
            "the output dimensions {}": (root.attrs["output_dims"], new.attrs["output_dims"]),
            "the units {!r}": (mean.attrs.get("units"), new["forecast_mean"].attrs.get("units")),
        }
        for phrase, (stored, given) in pairs.items():
            if stored != given:
                raise self._mismatch(phrase.format, stored, given)
        for dim, flag in _FLAGS.items():
            stored = root.read(dim) if dim in root.arrays else np.arange(0)
            given = new[dim].values if dim in new.coords else np.arange(0)
            if stored.dtype.kind != given.dtype.kind or not np.array_equal(stored, given):
                raise self._mismatch(str, _summary(dim, stored), _summary(dim, given), flag)
        stored, given = (FIXED_NAMES.intersection(names) for names in (root.arrays, new.data_vars))
        if stored != given:
            has = [
                "aggregates" if "aggregate_mean" in it else "no aggregates"
                for it in (stored, given)
            ]
            raise self._mismatch(str, has[0], has[1], "--aggregates")
        if tuple(chunks.values()) != mean.chunks[2:]:
            raise ValueError(f"blocks of {chunks} do not match the store's {mean.chunks[2:]}")

    def _mismatch(self, phrase: Any, stored: Any, given: Any, flag: str = "source") -> InputError:
        return InputError(
            f"{self._session.place.url}: the issues in this store have {phrase(stored)}, and the "
            f"new one has {phrase(given)}. Use the same {flag} as before, or a new --out."
        )


@dataclass(frozen=True)
class Draft:
    writer: Writer
    _template: xr.Dataset
    _change: Change
    _before: Root | None

    def commit(
        self, values: Mapping[str, np.ndarray], records: Sequence[Mapping[str, Any]]
    ) -> None:
        """Publish what workers wrote, with the variables that are small enough to give whole."""
        template, writer = self._template, self.writer
        by_issue = {
            str(name): coordinate.values
            for name, coordinate in template.coords.items()
            if name in writer.sizes
        }
        for name, array in values.items():
            by_issue[name] = _in_store_order(np.asarray(array), template[name])
        writer.write(None, {}, by_issue | {RECORD: encode_records(records)})
        for name in map(str, template.coords):
            if name not in writer.sizes:
                self._extend(name, template.variables[name].values)
        # A coordinate that the source has since lost stays in the store, and so in its layout.
        known = self._before.attrs["output_coords"] if self._before else []
        attrs = template.attrs | {
            "output_coords": sorted({*known, *template.attrs["output_coords"]})
        }
        self._change.commit(attrs, required=writer.keys(writer.sizes))

    def _extend(self, name: str, values: np.ndarray) -> None:
        """Write the part of a coordinate that is new. What is published keeps its values."""
        stage, before = self._change.stage, self._before
        if before is None or name not in before.arrays:
            stage.put(name, values)
            return
        old, new = before.arrays[name], stage.arrays[name]
        if name == "init_time":
            start = old.shape[0] - old.shape[0] % old.chunks[0]
            tail = before.read(name, {name: slice(start, None)})
            stage.put(name, np.concatenate([tail, values]), {name: start})
        elif old.shape != new.shape and values.shape == new.shape:
            values = values.astype(object if new.data_type == "string" else values.dtype)
            values[tuple(map(slice, old.shape))] = before.read(name)
            stage.put(name, values)


def _aligned(template: xr.Dataset, root: Root | None, chunks: Mapping[str, int]) -> xr.Dataset:
    """Put the store's labels first. Outputs must come that way, since workers write by position."""
    for dim in map(str, template.xindexes):
        if root is None or dim not in root.arrays or dim in ("init_time", *FIXED_DIMS):
            continue
        stored, given = pd.Index(root.read(dim)), template.indexes[dim]
        if stored.equals(given[: len(stored)]):
            continue
        if dim in chunks:
            raise ValueError(f"the labels along {dim} must begin with those in the store")
        labels = stored.append(given.difference(stored, sort=False))
        template = template.reindex({dim: labels.to_numpy()})
        template[dim].encoding["given_at"] = labels.get_indexer(given)
    return template


def _in_store_order(values: np.ndarray, variable: xr.DataArray) -> np.ndarray:
    for axis, dim in enumerate(variable.dims):
        if (positions := variable[dim].encoding.get("given_at")) is not None:
            shape = (*values.shape[:axis], variable.sizes[dim], *values.shape[axis + 1 :])
            given, values = values, np.full(shape, np.nan)
            values[(slice(None),) * axis + (positions,)] = given
    return values


def _summary(dim: str, labels: np.ndarray) -> str:
    if dim == "quantile":
        return f"the quantiles {','.join(map(str, labels))}"
    if dim == "ensemble_member":
        return f"{len(labels)} samples"
    last = pd.Timedelta(labels[-1]) if labels.dtype.kind == "m" else f"{labels[-1]} steps"
    return f"{len(labels)} lead times up to {last}"
