"""A cluster of worker processes on this machine."""

import logging
import os
import signal
import sys
import types
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from multiprocessing import resource_tracker
from typing import Any

import dask
from dask.system import CPU_COUNT
from distributed import LocalCluster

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
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
}
# Dask tells glibc to hand freed memory back at once, after which every temporary array is paged
# in anew. These let a worker reuse it.
_ALLOCATOR = {"MALLOC_TRIM_THRESHOLD_": str(2**27), "MALLOC_MMAP_THRESHOLD_": str(2**25)}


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
        stack.enter_context(_environment(_ALLOCATOR))
        stack.enter_context(_without_main())
        with _deaf_to_ctrl_c():
            cluster = LocalCluster(**options)
            stack.callback(cluster.close)
        yield cluster


@contextmanager
def _environment(defaults: dict[str, str]) -> Iterator[None]:
    """Workers inherit this process's environment, to which Dask adds as well."""
    before = dict(os.environ)
    os.environ.update(defaults | before)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)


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
def _deaf_to_ctrl_c() -> Iterator[None]:
    """Ctrl-C reaches a whole process group. Workers inherit this mask, and await their orders."""
    resource_tracker.ensure_running()  # starting it would lift the mask
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
