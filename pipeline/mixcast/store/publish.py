"""The one protocol by which every store changes.

1. Take the lock, and undo whatever a dead run left half done.
2. Workers write chunks aside, under a prefix that belongs to this run alone. One that outlives
   its run can therefore never touch what is, or will be, published.
3. The lock's holder notes those chunks in a journal, and moves them into place. They lie beyond
   the shapes in the root's metadata, so no reader sees them.
4. One write of the root's metadata commits.
5. Each array gets its own copy of the metadata, for readers that ignore the consolidated one, and
   the journal is deleted.
"""

import json
import logging
import secrets
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import quote, unquote

import numpy as np

from mixcast.errors import InputError, MixcastError
from mixcast.store.arrays import Array, chunk_key, plain
from mixcast.store.places import LOCK, PRIVATE, ROOT, Location, Lock, Place, place_at
from mixcast.store.root import FORMAT_VERSION, KIND, Root, read_root

logger = logging.getLogger(__name__)

_JOURNAL = f"{PRIVATE}/journal"


@dataclass(frozen=True)
class Stage:
    """Where chunks wait for their commit. Small enough to travel with every task."""

    place: Place
    arrays: dict[str, Array]

    def put(self, name: str, values: np.ndarray, starts: Mapping[str, int] | None = None) -> None:
        """Replace whole chunks, from a chunk's corner on. What `values` leaves out is blank."""
        for cell, data in self.arrays[name].split(values, starts or {}):
            self.put_bytes(chunk_key(name, cell, self.arrays[name].separator), data)

    def put_bytes(self, key: str, data: bytes) -> None:
        self.place.write(quote(key, safe=""), data)

    def keys(self) -> list[str]:
        return sorted(unquote(name) for name in self.place.names() if "%2F" in name)


class Session:
    """A locked store. `root` is its latest commit, or None while it has none."""

    def __init__(self, place: Place, kind: str, lock: Lock) -> None:
        self.place, self.kind, self._lock = place, kind, lock
        self.root: Root | None = None

    def scratch(self) -> str:
        """A new directory or prefix that workers reach, and that goes when the lock does."""
        return self._aside().url

    def change(self, arrays: Mapping[str, Array]) -> "Change":
        """Begin a commit after which the store holds these arrays, at these shapes."""
        return Change(self, Stage(self._aside(), dict(arrays)))

    def rewritten(self, name: str, array: Array) -> Array:
        """The array under its other keys, where every value can move and no reader sees it.

        What lies there is from before the last rewrite, and was kept for readers of that time.
        """
        spare = replace(array, separator="." if array.separator == "/" else "/")
        start = "c." if spare.separator == "." else "c/"
        stale = [key for key in (self.place / name).names() if f"{key}/".startswith(start)]
        self._lock.check()
        self.place.remove([f"{name}/{key}" for key in stale])
        return spare

    def _aside(self) -> Place:
        place = self.place / f"{PRIVATE}/{secrets.token_hex(8)}"
        place.create()
        return place

    def _publish(self, stage: Stage, keys: list[str], root: Root) -> None:
        before = self.root.nodes() if self.root else {}
        journal = {
            "creates": self.root is None,
            "chunks": keys,
            "shapes": {name: array.shape for name, array in root.arrays.items()},
            "nodes": sorted({*before, *root.nodes()}),
        }
        stage.put_bytes(_JOURNAL, json.dumps(journal).encode())
        # Written now, so that a full disk stops a run before its commit and not after.
        changed = {name: node for name, node in root.nodes().items() if node != before.get(name)}
        metadata = self._stage_metadata(changed)
        self._move(stage, [_JOURNAL])
        self._move(stage, keys)
        self._lock.commit(root.to_bytes(), aside=self._key_aside(stage, ROOT))
        self.root = root
        self._finish(journal, metadata)

    def _move(self, stage: Stage, keys: Collection[str]) -> None:
        self._lock.move({self._key_aside(stage, key): key for key in keys})

    def _key_aside(self, stage: Stage, key: str) -> str:
        return f"{stage.place.url.removeprefix(self.place.url + '/')}/{quote(key, safe='')}"

    def _stage_metadata(self, nodes: dict[str, Any]) -> Stage:
        stage = Stage(self._aside(), {})
        for name, node in nodes.items():
            stage.put_bytes(f"{name}/{ROOT}", json.dumps(node).encode())
        return stage

    def _finish(self, journal: dict[str, Any], metadata: Stage) -> None:
        """Make all else agree with the root."""
        nodes = self.root.nodes() if self.root else {}
        self._move(metadata, metadata.keys())
        self._lock.check()
        gone = [name for name in journal["nodes"] if name not in nodes and "/" not in name]
        self.place.remove(gone)
        self.place.remove([_JOURNAL])  # last, so that an interruption is finished later

    def _recover(self) -> None:
        """Complete or undo an interrupted commit, and drop whatever was put aside."""
        # First, since it makes room on a full disk and disarms a holder that was only frozen.
        self._drop_asides()
        self.root = read_root(self.place, self.kind)
        if (text := self.place.read(_JOURNAL)) is not None:
            journal = json.loads(text)
            if self.root:
                self._scrub(self.root, journal)
            self._finish(journal, self._stage_metadata(self.root.nodes() if self.root else {}))
            self._drop_asides()

    def _drop_asides(self) -> None:
        private = self.place / PRIVATE
        # Listed before the check, so that nothing of a successor's can be among them.
        if asides := {f"{PRIVATE}/{name}" for name in private.names()} - {LOCK, _JOURNAL}:
            self._lock.check()
            self.place.remove(asides)

    def _scrub(self, root: Root, journal: dict[str, Any]) -> None:
        """Blank what was moved in beyond the committed shapes, or later growth would show it."""
        stage, outside = Stage(self._aside(), {}), []
        for key in journal["chunks"]:
            name, _, position = key.rpartition("/c")
            array = root.arrays.get(name)
            if array is None or list(array.shape) == journal["shapes"][name]:
                continue
            if not position.startswith(array.separator):  # of a rewrite, which nobody reads
                outside.append(key)
                continue
            corner = np.array(position.split(array.separator)[1:], int) * array.chunks
            kept = np.clip(array.shape - corner, 0, array.chunks)
            # Blanked even if none of it is kept: a frozen run's late move fails, where its late
            # delete could take a successor's chunk.
            if (kept < array.chunks).any() and (data := self.place.read(key)) is not None:
                stage.put_bytes(key, array.encode(array.decode(data)[tuple(map(slice, kept))]))
        self._lock.check()
        self.place.remove(outside)
        self._move(stage, stage.keys())


