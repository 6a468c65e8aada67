"""Starting a cluster, or joining one that is running."""

import logging
import pkgutil
import re
import tomllib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from distributed import Client, LocalCluster, Security
from distributed.comm.core import FatalCommClosedError
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from mixcast.cluster.local import local_cluster
from mixcast.cluster.remote import WAIT_SECONDS, OnCluster
from mixcast.errors import InputError, TryAgainError
from mixcast.store.places import redact

_ADDRESS = re.compile(r"((tcp|tls)://)?[^\s/]+:\d+")


class Tls(BaseModel):
    model_config = ConfigDict(extra="forbid")

    ca: Path
    cert: Path
    key: Path


class ClusterFile(BaseModel):
    """A scheduler's address, or a class of cluster and its keyword arguments."""

    model_config = ConfigDict(extra="forbid")

    address: str | None = None
    cluster_class: str | None = Field(default=None, alias="class")
    options: dict[str, Any] = {}
    workers: int | None = Field(default=None, ge=1)
    wait: float = Field(default=WAIT_SECONDS, gt=0)
    tls: Tls | None = None


@contextmanager
def launch(spec: str, workers: int | None) -> Iterator[OnCluster]:
    if spec == "local":
        file = ClusterFile.model_validate({"class": "distributed.LocalCluster"})
    elif _ADDRESS.fullmatch(spec):
        file = ClusterFile(address=spec)
    else:
        file = _read(spec)
    with ExitStack() as stack:
        stack.enter_context(_quiet())
        security = _security(file.tls, Path(spec)) if file.tls else None
        if file.address:
            target, name = file.address, f"the scheduler at {redact(file.address)}"
        else:
            target = _start(file, spec, workers or file.workers, security, stack)
            name = "a local cluster" if spec == "local" else f"the cluster of {spec}"
        try:
            # Not the default client: small reads in this process should stay in this process.
            client = Client(
                target, security=security, set_as_default=False, timeout=min(file.wait, 30)
            )
        except FatalCommClosedError:
            raise InputError(
                f"{spec}: the TLS handshake with {name} failed. Check that one authority signed "
                "its certificate and this one, and that neither has expired."
            ) from None
        except OSError:
            raise TryAgainError(
                f"There is no answer from {name}. Check that it is running, and whether it "
                "expects TLS."
            ) from None
        except (TypeError, RuntimeError) as error:
            raise InputError(
                f"Cannot connect to {name}: {error} For TLS, give a cluster file with a tls table."
            ) from None
        stack.callback(client.close)
        yield OnCluster(client, name, file.wait, own=client.cluster)


def _read(spec: str) -> ClusterFile:
    if not Path(spec).is_file():
        raise InputError(
            f"--cluster {redact(spec)}: no such file. Give auto, none, local, a scheduler's "
            "address such as tcp://host:8786, or a cluster file."
        )
    try:
        file = ClusterFile.model_validate(tomllib.loads(Path(spec).read_text("utf-8-sig")))
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(
            f"{spec}: {'.'.join(map(str, first['loc']))}: {first['msg']}. A cluster file has "
            "address or class, and may have options, workers, wait and tls (ca, cert, key)."
        ) from None
    except ValueError as error:
        raise InputError(f"{spec}: this is not valid TOML: {error}") from None
    if (file.address is None) == (file.cluster_class is None):
        raise InputError(f"{spec}: give either an address to join or a class to start.")
    if file.tls and file.address and not file.address.startswith("tls://"):
        raise InputError(f"{spec}: with a tls table, the address must begin with tls://.")
    return file


def _security(tls: Tls, spec: Path) -> Security:
    ca, cert, key = (spec.absolute().parent / it.expanduser() for it in (tls.ca, tls.cert, tls.key))
    for path in (ca, cert, key):
        if not path.is_file():
            raise InputError(f"{spec}: {path} does not exist. Correct the tls table.")
    roles = ("client", "scheduler", "worker")
    files = {f"tls_{role}_cert": str(cert) for role in roles}
    files |= {f"tls_{role}_key": str(key) for role in roles}
    return Security(require_encryption=True, tls_ca_file=str(ca), **files)


def _start(
    file: ClusterFile, spec: str, workers: int | None, security: Security | None, stack: ExitStack
) -> Any:
    try:
        cluster_class = pkgutil.resolve_name(file.cluster_class or "")
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"{spec}: cannot import {file.cluster_class} ({error}). Check the name; Slurm and "
            "Kubernetes need pip install 'mixcast[slurm]' or 'mixcast[kubernetes]'."
        ) from None
    options = file.options | ({"security": security} if security else {})
    try:
        if cluster_class is LocalCluster:
            return stack.enter_context(local_cluster(workers, options))
        cluster = cluster_class(**options)
    except (TypeError, ValueError) as error:
        raise InputError(f"{spec}: {file.cluster_class} refused its options: {error}") from None
    stack.callback(cluster.close)
    if workers:
        cluster.scale(workers)
    return cluster


@contextmanager
def _quiet() -> Iterator[None]:
    """Dask logs a traceback for each fault, which it either mends or raises anyway."""
    names = (
        "distributed",
        "distributed.client",
        "distributed.gc",
        "tornado.application",
        "asyncio",
    )
    loggers = [logging.getLogger(name) for name in names]
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
