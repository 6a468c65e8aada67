"""Starting a cluster, or joining one that is running."""

import logging
import pkgutil
import re
import sys
import tempfile
import tomllib
import types
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import dask
from dask.system import CPU_COUNT
from distributed import Client, LocalCluster, Security
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from mixcast.cluster.remote import WAIT_SECONDS, OnCluster
from mixcast.errors import InputError, TryAgainError
from mixcast.store.places import redact

_ADDRESS = re.compile(r"((tcp|tls)://)?[^\s/]+:\d+")
_LOCAL_CONFIG = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
}


class Tls(BaseModel):
    model_config = ConfigDict(extra="forbid")

    ca: Path
    cert: Path
    key: Path


class ClusterFile(BaseModel):
    """A scheduler's address, or a class of cluster and its keyword arguments."""

    model_config = ConfigDict(extra="forbid")

    address: str | None = None
    cluster_class: str | None = Field(None, alias="class")
    options: dict[str, Any] = {}
    workers: int | None = Field(None, ge=1)
    wait: float = Field(WAIT_SECONDS, gt=0)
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
        yield OnCluster(client, name, file.wait)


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
    if cluster_class is LocalCluster:
        folder = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        stack.enter_context(dask.config.set(_LOCAL_CONFIG | {"temporary-directory": folder}))
        stack.enter_context(_without_main())
        options = _local_options() | options
        options["n_workers"] = workers or options.get("n_workers", CPU_COUNT)
    try:
        cluster = cluster_class(**options)
    except (TypeError, ValueError) as error:
        raise InputError(f"{spec}: {file.cluster_class} refused its options: {error}") from None
    stack.callback(cluster.close)
    if workers and cluster_class is not LocalCluster:
        cluster.scale(workers)
    return cluster


def _local_options() -> dict[str, Any]:
    return {
        # Whoever reaches a scheduler can run code, and its web server ignores `host`.
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        # scipy's solvers hold the GIL, so threads would only wait for each other.
        "threads_per_worker": 1,
        "silence_logs": logging.CRITICAL,
    }


@contextmanager
def _without_main() -> Iterator[None]:
    """Keep workers from importing the caller's script, which would run it again."""
    main = sys.modules["__main__"]
    stand_in = types.ModuleType("__main__")
    vars(stand_in).update(vars(main), __spec__=None, __file__=None)
    sys.modules["__main__"] = stand_in
    try:
        yield
    finally:
        sys.modules["__main__"] = main


@contextmanager
def _quiet() -> Iterator[None]:
    """Dask logs a traceback for each fault, which it either mends or raises anyway."""
    loggers = [logging.getLogger(name) for name in ("distributed", "tornado", "asyncio")]
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
