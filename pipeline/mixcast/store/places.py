"""Where a store lives: the few operations that publishing needs of a disk or a bucket."""

import errno
import fcntl
import json
import os
import re
import secrets
import shutil
import socket
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.util import find_spec
from pathlib import Path
from typing import Any, BinaryIO

from mixcast.errors import InputError, TryAgainError

Location = str | os.PathLike[str]
_SYNCS_AT_ONCE = 16

ROOT = "zarr.json"
PRIVATE = ".mixcast"
LOCK = f"{PRIVATE}/lock"


def redact(location: Location) -> str:
    """Drop the parts of a URL that can hold a secret: the user, the password and the query."""
    text = os.fspath(location)
    if "://" not in text:
        return text
    # A secret key may hold a slash, so a colon before the first one also marks credentials.
    return re.sub(r"://(?:[^/:]*:[^?]*|[^/]*)@", "://", text).partition("?")[0]


@dataclass(frozen=True)
class Place(ABC):
    """Keys and their bytes under one URL. Holds no connection, so it can travel to workers."""

    url: str

    def __truediv__(self, key: str) -> "Place":
        return type(self)(f"{self.url}/{key}")

    @abstractmethod
    def read(self, key: str) -> bytes | None: ...

    @abstractmethod
    def write(self, key: str, data: bytes) -> None:
        """Replace a key in one step, with bytes that have reached the medium."""

    @abstractmethod
    def names(self) -> list[str]:
        """What lies directly inside; nothing if the place does not exist."""

    @abstractmethod
    def exists(self) -> bool: ...

    @abstractmethod
    def is_file(self) -> bool: ...

    @abstractmethod
    def create(self) -> None:
        """Make the place exist, so that it can be written to."""

    @abstractmethod
    def remove(self, keys: Iterable[str]) -> None:
        """Delete each key, and whatever lies below it."""

    @abstractmethod
    def lock(self) -> AbstractContextManager["Lock"]: ...

    @abstractmethod
    def holder(self) -> dict[str, Any] | None:
        """Who holds the lock, if anyone alive does."""

    @abstractmethod
    def zarr_store(self, read_only: bool) -> Any: ...

    def busy(self, holder: dict[str, Any] | None) -> TryAgainError:
        who = " (process {pid} on {host}, since {since})".format(**holder) if holder else ""
        return TryAgainError(
            f"{self.url}: another run is writing to this store{who}. Try again when it has "
            "finished; the lock of a dead run clears by itself."
        )


class Lock(ABC):
    """The right to change what readers see."""

    @abstractmethod
    def check(self) -> None:
        """Raise TryAgainError if the right may have passed to another run."""

    @abstractmethod
    def move(self, moves: dict[str, str]) -> None:
        """Put each key's bytes durably at its new key."""

    @abstractmethod
    def commit(self, root: bytes, aside: str) -> None:
        """Replace the root's metadata durably and in one step, by way of the key `aside`."""


def this_process() -> dict[str, Any]:
    since = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    return {"host": socket.gethostname(), "pid": os.getpid(), "since": since}


