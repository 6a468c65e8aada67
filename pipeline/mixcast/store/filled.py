"""The store that `fill` writes, once."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import xarray as xr

from mixcast.errors import InputError
from mixcast.store.arrays import to_json
from mixcast.store.places import Location
from mixcast.store.publish import Change, Session, locked
from mixcast.store.schema import RECORD
from mixcast.store.writer import Writer, arrays_like

TIMES_IN_A_CHUNK = 2048


@contextmanager
def filled_store(location: Location) -> Iterator["FilledStore"]:
    with locked(location, "filled") as session:
        yield FilledStore(session)


class FilledStore:
    def __init__(self, session: Session) -> None:
        self._session = session
        self.scratch = session.scratch

    @property
    def record(self) -> dict[str, Any] | None:
        """What made the store, or None if it is yet to be written."""
        root = self._session.root
        return json.loads(root.attrs[RECORD]) if root else None

    def draft(self, template: xr.Dataset, chunks: Mapping[str, int]) -> "Draft":
        if self._session.root:
            raise InputError(
                f"{self._session.place.url}: this already holds filled values, which are never "
                "overwritten. Give a new --out, or delete it."
            )
        grid = {str(dim): min(size, TIMES_IN_A_CHUNK) for dim, size in template.sizes.items()}
        change = self._session.change(arrays_like(template, grid | dict(chunks)))
        sizes = {str(name): change.stage.arrays[str(name)].sizes for name in template.data_vars}
        return Draft(Writer.onto(change.stage, sizes), template, change)


@dataclass(frozen=True)
class Draft:
    writer: Writer
    _template: xr.Dataset
    _change: Change

    def commit(self, record: Mapping[str, Any] | None = None) -> None:
        """Publish, with a record that replaces the template's if the run has learnt more."""
        for name, coordinate in self._template.coords.items():
            self._change.stage.put(str(name), coordinate.values)
        attrs = self._template.attrs | ({} if record is None else {RECORD: to_json(record)})
        self._change.commit(attrs, required=self.writer.keys(self.writer.sizes))
