"""A prefix in an S3 bucket as a place for a store."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from datetime import datetime, timedelta
from functools import cache
from typing import Any, NamedTuple

from obstore import exceptions
from obstore.store import S3Store
from zarr.storage import ObjectStore

from mixcast.errors import InputError, TryAgainError
from mixcast.store import lease
from mixcast.store.places import Lock, Place

TIMEOUT_SECONDS = 60.0
RETRY_SECONDS = 150.0
_PARALLEL_REQUESTS = 32
_MARKER = "created"
_REFUSALS = (exceptions.PermissionDeniedError, exceptions.UnauthenticatedError)
_CONFLICTS = (exceptions.AlreadyExistsError, exceptions.PreconditionError)


class Version(NamedTuple):
    data: bytes
    tag: str
    modified: datetime


class Bucket(Place):
    def read(self, key: str) -> bytes | None:
        version = self.version(key)
        return version.data if version else None

    def version(self, key: str) -> Version | None:
        with self.requests() as client:
            try:
                response = client.get(self._path(key))
            except FileNotFoundError as error:
                if _code(error) == "NoSuchBucket":
                    raise
                return None
            meta = response.meta
            return Version(bytes(response.bytes()), meta["e_tag"] or "", meta["last_modified"])

    def write(self, key: str, data: bytes) -> None:
        with self.requests() as client:
            client.put(self._path(key), data, use_multipart=False)

    def swap(self, key: str, tag: str | None, data: bytes) -> str | None:
        """Write only over the version with this tag, or over nothing. None if another won."""
        mode: Any = "create" if tag is None else {"e_tag": tag}
        with self.requests() as client:
            try:
                return client.put(self._path(key), data, mode=mode, use_multipart=False)["e_tag"]
            except _CONFLICTS:
                # When an answer is lost, the retry collides with its own first attempt.
                found = self.version(key)
                return found.tag if found and found.data == data else None

    def copy(self, moves: dict[str, str]) -> None:
        with self.requests() as client:
            _for_each(lambda old: client.copy(self._path(old), self._path(moves[old])), moves)

    def names(self) -> list[str]:
        with self.requests() as client:
            listing = client.list_with_delimiter(self._path(""))
        paths = [*listing["common_prefixes"], *(item["path"] for item in listing["objects"])]
        # Consoles mark an empty folder with an object that has the folder's own name.
        return [path.rpartition("/")[2] for path in paths if path != self._path("")]

    def exists(self) -> bool:
        return bool(self.names())

    def is_file(self) -> bool:
        return bool(self._path("")) and self.read("") is not None

    def create(self) -> None:
        self.write(_MARKER, b"")

    def remove(self, keys: Iterable[str]) -> None:
        with self.requests() as client:
            paths = [self._path(key) for key in keys]
            below = _for_each(lambda path: client.list(path).collect(), paths)
            if paths:
                client.delete([*(item["path"] for items in below for item in items), *paths])

    def lock(self) -> AbstractContextManager[Lock]:
        return lease.held(self)

    def holder(self) -> dict[str, Any] | None:
        return lease.holder(self)

    def zarr_store(self, read_only: bool) -> Any:
        return _ZarrStore(self, read_only)

    @contextmanager
    def requests(self) -> Iterator[S3Store]:
        """Give the client, and shorten its errors, since a server's answer can quote a key."""
        try:
            yield _client(self._name)
        except (exceptions.BaseError, FileNotFoundError) as error:
            code = _code(error)
            if code == "NoSuchBucket":
                raise InputError(f"{self.url}: there is no such bucket. Create it.") from None
            if isinstance(error, _REFUSALS) or re.search(r"\b40[013] [A-Z]|redirect", str(error)):
                raise InputError(
                    f"{self.url}: S3 refused access ({code}). Check the credentials, the region "
                    "and the bucket's policy."
                ) from None
            raise TryAgainError(
                f"{self.url}: a request to S3 kept failing ({code}). Check the network and "
                "AWS_ENDPOINT_URL, and run again."
            ) from None

    @property
    def _name(self) -> str:
        return self.url.split("/")[2]

    def _path(self, key: str) -> str:
        return "/".join(part for part in (*self.url.split("/")[3:], key) if part)


class _ZarrStore(ObjectStore):
    """Travels as a URL, so that each worker uses its own credentials and no task holds any."""

    def __init__(self, bucket: Bucket, read_only: bool) -> None:
        super().__init__(_client(bucket._name, bucket._path("")), read_only=read_only)
        self._bucket = bucket

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._bucket, self.read_only)

    def __str__(self) -> str:
        return self._bucket.url

    def with_read_only(self, read_only: bool = False) -> "_ZarrStore":
        return type(self)(self._bucket, read_only)

    async def get(self, *args: Any, **options: Any) -> Any:
        with self._bucket.requests():
            return await super().get(*args, **options)

    async def set(self, *args: Any, **options: Any) -> None:
        with self._bucket.requests():
            await super().set(*args, **options)


def _for_each(request: Callable[[str], Any], items: Iterable[str]) -> list[Any]:
    with ThreadPoolExecutor(_PARALLEL_REQUESTS) as pool:
        return list(pool.map(request, items))


def _code(error: Exception) -> str:
    text = str(error)
    found = re.search(r"<Code>(\w+)</Code>", text) or re.search(r"status code: (\d+)", text)
    return found[1] if found else "no answer"


def _client(bucket: str, prefix: str = "") -> S3Store:
    settings = tuple(sorted(item for item in os.environ.items() if item[0].startswith("AWS_")))
    return _configured_client(bucket, prefix, settings)


@cache
def _configured_client(bucket: str, prefix: str, settings: tuple[tuple[str, str], ...]) -> S3Store:
    """obstore reads keys from the environment. For profiles and roles it needs boto3."""
    environment = dict(settings)
    config: dict[str, Any] = {}
    provider = None
    if not environment.keys() & {"AWS_ACCESS_KEY_ID", "AWS_SKIP_SIGNATURE"}:
        import boto3
        from botocore.exceptions import BotoCoreError
        from obstore.auth.boto3 import Boto3CredentialProvider

        try:
            # boto3 renews a role's keys ten minutes before they expire, at the latest.
            session = boto3.Session()
            provider = Boto3CredentialProvider(session, ttl=timedelta(minutes=8))
        except (ValueError, BotoCoreError):
            raise InputError(
                f"s3://{bucket}: found no credentials. Set AWS_ACCESS_KEY_ID and "
                "AWS_SECRET_ACCESS_KEY, or AWS_PROFILE; for a public bucket, "
                "AWS_SKIP_SIGNATURE=true."
            ) from None
        meta = session.client("s3").meta
        config["region"] = environment.get("AWS_REGION") or session.region_name or "us-east-1"
        if not meta.endpoint_url.endswith(".amazonaws.com"):
            config["endpoint"] = meta.endpoint_url
    endpoint = environment.get("AWS_ENDPOINT_URL_S3") or environment.get("AWS_ENDPOINT_URL")
    if endpoint:
        config["endpoint"] = endpoint
    retries: Any = {"max_retries": 8, "retry_timeout": timedelta(seconds=RETRY_SECONDS)}
    return S3Store(
        bucket,
        prefix=prefix or None,
        credential_provider=provider,
        client_options={
            "allow_http": config.get("endpoint", "").startswith("http://"),
            "timeout": timedelta(seconds=TIMEOUT_SECONDS),
        },
        retry_config=retries,
        **config,
    )
