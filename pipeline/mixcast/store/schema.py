"""The names, dimensions and attributes of what mixcast publishes.

A template is a Dataset in the schema whose data variables take no memory. Stores are drafted from
one, and the Python API returns one with its values filled in.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from mixcast.errors import InputError
from mixcast.store.arrays import to_json
from mixcast.store.root import FORMAT_VERSION, KIND

RECORD = "record"
# What a reader may rely on in every issue of a store, once the first issue has it.
FIXED_DIMS = ("lead_time", "quantile", "ensemble_member")
FIXED_NAMES = {
    f"{subject}_{summary}"
    for subject in ("forecast", "aggregate")
    for summary in ("mean", "std", "quantile", "sample")
}
_OWN_NAMES = {*FIXED_DIMS, "init_time", "valid_time", "aggregate", "latent", RECORD}


def placeholder(sizes: Mapping[str, int], dtype: Any = "float32", **attrs: Any) -> xr.Variable:
    blank = np.array(np.nan if np.dtype(dtype).kind == "f" else 0, dtype)
    return xr.Variable(tuple(sizes), np.broadcast_to(blank, tuple(sizes.values())), attrs)


def forecast_template(
    init_times: Any,
    leads: Any,
    valid_times: Any,
    coords: xr.Dataset,
    quantiles: Sequence[float],
    members: int = 0,
    aggregates: Sequence[str] = (),
    attrs: Mapping[str, Any] | None = None,
    name: str = "",
    dims: Sequence[str] | None = None,
) -> xr.Dataset:
    outputs = _output_sizes(coords, dims, taken=_OWN_NAMES)
    times = {"init_time": len(init_times), "lead_time": len(leads)}
    lead_attrs = {"standard_name": "forecast_period"}
    if np.asarray(leads).dtype.kind != "m":  # months and years have no fixed length
        lead_attrs = {"long_name": "steps after init_time"}
    own: dict[str, Any] = {
        "init_time": ("init_time", init_times, {"standard_name": "forecast_reference_time"}),
        "lead_time": ("lead_time", leads, lead_attrs),
        "valid_time": (tuple(times), np.asarray(valid_times), {"standard_name": "time"}),
        "quantile": ("quantile", np.array(quantiles, float), {"long_name": "quantile level"}),
    }
    variables = {}

    def add(key: str, sizes: Mapping[str, int], meaning: str) -> None:
        variables[key] = placeholder({**times, **sizes}, **_described(meaning, attrs, name))

    def add_summaries(prefix: str, sizes: Mapping[str, int], subject: str) -> None:
        add(f"{prefix}_mean", sizes, f"forecast mean of {subject}")
        add(f"{prefix}_std", sizes, f"forecast standard deviation of {subject}")
        levels = {**sizes, "quantile": len(quantiles)}
        add(f"{prefix}_quantile", levels, f"forecast quantile of {subject}")

    add_summaries("forecast", outputs, "")
    if members:
        member_attrs = {"standard_name": "realization"}
        own["ensemble_member"] = ("ensemble_member", np.arange(members), member_attrs)
        add("forecast_sample", {**outputs, "ensemble_member": members}, "sample path of ")
    if len(aggregates):
        own["aggregate"] = ("aggregate", np.array(aggregates, object))
        add_summaries("aggregate", {"aggregate": len(aggregates)}, "a weighted sum of ")
    variables[RECORD] = xr.Variable(
        "init_time",
        np.full(len(init_times), "{}", object),
        {"long_name": "what made this issue, as JSON"},
    )
    root = _root_attrs("forecast", coords, outputs, name)
    return xr.Dataset(variables, coords.coords, root).assign_coords(own)


def filled_template(
    times: Any,
    coords: xr.Dataset,
    dims: Sequence[str],
    attrs: Mapping[str, Any] | None = None,
    name: str = "",
    record: Mapping[str, Any] | None = None,
    time_dim: str = "time",
) -> xr.Dataset:
    outputs = _output_sizes(coords, dims, taken={time_dim, "filled", "filled_std"})
    sizes = {time_dim: len(times), **outputs}
    meanings = {"filled": "observed or estimated ", "filled_std": "standard deviation of "}
    variables = {
        key: placeholder(sizes, **_described(meaning, attrs, name))
        for key, meaning in meanings.items()
    }
    root = _root_attrs("filled", coords, outputs, name) | {RECORD: to_json(record or {})}
    time = {time_dim: (time_dim, times, {"standard_name": "time"})}
    return xr.Dataset(variables, coords.coords, root).assign_coords(time)


def with_values(
    template: xr.Dataset,
    values: Mapping[str, np.ndarray],
    records: Sequence[Mapping[str, Any]] | None = None,
) -> xr.Dataset:
    values = {**values, **({} if records is None else {RECORD: encode_records(records)})}
    blanks = {name: template.variables[name] for name in values}
    return template.assign(
        {
            name: blank.copy(data=np.asarray(values[name], blank.dtype).reshape(blank.shape))
            for name, blank in blanks.items()
        }
    )


def encode_records(records: Sequence[Mapping[str, Any]]) -> np.ndarray:
    return np.array([to_json(record) for record in records], object)


def records(forecast: xr.Dataset) -> list[dict[str, Any]]:
    """What made each issue of a forecast."""
    return [json.loads(text) for text in np.ravel(forecast[RECORD].values).tolist()]


def _output_sizes(
    coords: xr.Dataset, dims: Sequence[str] | None, taken: set[str]
) -> dict[str, int]:
    for name in map(str, coords.variables):
        if name in taken | FIXED_NAMES or name.startswith(".") or "/" in name:
            raise InputError(
                f"The source has a coordinate called {name!r}, a name that the result needs for "
                "itself or cannot hold. Rename it in the source."
            )
    return {str(dim): coords.sizes[dim] for dim in (coords.xindexes if dims is None else dims)}


def _described(meaning: str, attrs: Mapping[str, Any] | None, name: str) -> dict[str, Any]:
    attrs = attrs or {}
    described = {"long_name": f"{meaning}{attrs.get('long_name') or name or 'the source'}"}
    return described | {key: attrs[key] for key in ("units", "grid_mapping") if key in attrs}


def _root_attrs(
    kind: str, coords: xr.Dataset, outputs: Mapping[str, int], name: str
) -> dict[str, Any]:
    return {
        KIND: kind,
        "format_version": FORMAT_VERSION,
        "source_variable": name,
        "output_dims": list(outputs),
        "output_coords": sorted(str(name) for name in coords.variables if name not in outputs),
    }
