"""A store as of one commit. The consolidated metadata in its root is the only truth."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from mixcast.errors import InputError
from mixcast.store.arrays import Array, Selection, chunk_key
from mixcast.store.places import ROOT, Location, Place, place_at

FORMAT_VERSION = 1
KIND = "mixcast_store"


@dataclass(frozen=True)
class Layout:
    """The outputs' labels and other coordinates, and the size of a block along each dimension."""

    coords: xr.Dataset
    chunks: dict[str, int]


@dataclass(frozen=True)
class Root:
    place: Place
    attrs: dict[str, Any]
    arrays: dict[str, Array]
    groups: dict[str, dict[str, Any]]

    def read(self, name: str, selection: Selection | None = None) -> np.ndarray:
        def fetch(cell: tuple[int, ...]) -> bytes | None:
            return self.place.read(chunk_key(name, cell, self.arrays[name].separator))

        try:
            return self.arrays[name].gather(fetch, selection or {})
        except RuntimeError:  # all that the codec raises
            raise InputError(
                f"{self.place.url}: a chunk of {name} is corrupt. Restore it from a backup."
            ) from None

    def coordinates(self, names: Iterable[str]) -> xr.Dataset:
        return xr.Dataset(coords={it: self.arrays[it].variable(self.read(it)) for it in names})

    def nodes(self) -> dict[str, dict[str, Any]]:
        """The metadata of everything below the root, by path."""
        groups = {name: _group(attrs) for name, attrs in self.groups.items()}
        return groups | {name: array.metadata() for name, array in self.arrays.items()}

    def to_bytes(self) -> bytes:
        consolidated = {"kind": "inline", "must_understand": False, "metadata": self.nodes()}
        return json.dumps(_group(self.attrs) | {"consolidated_metadata": consolidated}).encode()


def _group(attrs: Mapping[str, Any]) -> dict[str, Any]:
    return {"zarr_format": 3, "node_type": "group", "attributes": attrs}


def _document(place: Place) -> dict[str, Any]:
    """The root's metadata if mixcast wrote it, else nothing."""
    try:
        document = json.loads(place.read(ROOT) or "{}")
        return document if KIND in document["attributes"] else {}
    except (ValueError, KeyError, TypeError):
        return {}


def kind_of(location: Location) -> str | None:
    return _document(place_at(location)).get("attributes", {}).get(KIND)


def read_root(place: Place, kind: str) -> Root | None:
    """The latest commit, or None where there is no store of mixcast's."""
    if not (document := _document(place)):
        return None
    attrs = document["attributes"]
    version = attrs.get("format_version")
    if not isinstance(version, int) or version > FORMAT_VERSION:
        raise InputError(
            f"{place.url}: this store has format version {version}, and this mixcast knows "
            f"versions up to {FORMAT_VERSION}. Upgrade mixcast."
        )
    if attrs[KIND] != kind:
        raise InputError(
            f"{place.url}: this is a {attrs[KIND]} store, not a {kind} store. Give another path."
        )
    if not document.get("consolidated_metadata"):
        raise InputError(
            f"{place.url}: another program has removed this store's consolidated metadata. "
            "Restore it with zarr.consolidate_metadata."
        )
    nodes = document["consolidated_metadata"]["metadata"].items()
    arrays = {name: Array.from_metadata(node) for name, node in nodes if "shape" in node}
    groups = {name: node["attributes"] for name, node in nodes if name not in arrays}
    return Root(place, attrs, arrays, groups)


def require_root(location: Location, kind: str) -> Root:
    place = place_at(location)
    if (root := read_root(place, kind)) is None:
        found = f"this is not a {kind} store" if place.exists() else "there is nothing here"
        raise InputError(f"{place.url}: {found}. Give the path of a {kind} store from mixcast.")
    return root


def open_dataset(location: Location, kind: str = "forecast", **options: Any) -> xr.Dataset:
    """Open a store lazily, after checking its kind and its version."""
    store = require_root(location, kind).place.zarr_store(read_only=True)
    return xr.open_zarr(store, consolidated=True, zarr_format=3, **options)
