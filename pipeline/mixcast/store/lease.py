"""The lock of a store on S3: a lease that its holder keeps renewing.

A holder that was only frozen can wake after its lease has passed on. Time does not protect against
that, so a successor fences it off. It deletes the chunks that the old holder put aside, after which
those cannot be copied into place, and it rewrites the root, after which the old holder's
conditional commit fails.
"""

import json
import logging
import secrets
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from mixcast.errors import MixcastError, TryAgainError
from mixcast.store.places import LOCK, PRIVATE, ROOT, Lock, this_process

if TYPE_CHECKING:
    from mixcast.store.s3 import Bucket, Version

logger = logging.getLogger(__name__)

LEASE_SECONDS = 60.0
_RENEWALS_IN_A_LEASE = 6


@contextmanager
def held(bucket: "Bucket") -> Iterator[Lock]:
    lease = _Lease(bucket)
    done = threading.Event()

    def renew() -> None:
        while not done.wait(LEASE_SECONDS / _RENEWALS_IN_A_LEASE):
            with suppress(MixcastError):  # the check before the next change reports it
                lease.check()

    heartbeat = threading.Thread(target=renew, name="mixcast-lease", daemon=True)
    heartbeat.start()
    try:
        yield lease
    finally:
        done.set()
        heartbeat.join()
        with suppress(MixcastError):  # then it runs out by itself
            lease.check()
            bucket.remove([LOCK])


def holder(bucket: "Bucket") -> dict[str, Any] | None:
    lock = bucket.version(LOCK)
    if lock is None or _has_run_out(lock, datetime.now(UTC)):
        return None
    return {key: json.loads(lock.data)[key] for key in this_process()}


def _has_run_out(lock: "Version", now: datetime) -> bool:
    return (now - lock.modified).total_seconds() > json.loads(lock.data)["seconds"]


class _Lease(Lock):
    def __init__(self, bucket: "Bucket") -> None:
        self._bucket, self._renewing = bucket, threading.Lock()
        self._owner = this_process() | {"seconds": LEASE_SECONDS, "run": secrets.token_hex(8)}
        old = bucket.version(LOCK)
        if old and not _has_run_out(old, self._server_time()):
            raise bucket.busy(json.loads(old.data))
        self._tag = bucket.swap(LOCK, old.tag if old else None, self._fresh())
        if self._tag is None:
            raise bucket.busy(holder(bucket))
        if old:
            logger.info("%s: took over the lock of a run that has stopped", bucket.url)
            if (root := bucket.version(ROOT)) is not None:
                bucket.swap(ROOT, root.tag, root.data + b" ")  # the same JSON under a new tag
        root = bucket.version(ROOT)
        self._root_tag = root.tag if root else None

    def check(self) -> None:
        with self._renewing:
            tag = self._bucket.swap(LOCK, self._tag, self._fresh())
            # A renewal that seemed to fail may have got through, and changed the tag.
            if tag is None and (lock := self._bucket.version(LOCK)) and self._is_own(lock):
                tag = self._bucket.swap(LOCK, lock.tag, self._fresh())
            if tag is None:
                raise self._lost()
            self._tag = tag

    def move(self, moves: dict[str, str]) -> None:
        self.check()
        self._bucket.copy(moves)

    def commit(self, root: bytes, aside: str) -> None:
        if self._root_tag is None:
            # A successor has no root to rewrite yet, so the first is fenced as chunks are.
            self._bucket.write(aside, root)
            self.move({aside: ROOT})
            tag = written.tag if (written := self._bucket.version(ROOT)) else None
        else:
            self.check()
            tag = self._bucket.swap(ROOT, self._root_tag, root)
        if tag is None:
            raise self._lost()
        self._root_tag = tag

    def _fresh(self) -> bytes:
        """A tag is a digest of the bytes, so each renewal must differ from all others."""
        return json.dumps(self._owner | {"renewal": secrets.token_hex(8)}).encode()

    def _is_own(self, lock: "Version") -> bool:
        return json.loads(lock.data)["run"] == self._owner["run"]

    def _server_time(self) -> datetime:
        """The age of a lease is judged by the server's clock alone."""
        key = f"{PRIVATE}/clock-{self._owner['run']}"
        self._bucket.write(key, b"")
        probe = self._bucket.version(key)
        self._bucket.remove([key])
        if probe is None:  # tidied away, so the holder is alive
            raise self._bucket.busy(None)
        return probe.modified

    def _lost(self) -> TryAgainError:
        return TryAgainError(
            f"{self._bucket.url}: this run stalled for so long that another took over the store. "
            "Run again."
        )
