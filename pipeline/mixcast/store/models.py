"""The model store. Each model is a group of its own, and a commit names the current one.

The one before is kept, so that a run which is reading it can finish.
"""

import json
import secrets
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Literal, overload

import numpy as np
import xarray as xr

from mixcast.errors import InputError, TryAgainError
from mixcast.store.arrays import Array, Cell, Selection, chunk_key, to_json
from mixcast.store.places import Location, Place, place_at
from mixcast.store.publish import Change, Session, locked
from mixcast.store.root import Layout, Root, read_root, require_root
from mixcast.store.schema import placeholder
from mixcast.store.writer import Writer, arrays_like

# Subgroups keep the three kinds of array from clashing in name.
_PARTS = ("coords", "shared", "outputs")


@dataclass(frozen=True)
class Reader:
    """Reads one part of a model. Small enough to travel with every task."""

    place: Place
    model: str
    part: str
    arrays: dict[str, Array]
    output_dims: int = 0

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.arrays)

    def read(self, region: Selection, names: Iterable[str] | None = None) -> dict[str, np.ndarray]:
        """The values of some outputs, which come flattened along the first axis."""
        whole = {
            name: self.whole(name, region) for name in (self.names if names is None else names)
        }
        axes = self.output_dims
        return {
            name: values.reshape(int(np.prod(values.shape[:axes])), *values.shape[axes:])
            for name, values in whole.items()
        }

    def whole(self, name: str, region: Selection | None = None) -> np.ndarray:
        try:
            return self.arrays[name].gather(partial(self._fetch, name), region or {})
        except RuntimeError:  # all that the codec raises
            raise self._damaged(name) from None

    def _fetch(self, name: str, cell: Cell) -> bytes:
        # Every chunk of a model is written, so a missing one never stands for NaN.
        data = self.place.read(chunk_key(f"{self.model}/{self.part}/{name}", cell))
        if data is not None:
            return data
        root = read_root(self.place, "model")
        if root and self.model in root.groups:
            raise self._damaged(name)
        raise TryAgainError(
            f"{self.place.url}: the model was replaced while this run was reading it. Run again."
        )

    def _damaged(self, name: str) -> InputError:
        return InputError(
            f"{self.place.url}: a chunk of the model's {name} is missing or corrupt. Run fit again."
        )


@dataclass(frozen=True)
class SavedModel:
    _root: Root

    @property
    def name(self) -> str:
        return self._root.attrs["current"]

    @cached_property
    def metadata(self) -> dict[str, Any]:
        return json.loads(self._root.groups[self.name]["metadata"])

    @cached_property
    def shared(self) -> dict[str, np.ndarray]:
        reader = self._reader("shared")
        return {name: reader.whole(name) for name in reader.names}

    @cached_property
    def layout(self) -> Layout:
        reader = self._reader("coords")
        coords = {name: array.variable(reader.whole(name)) for name, array in reader.arrays.items()}
        return Layout(xr.Dataset(coords=coords), self._chunks)

    @cached_property
    def reader(self) -> Reader:
        return replace(self._reader("outputs"), output_dims=len(self._chunks))

    @property
    def _chunks(self) -> dict[str, int]:
        return dict(self._root.groups[self.name]["chunks"])

    def _reader(self, part: str) -> Reader:
        prefix = f"{self.name}/{part}/"
        arrays = {
            path.removeprefix(prefix): array
            for path, array in self._root.arrays.items()
            if path.startswith(prefix)
        }
        return Reader(self._root.place, self.name, part, arrays)


@overload
def open_model(location: Location, missing_ok: Literal[False] = False) -> SavedModel: ...
@overload
def open_model(location: Location, missing_ok: bool) -> SavedModel | None: ...
def open_model(location: Location, missing_ok: bool = False) -> SavedModel | None:
    """The current model of a store. Reading takes no lock."""
    root = read_root(place_at(location), "model") if missing_ok else require_root(location, "model")
    return SavedModel(root) if root else None


@contextmanager
def model_store(location: Location) -> Iterator["ModelStore"]:
    with locked(location, "model") as session:
        yield ModelStore(session)


class ModelStore:
    def __init__(self, session: Session) -> None:
        self._session = session
        self.scratch = session.scratch

    @property
    def current(self) -> SavedModel | None:
        return SavedModel(self._session.root) if self._session.root else None

    def draft(
        self,
        coords: xr.Dataset,
        chunks: Mapping[str, int],
        per_output: Mapping[str, tuple[tuple[int, ...], Any]],
    ) -> "Draft":
        """Begin a model whose arrays have, for each output, the given shape and dtype."""
        model = f"model-{secrets.token_hex(6)}"
        outputs = {dim: coords.sizes[dim] for dim in chunks}
        sizes = {name: outputs | _axes(name, shape) for name, (shape, _) in per_output.items()}
        arrays = {
            f"{model}/outputs/{name}": Array.like(placeholder(sizes[name], dtype), chunks, "")
            for name, (_, dtype) in per_output.items()
        }
        arrays |= {f"{model}/coords/{name}": it for name, it in arrays_like(coords, {}).items()}
        change = self._session.change(arrays)
        writer = Writer.onto(change.stage, sizes, prefix=f"{model}/outputs/")
        return Draft(writer, model, Layout(coords, dict(chunks)), change)


@dataclass(frozen=True)
class Draft:
    writer: Writer
    _model: str
    _layout: Layout
    _change: Change

    def commit(
        self, metadata: Mapping[str, Any], shared: Mapping[str, np.ndarray] | None = None
    ) -> SavedModel:
        model, stage, before = self._model, self._change.stage, self._change.session.root
        for name, coordinate in self._layout.coords.coords.items():
            stage.put(f"{model}/coords/{name}", coordinate.values)
        for name, values in (shared or {}).items():
            variable = xr.Variable(tuple(_axes(name, np.shape(values))), values)
            stage.arrays[f"{model}/shared/{name}"] = Array.like(variable, {}, "")
            stage.put(f"{model}/shared/{name}", values)

        # As text, since JSON proper has no infinity, and bounds often do.
        described = {"metadata": to_json(metadata), "chunks": list(self._layout.chunks.items())}
        groups: dict[str, Any] = {model: described} | {f"{model}/{part}": {} for part in _PARTS}
        previous = before.attrs["current"] if before else None
        if before:
            groups |= _within(previous, before.groups)
            stage.arrays.update(_within(previous, before.arrays))
        attrs = {"current": model, "previous": previous}
        required = self.writer.keys(self.writer.sizes)
        return SavedModel(self._change.commit(attrs, groups, required))


def _axes(name: str, shape: tuple[int, ...]) -> dict[str, int]:
    return {f"{name}_axis_{axis}": int(size) for axis, size in enumerate(shape)}


def _within(group: str | None, nodes: dict[str, Any]) -> dict[str, Any]:
    return {path: node for path, node in nodes.items() if path.partition("/")[0] == group}