class Disk(Place):
    @property
    def path(self) -> Path:
        return Path(self.url)

    def read(self, key: str) -> bytes | None:
        try:
            return (self.path / key).read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return None

    def write(self, key: str, data: bytes) -> None:
        # No directory is made here, so a worker that outlives its run leaves nothing behind.
        target = self.path / key
        partial = target.with_name(f"{secrets.token_hex(8)}.partial")
        try:
            with partial.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(target)
        except OSError as error:
            partial.unlink(missing_ok=True)
            raise OSError(error.errno, error.strerror, str(target)) from None

    def names(self) -> list[str]:
        return [entry.name for entry in self.path.iterdir()] if self.path.is_dir() else []

    def exists(self) -> bool:
        return self.path.exists()

    def is_file(self) -> bool:
        return self.path.is_file()

    def create(self) -> None:
        self.path.mkdir(parents=True, exist_ok=True)

    def remove(self, keys: Iterable[str]) -> None:
        for path in (self.path / key for key in keys):
            if path.is_dir():
                # A late worker may add a file meanwhile. The next run removes that.
                shutil.rmtree(path, ignore_errors=True)
            else:
                path.unlink(missing_ok=True)

    @contextmanager
    def lock(self) -> Iterator[Lock]:
        """An flock, which the kernel releases however the holder dies."""
        path = self.path / LOCK
        made = [folder for folder in path.parents if not folder.exists()]
        try:
            with self._flocked(path):
                yield _DiskLock(self)
        finally:
            for folder in (path.parent, *made):
                with suppress(OSError):  # only what is empty goes
                    folder.rmdir()

    def _open_lock(self, path: Path) -> BinaryIO:
        for _ in range(3):  # a run that is ending may take the folder away
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                return path.open("a+b", buffering=0)
            except OSError as error:
                if error.errno == errno.ENOSPC:
                    raise
                cause = error.strerror
        raise InputError(f"{self.url}: cannot write here ({cause}). Choose another path.")

    @contextmanager
    def _flocked(self, path: Path) -> Iterator[None]:
        with self._open_lock(path) as file:
            # `holder` takes a shared lock for an instant, which must not turn a run away.
            if not any(_take(file.fileno(), path, pause) for pause in (0.0, 0.05)):
                raise self.busy(self.holder())
            try:
                with suppress(OSError):  # on a full disk, the holder is who can make room
                    file.truncate(0)
                    file.write(json.dumps(this_process()).encode())
                yield
            finally:
                path.unlink(missing_ok=True)

    def holder(self) -> dict[str, Any] | None:
        with suppress(FileNotFoundError, ValueError), (self.path / LOCK).open("rb") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return json.load(file)
        return None

    def zarr_store(self, read_only: bool) -> Any:
        from zarr.storage import LocalStore

        return LocalStore(self.path, read_only=read_only)


@dataclass(frozen=True)
class _DiskLock(Lock):
    disk: Disk

    def check(self) -> None:
        """An flock lasts as long as its process."""

    def move(self, moves: dict[str, str]) -> None:
        top = self.disk.path
        folders = {top / folder for key in moves.values() for folder in Path(key).parents}
        for folder in sorted(folders):
            folder.mkdir(exist_ok=True)
        for old, new in moves.items():
            (top / old).replace(top / new)
        with ThreadPoolExecutor(_SYNCS_AT_ONCE) as pool:  # so that they share the disk's flushes
            list(pool.map(_sync, folders))

    def commit(self, root: bytes, aside: str) -> None:
        self.disk.write(aside, root)
        self.move({aside: ROOT})
        with suppress(PermissionError):  # a new store's own name must last too
            _sync(self.disk.path.parent)


def _take(descriptor: int, path: Path, pause: float) -> bool:
    time.sleep(pause)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        # The last holder unlinks the file, perhaps after it was opened here.
        return os.path.samestat(os.fstat(descriptor), path.stat())
    except (BlockingIOError, FileNotFoundError):
        return False


def _sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # some network file systems cannot sync a folder
            raise
    finally:
        os.close(descriptor)


def place_at(location: Location) -> Place:
    text = os.fspath(location).removeprefix("file://")
    if "://" not in text:
        return Disk(str(Path(text).expanduser().absolute()))
    if not text.startswith("s3://"):
        raise InputError(f"{redact(text)}: a store lives on a disk or at an s3:// URL.")
    if redact(text) != text:
        raise InputError(
            f"{redact(text)}: the URL holds credentials or a query. Remove them, and set "
            "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        )
    if not (find_spec("obstore") and find_spec("boto3")):
        raise InputError(f"{text}: S3 needs an extra: pip install 'mixcast[s3]'")
    if not re.fullmatch(r"s3://[\w.-]+(/(?!\.\.?(/|$))[^/]+)*/*", text):
        raise InputError(f"{text}: this is not of the form s3://bucket/folder/name.zarr.")
    from mixcast.store.s3 import Bucket

    return Bucket(text.rstrip("/"))


def zarr_store(location: Location, read_only: bool = True) -> Any:
    """A path or a URL as something that zarr and xarray open."""
    return place_at(location).zarr_store(read_only)
