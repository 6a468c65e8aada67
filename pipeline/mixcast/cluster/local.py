"""A cluster of worker processes on this machine."""

import logging
import sys
import types
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import dask
from dask.system import CPU_COUNT
from distributed import LocalCluster

from mixcast.cluster.spawning import deaf_to_ctrl_c, worker_environment

_OPTIONS = {
    # Whoever reaches a scheduler can run code, and its web server ignores `host`.
    "host": "127.0.0.1",
    "dashboard_address": "127.0.0.1:0",
    # scipy's solvers hold the GIL, so threads would only wait for each other.
    "threads_per_worker": 1,
    "silence_logs": logging.CRITICAL,
}
_CONFIG = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    # A fit's few long tasks all start where the panel is, and must be shared out promptly.
    "distributed.scheduler.work-stealing-interval": "50ms",
    "distributed.scheduler.bandwidth": "1GB",
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
}


@contextmanager
def local_cluster(workers: int | None, options: dict[str, Any]) -> Iterator[LocalCluster]:
    dashboard = {"scheduler_kwargs": {"dashboard": "dashboard_address" in options}}
    options = (
        _OPTIONS
        | dashboard
        | options
        | {"n_workers": workers or options.get("n_workers", CPU_COUNT)}
    )
    with ExitStack() as stack:
        stack.enter_context(dask.config.set(_CONFIG))
        stack.enter_context(worker_environment())
        stack.enter_context(_without_main())
        with deaf_to_ctrl_c():
            cluster = LocalCluster(**options)
            stack.callback(cluster.close)
        yield cluster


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
