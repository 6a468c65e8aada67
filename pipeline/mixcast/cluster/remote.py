"""Running tasks on a Dask cluster, whoever started it."""

import hashlib
import logging
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import dask
from distributed import Client, Future, KilledWorker, LocalCluster, SpecCluster, futures_of
from distributed.client import FutureCancelledError
from distributed.comm import CommClosedError
from threadpoolctl import threadpool_limits

import mixcast
import mixgp
from mixcast.cluster.progress import Report, progress
from mixcast.cluster.runner import Runner
from mixcast.errors import InputError, MixcastError, TryAgainError
from mixcast.store.places import place_at, redact

logger = logging.getLogger(__name__)

WAIT_SECONDS = 60.0
_RETRIES = 2
_POLL_SECONDS = 0.25
# Dask compares its own versions, but none of these.
_LIBRARIES = ("numpy", "scipy", "numba", "xarray", "zarr")


class OnCluster(Runner):
    def __init__(
        self, client: Client, description: str, patience: float = WAIT_SECONDS, own: Any = None
    ) -> None:
        """`own` is the cluster, if this run started it."""
        self._own = own
        self.client, self.description, self._patience = client, description, patience
        self._locations: list[str] = []
        self._checked: set[str] = set()
        self._last_seen = time.monotonic()
        with self._translated():
            while not self._survey():
                time.sleep(_POLL_SECONDS / 5)
        logger.info("running on %s; workers: %d", description, self.workers)

    def compute(self, *tasks: Any, stage: str = "compute") -> tuple[Any, ...]:
        collections, repack = dask.base.unpack_collections(*tasks)
        with self._translated(), progress(stage) as report:
            futures = self.client.compute(collections, retries=_RETRIES) if collections else []
            self._wait(futures, report)
            return repack(self.client.gather(futures))

    def persist(self, *tasks: Any, stage: str = "persist") -> tuple[Any, ...]:
        collections, repack = dask.base.unpack_collections(*tasks)
        with self._translated(), progress(stage) as report:
            persisted = self.client.persist(collections, retries=_RETRIES) if collections else []
            self._wait(futures_of(persisted), report)
            return repack(persisted)

    def _wait(self, futures: list[Future], report: Report) -> None:
        """Unlike Dask's own, this stops at the first error and notices when no worker is left."""
        self._last_seen, most = time.monotonic(), 0
        try:
            while pending := [future for future in futures if future.status != "finished"]:
                for future in pending:
                    if future.status in ("error", "cancelled"):
                        future.result()
                try:
                    pending[-1].exception(timeout=_POLL_SECONDS)
                except TimeoutError:
                    self._survey()
                    left = self.client.run_on_scheduler(_tasks_left)
                    most = max(most, left)
                    report(most - left, most)
        except BaseException:
            if self.client.status == "running":
                self.client.cancel(futures)
            raise
        self._survey()  # a worker that joined late may have had a share in the results

    def check(self, locations: Iterable[str]) -> None:
        self._locations = [place_at(it).url for it in locations if _is_checkable(it)]
        self._checked.clear()
        with self._translated():
            self._survey()

    def _survey(self) -> int:
        """Count the workers, vet those that are new, and give up after too long without any."""
        if self.client.status != "running":
            raise CommClosedError
        addresses = set(self.client.nthreads())
        if isinstance(self._own, SpecCluster) and len(self._own.workers) < len(
            self._own.worker_spec
        ):
            # Dask gives up on a batch job that ends, and on a process that dies as it starts.
            self._own.scale(len(self._own.worker_spec))
        self.workers = max(len(addresses), 1)
        if addresses:
            self._last_seen = time.monotonic()
        elif time.monotonic() - self._last_seen > self._patience:
            raise TryAgainError(
                f"For {self._patience:g} s, {self.description} has had no workers. Start some, or "
                "raise `wait` in a cluster file, and run again."
            )
        if new := addresses - self._checked:
            answers = self.client.run(
                _prepare_worker, self._locations, workers=list(new), on_error="return"
            )
            for address, answer in answers.items():
                if not isinstance(answer, OSError):  # else it has just died, and Dask will cope
                    _vet(address, answer, is_local=isinstance(self.client.cluster, LocalCluster))
                    self._checked.add(address)
        return len(addresses)

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except KilledWorker as error:
            raise MixcastError(
                f"The task {error.task} brought down every worker that tried it, most often for "
                "lack of memory. Give each worker more, or start fewer with --workers."
            ) from None
        except MixcastError:
            raise
        except Exception as error:
            lost = isinstance(error, CommClosedError | FutureCancelledError)
            if not lost and self.client.status == "running":
                raise
            raise TryAgainError(
                f"The connection to {self.description} was lost. Run again once it is back."
            ) from None


def _tasks_left(dask_scheduler: Any) -> int:
    groups, unfinished = dask_scheduler.task_prefixes.values(), ("waiting", "queued", "processing")
    return sum(group.states[state] for group in groups for state in unfinished)


def _is_checkable(location: Any) -> bool:
    """Whether this is a path or a bucket that exists here: a glob or a web address is neither."""
    if not isinstance(location, str | os.PathLike):
        return False
    text = os.fspath(location)
    return (text.startswith("s3://") or "://" not in text) and place_at(text).exists()


@cache
def _software() -> dict[str, str]:
    """Versions, with a digest of the code, since two checkouts can share a version number."""
    digest = hashlib.sha256()
    for package in (mixcast, mixgp):
        for path in sorted(Path(package.__path__[0]).rglob("*.py")):
            digest.update(path.read_bytes())
    own = f"{mixcast.__version__} ({digest.hexdigest()[:8]})"
    return {"mixcast": own} | {name: version(name) for name in _LIBRARIES}


def _prepare_worker(locations: list[str]) -> tuple[dict[str, str], list[str]]:
    import scipy.linalg  # noqa: F401  (a BLAS must be loaded before it can be limited)

    threadpool_limits(1, user_api="blas")
    return _software(), [location for location in locations if not _reaches(location)]


def _reaches(location: str) -> bool:
    try:
        return place_at(location).exists()
    except (OSError, MixcastError):
        return False


def _vet(address: str, answer: Any, is_local: bool) -> None:
    if isinstance(answer, BaseException):
        raise InputError(
            f"The worker {address} cannot run mixcast ({answer}). Install the same version there."
        )
    software, unreachable = answer
    for name, here in _software().items():
        # Local workers share this installation, whose files may be edited while it runs.
        if (there := software.get(name)) != here and not is_local:
            message = f"The worker {address} has {name} {there}, and this process has {here}."
            if name == "mixcast":
                raise InputError(f"{message} Install the same version on both.")
            logger.warning("%s The last digits of results may differ.", message)
    if unreachable:
        shown = redact(unreachable[0]).partition("/.mixcast/")[0]
        raise InputError(
            f"{shown}: the worker {address} cannot reach this. Workers read and write stores "
            "themselves: use a path that all of them share, or S3 with credentials on each."
        )