@dataclass(frozen=True)
class Change:
    session: Session
    stage: Stage

    def commit(
        self,
        attrs: Mapping[str, Any],
        groups: Mapping[str, dict[str, Any]] | None = None,
        required: Collection[str] = (),
    ) -> Root:
        """Publish what is staged. A missing chunk would read as NaN, so name those `required`."""
        session, keys = self.session, self.stage.keys()
        if missing := sorted(set(required).difference(keys)):
            raise MixcastError(
                f"{session.place.url}: {len(missing)} chunks never arrived, such as {missing[0]}, "
                "so nothing was published. Check that every worker sees the same store."
            )
        attrs = plain(attrs) | {KIND: session.kind, "format_version": FORMAT_VERSION}
        # Two runs never write the same root, so each can tell whether a commit was its own.
        attrs["commit"] = secrets.token_hex(8)
        root = Root(session.place, attrs, self.stage.arrays, dict(groups or {}))
        session._publish(self.stage, keys, root)
        return root


@contextmanager
def locked(location: Location, kind: str) -> Iterator[Session]:
    """Hold the lock of a store of this kind, which need not exist yet."""
    place = place_at(location)
    _refuse_foreign(place, kind)
    with place.lock() as lock:
        session = Session(place, kind, lock)
        try:
            session._recover()
            yield session
        except OSError as error:
            if not str(error.filename).startswith(f"{place.url}/"):
                raise
            raise MixcastError(
                f"{place.url}: writing failed ({error.strerror}). What is published is intact. "
                "Check that the disk has room and that every worker can write to it, and run again."
            ) from None
        finally:
            try:
                session._recover()
            except (OSError, MixcastError) as error:
                # Readers see none of it, and an error on its way up is the one worth reporting.
                logger.debug("%s: tidying is left to the next run (%s)", place.url, error)


def _refuse_foreign(place: Place, kind: str) -> None:
    # In this order, so that another run's first commit is never taken for somebody else's files.
    names = set(place.names()) - {PRIVATE}
    journal = json.loads(place.read(_JOURNAL) or "{}")
    if read_root(place, kind) is not None:
        return
    unfinished = journal["nodes"] if journal.get("creates") else ()
    if names.difference(unfinished) or place.is_file():
        raise InputError(
            f"{place.url}: this already holds something that is not a {kind} store from mixcast. "
            "Give a new path, or move it away."
        )
