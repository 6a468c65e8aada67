"""What a job asks of whatever runs its tasks, and the runner that needs no cluster."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import dask
import dask.local
import dask.threaded
from dask.callbacks import Callback
from threadpoolctl import threadpool_limits

from mixcast.cluster.progress import progress


class Runner(ABC):
    workers: int
    description: str

    @abstractmethod
    def compute(self, *tasks: Any, stage: str = "compute") -> tuple[Any, ...]:
        """Run tasks, which may be nested in lists, and bring their results here."""

    @abstractmethod
    def persist(self, *tasks: Any, stage: str = "persist") -> tuple[Any, ...]:
        """Run tasks, and leave their results where they are for later tasks to use."""

    @abstractmethod
    def check(self, locations: Iterable[str]) -> None:
        """Make sure that every worker sees these paths or URLs, and runs this very mixcast."""


class InProcess(Runner):
    def __init__(self, workers: int) -> None:
        self.workers, self.description = workers, "this process"

    def compute(self, *tasks: Any, stage: str = "compute") -> tuple[Any, ...]:
        return self._run(dask.compute, tasks, stage)

    def persist(self, *tasks: Any, stage: str = "persist") -> tuple[Any, ...]:
        return self._run(dask.persist, tasks, stage)

    def check(self, locations: Iterable[str]) -> None:
        """This process is the only worker."""

    def _run(self, verb: Callable[..., Any], tasks: tuple[Any, ...], stage: str) -> tuple[Any, ...]:
        with progress(stage) as report:

            def count(key: Any, result: Any, graph: Any, state: Any, worker: Any) -> None:
                done = len(state["finished"])
                report(done, done + sum(len(state[it]) for it in ("ready", "waiting", "running")))

            callbacks = [Callback(posttask=count)._callback]
            if self.workers == 1:
                return verb(*tasks, scheduler=dask.local.get_sync, callbacks=callbacks)
            # Leaving the pool waits for its tasks, so that none writes after a failure.
            with ThreadPoolExecutor(self.workers) as pool:
                return verb(*tasks, scheduler=dask.threaded.get, pool=pool, callbacks=callbacks)


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """The count of threads changes the order of sums, and so the last digits of a forecast."""
    import scipy.linalg  # noqa: F401  (a BLAS must be loaded before it can be limited)

    with threadpool_limits(1, user_api="blas"):
        yield
